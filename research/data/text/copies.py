"""Near copies: texts that differ only in spelling and numbers, or by a light edit.

Stored splits depend on this rule and on `likeness.py`, so a change needs a new `SplitVersion`.
"""

import hashlib
import itertools
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Literal

import numpy as np
import regex
from jaxtyping import Bool, Int

from wordlab.research.data.text.likeness import families
from wordlab.research.data.text.spelling import CharacterMap, plain, unmarked
from wordlab.research.data.text.tokens import UNSPACED

SplitVersion = Literal[1, 2, 3]
"""1 knows only exact copies, and 2 only those with the same `copy_key`."""

_REPLY = re.compile(r"^(?:(?:re|fwd?|aw|wg) ?: ?)+")
_REPOST = re.compile(r"^(?:(?:re|fwd?|aw|wg) ?: ?|rt @\w+ ?:? ?)+(?=.)")
_UNSPACED = regex.compile(rf"[{UNSPACED}]")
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
LARGE_GROUP = 20
_ONE_LABEL = 0.75
"""The least share of a large group of true copies that agrees on the label."""


def _significant(character: str) -> str:
    kind = unicodedata.category(character)
    return character if kind[0] in "LMN" or kind == "So" else ""


def _spaced(character: str) -> str:
    """A script without spaces gets one after certain characters, to have words of a kind."""
    if not _UNSPACED.match(character):
        return " " if character in " -/" else _significant(character)
    share = 0.7 if unicodedata.east_asian_width(character) == "W" else 0.3
    return _significant(character) + " " * (zlib.crc32(character.encode()) < share * 2**32)


_SIGNIFICANT, _SPACED = CharacterMap(_significant), CharacterMap(_spaced)


def _without_numbers(text: str) -> str:
    if not _DIGIT.search(text):
        return text
    text = _TICKET.sub(" ", text)
    words, numbers = _ANY_NUMBER.subn(" ", text)
    letters = words.translate(_SIGNIFICANT).encode(errors="replace")
    return words if len(letters) >= _LETTERS_A_NUMBER * numbers else text


def copy_key(text: str) -> int:
    """A 63-bit number that ignores letter case, accents, spacing, punctuation and numbers."""
    whole = unmarked(plain(text))
    content = _without_numbers(_REPLY.sub("", whole)).translate(_SIGNIFICANT) or whole
    digest = hashlib.blake2b(content.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def significant_words(text: str) -> str:
    """What `copy_key` keeps of a text, with spaces between its words."""
    whole = unmarked(plain(text))
    words = _without_numbers(_REPOST.sub("", whole)).translate(_SPACED)
    return words.strip() or whole or "."


def is_reply(text: str) -> bool:
    """Whether a text begins as a reply or a forwarded message does."""
    return bool(_REPLY.match(plain(text[:80])))


def _family_keys(texts: Iterable[str]) -> list[int]:
    """The order of the texts changes nothing, as they are sorted first."""
    spelled = list(map(significant_words, texts))
    distinct = sorted(set(spelled))
    unspaced: dict[str, str] = {}
    usual = {words: unspaced.setdefault(words.replace(" ", ""), words) for words in distinct}
    family = dict(zip(unspaced.values(), families([*unspaced.values()]).tolist(), strict=True))
    return [family[usual[words]] for words in spelled]


def copy_groups(texts: Iterable[str], version: SplitVersion = 3) -> Int[np.ndarray, "texts"]:
    """Each text's group of near copies, numbered from 0 in the order of first appearance.

    The numbers mean nothing outside one call. They suit the `groups` of scikit-learn's splitters.
    """
    keys: Iterable[Hashable] = texts
    if version > 1:
        keys = map(copy_key, texts) if version == 2 else _family_keys(texts)
    groups: dict[Hashable, int] = {}
    return np.array([groups.setdefault(key, len(groups)) for key in keys], int)


def in_large_group(groups: Int[np.ndarray, "texts"]) -> Bool[np.ndarray, "texts"]:
    return np.bincount(groups)[groups] >= LARGE_GROUP


def parted(
    groups: Int[np.ndarray, "texts"], texts: Sequence[str], where: Bool[np.ndarray, "texts"]
) -> Int[np.ndarray, "texts"]:
    """The groups, but that these texts stay together only if they have the same `copy_key`."""
    groups, unused = groups.copy(), groups.max(initial=0) + 1
    groups[where] = unused + copy_groups(itertools.compress(texts, where), version=2)
    return groups


def in_template(
    groups: Int[np.ndarray, "texts"], labels: Sequence[Hashable], fewest: int
) -> Bool[np.ndarray, "texts"]:
    """The texts of the large groups that cannot be held out as one.

    Those are forms in which a word or two decide the label, and the stock texts of a class that
    has fewer than `fewest` groups.
    """
    counts = Counter(zip(groups.tolist(), labels, strict=True))
    groups_of_class, sizes = Counter(label for _, label in counts), np.bincount(groups)
    whole = [
        group
        for (group, label), count in counts.items()
        if count >= _ONE_LABEL * sizes[group] and groups_of_class[label] >= fewest
    ]
    return in_large_group(groups) & ~np.isin(groups, whole)
