"""Words in any script.

A stored vocabulary depends on these rules, so a change to them needs a new run format.
"""

import re
import unicodedata

import regex

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
"""The scripts that are written without spaces, as the inside of a `regex` character class."""

_LETTER = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}]]"
_RUN = rf"{_LETTER}[{_LETTER}\p{{M}}\u200c\u200d]*"
_TOKEN = regex.compile(rf"{_RUN}(?:'{_RUN})*|(?![\s\p{{C}}])\X", regex.VERSION1)
_ASCII_TOKEN = re.compile(r"[A-Za-z0-9]+(?:'[A-Za-z0-9]+)*|[!-~]")  # the same rule, but faster


def normalize(text: str, lowercase: bool = True) -> str:
    """One spelling for what looks alike: composed accents, plain widths, plain apostrophes."""
    text = unicodedata.normalize("NFKC", text).replace("’", "'").replace("\u00ad", "")
    return text.casefold() if lowercase else text


def tokenize(text: str, lowercase: bool = True) -> list[str]:
    """Words, marks and emoji. In a script without spaces, each character is a token."""
    text = normalize(text, lowercase)
    return (_ASCII_TOKEN if text.isascii() else _TOKEN).findall(text)
