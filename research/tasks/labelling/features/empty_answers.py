"""Answers that say nothing, such as "no comment", "n/a" and "-"."""

from collections.abc import Iterable
from enum import IntEnum
from functools import cache
from itertools import combinations

import numpy as np
import regex
from jaxtyping import Bool, Int

from wordlab.research.data.text.spelling import plain, unmarked
from wordlab.research.data.text.tokens import tokenize
from wordlab.research.tasks.labelling.features.empty_phrases import EMPTY_PHRASES, NOTHING_TO_SAY

_PLACEHOLDER = r"(?:[\p{L}_][\w-]*|(?-i:\p{Lu}+(?: [\p{Lu}\d]+){1,2}))"
REDACTION = regex.compile(
    rf"\[+ ?{_PLACEHOLDER} ?\]+|<+/?{_PLACEHOLDER} ?/?>+|\{{+ ?{_PLACEHOLDER} ?\}}+"
    r"|\b(?=[x\d]*xx)[x\d]+\b|\b(?:redacted|anonymi[sz]ed)\b|\b__\w+__\b",
    regex.IGNORECASE,
)
"""What stands in place of removed words: `XXXX`, `[NAME]`, `<PERSON_1>`, `{{email}}`."""

_LONGEST = 80
_MEANINGFUL = regex.compile(r"[\p{L}\p{N}\p{So}]")
"""A letter, a digit or an emoji."""
_TYPO_FROM = 7
"""A phrase of this many letters is also known with one left out."""
_NOTHING = regex.compile(NOTHING_TO_SAY)
_WORD = regex.compile(r"\p{L}{2}|[^\P{L}a-z]")
"""More than single Latin letters, as in "n/a"."""

AnswerKinds = Int[np.ndarray, "texts"]


class AnswerKind(IntEnum):
    """How much a text says. The last two are the empty answers."""

    REAL = 0
    WORDLESS = 1
    """A number, a date or an emoji."""
    NO = 2
    """Such as "no" and "don't know", which do answer some questions."""
    NOTHING = 3
    """Such as "no comment", "n/a" and "-"."""


def _words(text: str) -> list[str]:
    return list(filter(_MEANINGFUL.match, tokenize(unmarked(text).replace("'", ""))))


def _with_typos(listed: str) -> set[str]:
    forms = {" ".join(_words(plain(phrase))) for phrase in listed.split(",")}
    long = [form for form in forms if form.isascii() and len(form.replace(" ", "")) >= _TYPO_FROM]
    return forms | {form[:i] + form[i + 1 :] for form in long for i in range(1, len(form) - 1)}


@cache
def _languages() -> list[tuple[set[str], set[str]]]:
    """Each language's empty answers, and those together with what may stand beside them."""
    lists = ((_with_typos(alone), _with_typos(beside)) for alone, beside in EMPTY_PHRASES.values())
    return [(alone, alone | beside) for alone, beside in lists]


@cache
def _known_words() -> set[str]:
    return {word for _, phrases in _languages() for phrase in phrases for word in phrase.split()}


def _is_made_of(words: list[str], alone: set[str], phrases: set[str]) -> bool:
    """Whether the words can be cut into `phrases`, at least one of which is among `alone`."""
    reached = {0: False}
    for start, end in combinations(range(len(words) + 1), 2):
        if start in reached and (phrase := " ".join(words[start:end])) in phrases:
            reached[end] = reached.get(end, False) or reached[start] or phrase in alone
    return reached.get(len(words), False)


def is_empty_answer(text: str) -> bool:
    """Whether a whole `plain` text says nothing. "Nothing works" and "no wifi" say something."""
    if len(text) > _LONGEST:
        return not _MEANINGFUL.search(text)
    if not _MEANINGFUL.search(REDACTION.sub("", text)):
        return True
    words = _words(text)
    return _known_words().issuperset(words) and any(
        _is_made_of(words, *language) for language in _languages()
    )


def empty_answers(texts: Iterable[str]) -> Bool[np.ndarray, "texts"]:
    """Which of some `plain` texts say nothing."""
    return np.fromiter(map(is_empty_answer, texts), bool)


def _kind(text: str) -> AnswerKind:
    if not is_empty_answer(text):
        return AnswerKind.REAL if _WORD.search(text) else AnswerKind.WORDLESS
    worded = _WORD.search(REDACTION.sub("", text))
    return AnswerKind.NO if worded and not _NOTHING.search(text) else AnswerKind.NOTHING


def answer_kinds(texts: Iterable[str]) -> AnswerKinds:
    """The `AnswerKind` of each of some `plain` texts."""
    return np.fromiter(map(_kind, texts), int)
