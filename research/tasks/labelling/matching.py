"""Each class's keywords, and where they occur in texts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Bool, Int
from scipy import sparse

from wordlab.research.data.datasets.labels import label_key
from wordlab.research.data.text.tokens import UNSPACED
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.bags import Bags, plain

MOST_CLASSES = 500

_LETTER = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}]]"


class Keyword(NamedTuple):
    typed: str
    owner: int
    """The number of its class."""


class Keywords:
    """Classes and keywords are kept sorted, so the order of a keyword file changes nothing."""

    def __init__(self, lists: Mapping[str, Iterable[str]], source: str = "The keywords") -> None:
        self.classes = sorted(lists, key=lambda name: (label_key(name), name))
        found: dict[str, Keyword] = {}
        for owner, name in enumerate(self.classes):
            for typed in sorted(" ".join(word.split()) for word in lists[name]):
                if not plain(typed):
                    raise InputError(f"{source}: {name!r} has a blank keyword. Remove it.")
                first = found.setdefault(plain(typed), Keyword(typed, owner))
                if first.owner != owner:
                    raise InputError(
                        f"{source}: the keyword {typed!r} is under both"
                        f" {self.classes[first.owner]!r} and {name!r}. Keep it under one, or make"
                        " each a longer phrase."
                    )
        self.all = [found[key] for key in sorted(found)]
        self.owners = np.array([keyword.owner for keyword in self.all], int)
        empty = [name for name, words in self.lists().items() if not words]
        _check_classes(self.classes, empty, source)
        self.other = self.classes.index(empty[0]) if empty else None
        """The class without keywords, which takes the texts that fit no other."""

    def lists(self) -> dict[str, list[str]]:
        lists: dict[str, list[str]] = {name: [] for name in self.classes}
        for typed, owner in self.all:
            lists[self.classes[owner]].append(typed)
        return lists

    def match(self, bags: Bags) -> "Matches":
        """Where one keyword lies inside another's match, only the longer one counts."""
        spans: dict[int, list[tuple[int, int, int]]] = {}
        for index, keyword in enumerate(self.all):
            pattern = pattern_of(keyword.typed)
            for row in bags.holding(plain(keyword.typed)):
                for found in pattern.finditer(bags.texts[row]):
                    spans.setdefault(row, []).append((found.start(), -found.end(), index))
        hits = []
        for row, own in spans.items():
            reached = 0
            for _, minus_end, index in sorted(own):
                if -minus_end > reached:
                    reached = -minus_end
                    hits.append((row, index))
        places = tuple(np.array(hits, int).reshape(-1, 2).T)
        shape = (len(bags.texts), len(self.all))
        return Matches(self, sparse.csr_array((np.ones(len(hits), np.int32), places), shape))


def _check_classes(classes: Sequence[str], empty: Sequence[str], source: str) -> None:
    if len(classes) < 2:
        raise InputError(
            f"{source} has {'a single' if classes else 'no'} class, and at least two are needed."
            ' Add another, or "other": [] for the texts that fit none.'
        )
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"{source} has {len(classes):,} classes; the limit is {MOST_CLASSES}. Merge some, and"
            " check that classes and keywords are not swapped."
        )
    if len(empty) > 1:
        raise InputError(
            f"{source}: {', '.join(map(repr, empty))} have no keywords. Only one class may have"
            " none; give the others some."
        )


def pattern_of(keyword: str) -> regex.Pattern[str]:
    """A keyword in `plain` text: as typed, and not as a part of a longer word.

    So `.NET` is not in `example.net`, and `C` is not in `C++`; but `C++` is in `C++17`, and a
    word of a script without spaces is found anywhere.
    """
    keyword = plain(keyword)
    before = after = ""
    if regex.match(rf"(?V1){_LETTER}|[.#@]", keyword):
        before = rf"(?<!{_LETTER}\p{{M}}*)"
    if regex.search(rf"(?V1){_LETTER}\p{{M}}*$", keyword):
        after = rf"(?!{_LETTER}|\p{{M}}|\+\+|#(?!\w))"
    return regex.compile(before + regex.escape(keyword) + after, regex.VERSION1)


@dataclass(frozen=True)
class Matches:
    keywords: Keywords
    counts: sparse.csr_array
    """How often each text holds each keyword."""

    @cached_property
    def by_class(self) -> Int[np.ndarray, "texts classes"]:
        classes = np.arange(len(self.keywords.classes))
        return self.counts @ (self.keywords.owners[:, None] == classes).astype(np.int32)

    @cached_property
    def votes(self) -> Int[np.ndarray, "texts"]:
        """The class with the most matches, or -1 where there is none or a tie."""
        leaders = self.by_class == self.by_class.max(axis=1, keepdims=True)
        return np.where(leaders.sum(axis=1) == 1, leaders.argmax(axis=1), -1)

    @property
    def tied(self) -> Bool[np.ndarray, "texts"]:
        return (self.votes < 0) & self.by_class.any(axis=1)

    def of(self, row: int, owner: int | None = None) -> list[Keyword]:
        """The keywords in a text, or only those of one class."""
        found = self.counts.indices[self.counts.indptr[row] : self.counts.indptr[row + 1]]
        keywords = [self.keywords.all[index] for index in sorted(found)]
        return [keyword for keyword in keywords if owner in (None, keyword.owner)]
