"""Each class's keywords, and where they occur in texts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from scipy import sparse

from wordlab.research.data.datasets.labels import label_key
from wordlab.research.data.text.spelling import SpellingVersion, plain
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.keywords.patterns import forms_of, occurrences

MOST_CLASSES = 500


class Keyword(NamedTuple):
    typed: str
    """The keyword as its file spells it."""
    owner: int
    """The number of its class."""


class _Occurrence(NamedTuple):
    start: int
    end: int
    keyword: int
    exact: bool


class Keywords:
    """Classes and keywords are kept sorted, so the order of a keyword file changes nothing."""

    def __init__(self, lists: Mapping[str, Iterable[str]], source: str = "The keywords") -> None:
        self.classes = sorted(lists, key=lambda name: (label_key(name), name))
        found: dict[str, Keyword] = {}
        for owner, name in enumerate(self.classes):
            for typed in sorted(" ".join(word.split()) for word in lists[name]):
                if not (key := plain(typed, version=1)):
                    raise InputError(f"{source}: {name!r} has a blank keyword. Remove it.")
                first = found.setdefault(key, Keyword(typed, owner))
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

    def match(self, bags: BagOfWords) -> "Matches":
        """Where one keyword lies inside another's match, only the longer one counts."""
        found: defaultdict[int, list[_Occurrence]] = defaultdict(list)
        for index, keyword in enumerate(self.all):
            for form in forms_of(typed := plain(keyword.typed, bags.version), bags.version):
                for row in bags.candidates(form):
                    text = bags.texts[row]
                    found[row] += (
                        _Occurrence(start, end, index, text[start:end].startswith(typed))
                        for start, end in occurrences(form, text, bags.version)
                    )
        hits, owners = [], self.owners.tolist()
        spellings: list[Counter[str]] = [Counter() for _ in self.all]
        for row, in_text in found.items():
            kept = [
                (m.keyword, bags.texts[row][m.start : m.end]) for m in _outermost(in_text, owners)
            ]
            hits += [(row, index) for index, _ in kept]
            for index, spelling in set(kept):
                spellings[index][spelling] += int(bags.copies[row])
        places = tuple(np.array(hits, int).reshape(-1, 2).T)
        shape = (len(bags.texts), len(self.all))
        counts = sparse.csr_array((np.ones(len(hits), np.int32), places), shape)
        return Matches(self, counts, spellings)

    def classes_in(
        self, texts: Sequence[str], version: SpellingVersion = 2
    ) -> Bool[np.ndarray, "texts classes"]:
        """Which classes' keywords each of some raw texts holds."""
        bags = BagOfWords(texts, {}, version)
        found = self.match(bags).by_class > 0
        return np.vstack([found, np.zeros(len(self.classes), bool)])[bags.text_of_row]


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


def _outermost(found: Iterable[_Occurrence], owners: Sequence[int]) -> Iterator[_Occurrence]:
    """Leave out a match that lies inside another.

    Of keywords that match the same letters, one that is spelt like them wins. If none is, each
    class keeps one, and so they tie.
    """
    covered = 0
    ordered = sorted(found, key=lambda match: (match.start, -match.end, not match.exact))
    for (_, end), group in groupby(ordered, key=lambda match: match[:2]):
        if end > covered:
            covered, same = end, list(group)
            best = (match for match in reversed(same) if match.exact == same[0].exact)
            yield from {owners[match.keyword]: match for match in best}.values()


@dataclass(frozen=True)
class Matches:
    """The keywords that were found in the distinct texts of a corpus."""

    keywords: Keywords
    counts: sparse.csr_array
    """How often each text holds each keyword."""
    spellings: Sequence[Counter[str]] = ()
    """For each keyword, how many rows spell it in each way."""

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
