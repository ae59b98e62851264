"""The ways in which people type one word, and two forms of a text that ignore them.

`plain` ignores what never makes another word, and can still be read. `unmarked` also drops what
people often leave off, and serves only for comparing. Stored keyword runs depend on both, so a
change to them needs a new `SpellingVersion`.
"""

import unicodedata
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from typing import Literal

import regex

from wordlab.research.data.text.tokens import normalize

SpellingVersion = Literal[1, 2]
"""1 ignores only letter case and spacing."""

JOINERS = "\u200b\u200c"
"""The zero-width space and non-joiner. People also type a space in their place, or nothing."""

_SIGNS = regex.compile(r"[™℠®\ufeff]|(?<=\p{L}{3}[.,]?)(?=[⁰¹²³⁴-⁹])")
_STRAY = regex.compile(rf"(?<![\p{{L}}\p{{M}}])[{JOINERS}]+|[{JOINERS}]+(?!\p{{L}})")
_DIRECTIONS = regex.compile(r"[\p{Bidi_Control}\u2060]")
_APOSTROPHES = regex.compile(r"[‘ʼ´′׳]")
_THAI_TONE_LAST = regex.compile(r"([่-๋])([ัิ-ื])|([ํໍ])([่-๋່-໋])")
_THAI_TWICE = regex.compile(r"([ัิ-ู็-ํ])\1+")

_OPTIONAL = regex.compile(
    r"[\u0300-\u036f\u0640\u200d\p{Variation_Selector}"  # accents, and Arabic's stretching line
    r"[\p{Mn}&&[\p{Block=Arabic}\p{Block=Hebrew}]]]",
    regex.VERSION1,
)
_ACCENTED = regex.compile(r"[\p{Latin}\p{Greek}\p{Arabic}ёѐѝ]")
_STRESS = regex.compile(r"(?<=\p{Cyrillic})\p{M}+")
_DASH = regex.compile(r"\p{Dash}")
_VARIANTS = dict(zip("ıøłđħٱىیکةۀە״", 'ioldhاييكههه"', strict=True)) | {"œ": "oe", "æ": "ae"}


def plain(text: str, version: SpellingVersion = 2) -> str:
    """A text without its letter case, spacing, invisible marks and trademark signs."""
    if version == 1 or text.isascii():
        return " ".join(normalize(text.replace("\u200b", " ").replace("\ufeff", " ")).split())
    text = _APOSTROPHES.sub("'", _SIGNS.sub(" ", _DIRECTIONS.sub("", text)))
    text = normalize(text).replace("i\u0307", "i").replace("เเ", "แ")
    text = _THAI_TWICE.sub(r"\1", _THAI_TONE_LAST.sub(r"\2\1\4\3", text))
    return " ".join(_STRAY.sub(" ", text).split())


class CharacterMap(dict[int, str]):
    """A table for `str.translate` that asks a function about each new character."""

    def __init__(self, replace: Callable[[str], str]) -> None:
        self._replace = replace

    def __missing__(self, code: int) -> str:
        return self.setdefault(code, self._replace(chr(code)))


def _unmarked(character: str) -> str:
    if _DASH.match(character):
        return "-"
    if character.isdecimal():
        return str(int(character))
    if _ACCENTED.match(character):
        character = unicodedata.normalize("NFD", character)
    return "".join(_VARIANTS.get(part, part) for part in _OPTIONAL.sub("", character))


_UNMARKED = CharacterMap(_unmarked)


def unmarked(text: str) -> str:
    """A `plain` text without Latin and Greek accents and Arabic and Hebrew vowel marks.

    Dashes, digits and Persian and Arabic letter variants get one form each. The marks of Indic
    scripts, Thai and Japanese make other words, and stay.
    """
    return text if text.isascii() else text.translate(_UNMARKED)


def marked_offsets(text: str) -> Callable[[int], int]:
    """From a position in `unmarked(text)` to the same position in `text`."""
    if text.isascii():
        return int
    ends = list(accumulate(len(_UNMARKED[ord(character)]) for character in text))
    return lambda offset: bisect_right(ends, offset)


def accents(text: str) -> set[tuple[int, str]]:
    """A `plain` text's Latin and Greek accents, each with the number of letters up to it."""
    found, letters = set(), 0
    for character in _STRESS.sub("", unicodedata.normalize("NFD", text)):
        letters += character.isalpha()
        if "\u0300" <= character <= "\u036f":
            found.add((letters, character.replace("\u0326", "\u0327")))  # Romanian ș and ş
    return found
