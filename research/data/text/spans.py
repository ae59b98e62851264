"""From a tag for each word to entities, and to their character offsets in the original text."""

import re
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple, TypedDict

import pandas as pd
import regex

from wordlab.research.data.io.frames import as_texts
from wordlab.research.data.text.tokens import UNSPACED
from wordlab.research.errors import InputError

OUTSIDE = "O"
UNTYPED = "_"
"""The type of an entity whose tags are a bare `B` and `I`, as in seqeval."""
PREFIXED = re.compile(r"([BIESLUM])(?:[-_](.+))?")
"""Begin, inside, end and single; or last, unit and middle."""

_LETTER = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}]]"
_MARK = r"[\p{M}\u00ad\u200c\u200d]"
_CLITIC = rf"(?i:n['’]t|['’](?:s|d|m|ll|re|ve))(?!{_LETTER})"
_WORD = regex.compile(
    rf"""(?:https?://|www\.)[!#-;=?-~]*[A-Za-z0-9/]
    | (?:\p{{Lu}}\.){{2,}}
    | \d+(?:[.,:]\d+)+
    | (?<={_LETTER}|\.){_CLITIC}
    | {_LETTER}(?:(?!{_CLITIC})(?:{_LETTER}|{_MARK}|['’](?={_LETTER})(?<=\bO.)))*
    | (?![\s\p{{Cc}}\p{{Cf}}])\X""",
    regex.VERSION1 | regex.VERBOSE,
)
_MOST_JOINED = 8


class Entity(NamedTuple):
    """The words `start` to `end`, without the word `end`."""

    start: int
    end: int
    label: str


class Span(TypedDict):
    """An entity of a string. Its `text` is `string[start:end]`."""

    start: int
    end: int
    label: str
    text: str


class SplitText(list[str]):
    """The words of a text, which remember where they stood in it."""

    def __init__(self, text: str, offsets: Sequence[tuple[int, int]]) -> None:
        super().__init__(text[start:end] for start, end in offsets)
        self.text, self.offsets = text, offsets


def is_prefixed(tags: Iterable[str]) -> bool:
    """Whether most tags other than `O` are like `B-PER`, and not like `NOUN`."""
    found = [bool(PREFIXED.fullmatch(tag)) for tag in tags if tag != OUTSIDE]
    return 2 * sum(found) > len(found)


def entities(tags: Sequence[str]) -> list[Entity]:
    """The entities in IOB1, IOB2, IOE, BIOES, BILOU or BMES tags, found as conlleval does.

    An `I-` that continues nothing begins an entity. A tag without a prefix counts as an `I-`.
    """
    found: list[Entity] = []
    open_label = None
    for index, tag in enumerate(tags):
        if tag == OUTSIDE:
            open_label = None
            continue
        match = PREFIXED.fullmatch(tag)
        prefix, label = (match[1], match[2] or UNTYPED) if match else ("I", tag)
        if prefix in "IMEL" and label == open_label:
            found[-1] = found[-1]._replace(end=index + 1)
        else:
            found.append(Entity(index, index + 1, label))
        open_label = label if prefix in "BIM" else None
    return found


def single_words(tags: Sequence[str]) -> list[Entity]:
    """Each word as an entity of its own, for tags such as parts of speech."""
    return [Entity(index, index + 1, tag) for index, tag in enumerate(tags)]


def word_offsets(text: str, known: Container[str] = ()) -> list[tuple[int, int]]:
    """Where each word starts and ends. Marks, `'s` and `n't` are words of their own.

    Pieces that touch are joined where they make a `known` word, such as `Jean-Pierre`.
    """
    pieces = [match.span() for match in _WORD.finditer(text)]
    words, first = [], 0
    while first < len(pieces):
        start, last = pieces[first][0], first
        for later in range(first + 1, min(first + _MOST_JOINED, len(pieces))):
            if pieces[later][0] != pieces[later - 1][1]:
                break
            if text[start : pieces[later][1]] in known:
                last = later
        words.append((start, pieces[last][1]))
        first = last + 1
    return words


def spans(text: str, offsets: Sequence[tuple[int, int]], found: Iterable[Entity]) -> list[Span]:
    places = ((offsets[e.start][0], offsets[e.end - 1][1], e.label) for e in found)
    return [Span(start=a, end=b, label=label, text=text[a:b]) for a, b, label in places]


def tag_sentences(
    sentences: Iterable[Any],
    tag_words: Callable[[list[list[str]]], list[list[str]]],
    find: Callable[[Sequence[str]], list[Entity]] = entities,
    split: Callable[[str], list[tuple[int, int]]] = word_offsets,
) -> list[Any]:
    """A model's `tag`: a list of tags for each list of words, and of spans for each string."""
    if isinstance(sentences, str | bytes | pd.DataFrame) or not isinstance(sentences, Iterable):
        raise InputError("tag takes a list, such as ['one text'] or [['its', 'words']].")
    given = [one if pd.api.types.is_list_like(one) else as_texts([one])[0] for one in sentences]
    words: list[Any] = [SplitText(x, split(x)) if isinstance(x, str) else x for x in given]
    words = [one if isinstance(one, SplitText) else as_texts(one) for one in words]
    return [
        spans(one, its.offsets, find(tags)) if isinstance(one, str) else tags
        for one, its, tags in zip(given, words, tag_words(words), strict=True)
    ]
