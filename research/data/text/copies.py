"""Near copies: texts that differ only in letter case, accents, spacing, punctuation or numbers.

Stored splits depend on this rule, so a change to it needs a new `SplitVersion`.
"""

import hashlib
import re
import unicodedata
from collections.abc import Hashable, Iterable
from typing import Literal

import numpy as np
from jaxtyping import Int

from wordlab.research.data.text.spelling import CharacterMap, plain, unmarked

SplitVersion = Literal[1, 2]
"""1 knows only exact copies."""

_REPLY = re.compile(r"^(?:(?:re|fwd?|aw|wg) ?: ?)+")
_NUMBER = r"[a-z]*+[0-9][a-z0-9]*+"
_TICKET = re.compile(
    r"(?:\b(?:ticket|case|ref|reference|order|issue|incident|request|id)\b\W{0,3}"
    r"(?:(?:no|nr|id|number)\b\W{0,3})?(?:[a-z]{1,8}-)?|# ?(?:[a-z]{1,8}-)?|\b[a-z]{2,8}-(?=\d{3}))"
    rf"{_NUMBER}(?:-{_NUMBER})*"
)
_ANY_NUMBER = re.compile(rf"(?<![a-z0-9]){_NUMBER}")
_DIGIT = re.compile(r"[0-9]")
_LETTERS_A_NUMBER = 8
"""A text with fewer letters than this for each number, such as a date, is about its numbers."""


def _significant(character: str) -> str:
    kind = unicodedata.category(character)
    return character if kind[0] in "LMN" or kind == "So" else ""


_SIGNIFICANT = CharacterMap(_significant)


def copy_key(text: str) -> int:
    """A 63-bit number that a text shares with its near copies."""
    whole = text = unmarked(plain(text))
    text = _REPLY.sub("", text)
    if _DIGIT.search(text):
        text = _TICKET.sub(" ", text)
        words, numbers = _ANY_NUMBER.subn(" ", text)
        letters = words.translate(_SIGNIFICANT).encode(errors="replace")
        text = words if len(letters) >= _LETTERS_A_NUMBER * numbers else text
    content = (text.translate(_SIGNIFICANT) or whole).encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest()) >> 1


def copy_keys(texts: Iterable[str], version: SplitVersion = 2) -> list[Hashable]:
    """Values that are equal for the texts that a split keeps together."""
    return list(texts) if version == 1 else list(map(copy_key, texts))


def copy_groups(texts: Iterable[str]) -> Int[np.ndarray, "texts"]:
    """Each text's group of near copies, numbered from 0 in the order of first appearance.

    It suits the `groups` argument of scikit-learn's splitters.
    """
    groups: dict[int, int] = {}
    return np.array([groups.setdefault(copy_key(text), len(groups)) for text in texts], int)
