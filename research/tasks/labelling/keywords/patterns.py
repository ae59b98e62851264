"""Where a keyword occurs in a text: as people type its word, and not inside another word."""

from collections.abc import Iterator
from functools import lru_cache

import regex

from wordlab.research.data.text.spelling import (
    JOINERS,
    SpellingVersion,
    accents,
    marked_offsets,
    plain,
    unmarked,
)
from wordlab.research.data.text.tokens import UNSPACED

_LETTER = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}]]"
_NOT_HANGUL = rf"[{_LETTER}--\p{{Hangul}}]"
_BETWEEN_WORDS = rf"(?:[ {JOINERS}]|- ?)"
_WORD_BREAK = regex.compile(rf"( |(?<=[\p{{L}}\p{{M}}\p{{N}}])[-{JOINERS}](?=[\p{{L}}\p{{N}}]))")
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})
_VIETNAMESE = regex.compile(r"[ơư\u1ea0-\u1ef9]")

_THAI_CONSONANT = r"[ก-ฮກ-ຮ]"
_THAI_VOWEL_BEFORE, _THAI_VOWEL_AFTER = r"[เ-ไເ-ໄ]", r"[ะาๅະາ]"

_PARTICLES = (
    "의|에|에서|에게|께|께서|한테|도|만|까지|부터|보다|처럼|마다|밖에|조차|마저|뿐|들|하고|요|로|서"
    "|인데|인가|인지|입니다|입니까|일까"
)
_AFTER_CONSONANT = "이|을|은|과|으로|이랑|이나|이라|이란|이라고|이라도|이고|이면|이다|이야|이에요"
_AFTER_VOWEL = "가|를|는|와|랑|나|라고|라도|란|야|예요"
_VERB_STARTS = "[하해했합할한함되돼됐됩된될됨받]|시[키켜켰]|드[리려렸립]|부탁|안[되돼됐]|이었|였"
"""A Korean noun and one of these make a verb of the same meaning, which has many endings."""


def _is(pattern: str, text: str) -> bool:
    return bool(regex.fullmatch(pattern, text, regex.VERSION1))


def _prefixes(word: str) -> str:
    """Arabic and Hebrew join the article and prepositions to a word.

    Before a short word, a single letter more often makes another word.
    """
    if _is(r"\p{Arabic}{2,}", word):
        return "(?:[وف]?(?:[بك]?ال|لل" + "|[بل]?" * (len(word) > 3) + "))?"
    if _is(r"\p{Hebrew}{3,}", word):
        return "ו?ש?[הבלמכ]?" if len(word) > 3 else "(?:ו?ה)?"
    return ""


def _korean_endings(keyword: str) -> str:
    """Particles. Some have one form after a consonant and another after a vowel."""
    closed = (ord(keyword[-1]) - ord("가")) % 28
    first = f"{_PARTICLES}|{_AFTER_CONSONANT if closed else _AFTER_VOWEL}"
    further = f"{_PARTICLES}|{_AFTER_CONSONANT}|{_AFTER_VOWEL}"
    verb = rf"|(?:{_VERB_STARTS})\p{{Hangul}}*" * (len(keyword) > 1)
    return rf"(?:(?:{first})(?:{further}){{0,2}}{verb})?"


def _edges(keyword: str) -> tuple[str, str]:
    """What may stand before and after a keyword."""
    first, last = keyword[0], regex.sub(r"\p{M}+$", "", keyword)[-1:]
    before, after = "", r"(?!\p{M})"
    if _is(r"\p{Hangul}", first):
        before = r"(?<!\p{Hangul})"
    elif _is(rf"{_LETTER}|[.#@]", first):
        before = rf"(?<!{_NOT_HANGUL}\p{{M}}*)"
    elif _is(_THAI_CONSONANT, first):
        before = f"(?<!{_THAI_VOWEL_BEFORE})"
    if _is("[가-힣]", keyword[-1]):
        after = _korean_endings(keyword) + r"(?!\p{Hangul})"
    elif _is(_LETTER, last):
        after = rf"(?!{_NOT_HANGUL}|\p{{M}}|\+\+|#(?!\w))"
    elif _is(_THAI_CONSONANT, last):
        after = rf"(?!\p{{M}}|{_THAI_VOWEL_AFTER})"
    return before, after


@lru_cache(maxsize=1 << 14)
def _pattern(keyword: str) -> regex.Pattern[str]:
    """For an `unmarked` keyword in `unmarked` text."""
    parts = _WORD_BREAK.split(keyword)
    body = ""
    for index in range(0, len(parts), 2):
        word = parts[index]
        if index:
            meeting = parts[index - 2][-1:] + word[:1]
            closes_up = parts[index - 1] in JOINERS or _is(rf"[\p{{Hangul}}{UNSPACED}]+", meeting)
            body += _BETWEEN_WORDS + "?" * closes_up
        compound = _is(r"\p{Hangul}{4,}", word)
        body += _prefixes(word) + f"[{JOINERS}{' ' * compound}]?".join(map(regex.escape, word))
    before, after = _edges(keyword)
    return regex.compile(before + body + after, regex.VERSION1)


@lru_cache(maxsize=1 << 14)
def _literal_pattern(keyword: str) -> regex.Pattern[str]:
    """Version 1: the keyword as it is spelt."""
    before = after = ""
    if regex.match(rf"(?V1){_LETTER}|[.#@]", keyword):
        before = rf"(?<!{_LETTER}\p{{M}}*)"
    if regex.search(rf"(?V1){_LETTER}\p{{M}}*$", keyword):
        after = rf"(?!{_LETTER}|\p{{M}}|\+\+|#(?!\w))"
    return regex.compile(before + regex.escape(keyword) + after, regex.VERSION1)


def _accents_agree(keyword: str, found: str, text: str) -> bool:
    """The text or the keyword may leave accents off, but other accents make another word.

    So does a missing one, in a single syllable of a Vietnamese text that has its tones.
    """
    wanted, typed = accents(keyword), accents(found)
    if wanted != typed and " " not in keyword and _VIETNAMESE.search(text):
        return False
    return not wanted or typed <= wanted


def forms_of(keyword: str, version: SpellingVersion = 2) -> list[str]:
    """A `plain` keyword, and with German umlauts spelt out."""
    forms = [keyword] if version == 1 else [keyword, keyword.translate(_UMLAUTS)]
    return [form for form in dict.fromkeys(forms) if version == 1 or unmarked(form).strip()]


def occurrences(form: str, text: str, version: SpellingVersion = 2) -> Iterator[tuple[int, int]]:
    """The spans of a `plain` text that hold one of a keyword's `forms_of`.

    `.NET` is not in `example.net`, and `C` is not in `C++`; but `C++` is in `C++17`, and a word of
    a script without spaces is found anywhere.
    """
    if version == 1:
        yield from (found.span() for found in _literal_pattern(form).finditer(text))
    elif spans := [found.span() for found in _pattern(unmarked(form)).finditer(unmarked(text))]:
        offset = marked_offsets(text)
        for start, end in ((offset(start), offset(end)) for start, end in spans):
            if text.isascii() or _accents_agree(form, text[start:end], text):
                yield start, end


def holds(text: str, keyword: str, version: SpellingVersion = 2) -> bool:
    """Whether a keyword occurs in a text, both as they were typed."""
    forms = forms_of(plain(keyword, version), version)
    return any(any(occurrences(form, plain(text, version), version)) for form in forms)
