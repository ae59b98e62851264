"""Families of texts that are light edits of each other, found in near-linear time.

A text is the set of its words and pairs of words, its *shingles*. Sorting by MinHash signatures
(Broder 1997) puts like texts side by side, and only such neighbours are compared.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int, UInt16
from scipy import sparse
from scipy.sparse import csgraph

_PASSAGE, _MANY, _COMMONER = 4, 6, 3
"""A run of 4 words is boilerplate if 6 texts have it, and 3 times as many as have their rest."""
_ONE_EDIT, _CLOSE_EDITS = 2, 6
"""The most words in a row that an edit changes, and that two edits close together span."""
_MOSTLY = 0.7
"""What is boilerplate in this share of its texts is so in all."""
_LEAST_SHARED, _PER_CHANGE, _PER_ADDITION = 2.0, 1.25, 0.3
"""Copies share this much, and more for each shingle that only the shorter or the longer has."""
_TYPO, _MOST_TYPOS = 0.25, 8
"""Words that differ in a letter each count for a quarter, up to this many letters in all."""
_DECAY, _LEAST_WORTH = 0.7, 0.2
"""A shingle's worth falls from 1 with the number of texts that have it, copies aside."""
_AROUND_A_CHANGE, _AROUND_EACH_FURTHER = 10, 4
"""Where words were replaced, 10 shingles remain, and 4 for each beyond four that was lost. So
another word in a text of six makes another text, as does another sentence in a text of two."""
_RARE = 0.3
"""However short, a text that lacks one word is a copy if half of its shingles are worth this."""
_LEAST_KEPT = 0.4
"""The share of the longer text that a copy keeps."""
_HASHES, _FEWEST_AGREEING = 32, 6
_LONGEST_CHAIN, _LEAST_COHESION = 50, 0.4
"""A family grows past 50 texts only if two of its members share 40% on average."""
_SHINGLES_AT_ONCE = 2_000_000

Places = Int[np.ndarray, "places"]
Pairs = Int[np.ndarray, "2 pairs"]


class _Words(NamedTuple):
    """The words of all texts in one array, with a gap of zeros before and after each text."""

    ids: Places
    text: Places
    starts: Int[np.ndarray, "texts"]
    vocabulary: list[str]

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        number = defaultdict(itertools.count(1).__next__, {"": 0})
        gap = [""] * (_PASSAGE - 1)
        words = itertools.chain.from_iterable(text.split() + gap for text in texts)
        ids = np.fromiter(map(number.__getitem__, words), np.int32)
        starts = np.flatnonzero((ids > 0) & (np.roll(ids, 1) == 0))
        sizes = np.diff(starts, append=len(ids))
        text = np.repeat(np.arange(len(texts), dtype=np.int32), sizes)
        return cls(ids, text, starts, list(number))

    def letters(self) -> sparse.csr_array:
        """How often each word of the vocabulary has each character."""
        codes = np.frombuffer("".join(self.vocabulary).encode("utf-32-le", "replace"), np.int32)
        ends = np.cumsum([0, *map(len, self.vocabulary)])
        return sparse.csr_array((np.ones(len(codes), np.int32), pd.factorize(codes)[0], ends))

    def matrix(self, items: Places, where: Bool[np.ndarray, "places"]) -> sparse.csr_array:
        """Which texts hold which of the items that stand at these places."""
        ends = np.cumsum(np.add.reduceat(where, self.starts, dtype=np.int64))
        held = sparse.csr_array(
            (np.ones(ends[-1], bool), items[where], np.r_[0, ends].astype(np.int32)),
            (len(self.starts), items.max() + 1),
        )
        held.sum_duplicates()
        return held

    def shingles(self, pairs: Places, kept: Bool[np.ndarray, "places"]) -> sparse.csr_array:
        """Which texts hold which of the kept words, and then which pairs of them."""
        both = self.matrix(self.ids, kept), self.matrix(pairs, kept & np.roll(kept, -1))
        return sparse.hstack(both, format="csr")


def _joined(runs: Places, length: int) -> Places:
    """From a number for the run of words at each place, one for the run that is twice as long."""
    return pd.factorize(runs.astype(np.int64) << 32 | np.roll(runs, -length))[0].astype(np.int32)


def _most(values: Places, shifts: range) -> Places:
    most = np.zeros_like(values)
    for shift in shifts:
        np.maximum(most, np.roll(values, shift), out=most)
    return most


def texts_with(held: sparse.csr_array) -> Int[np.ndarray, "items"]:
    return np.bincount(held.indices, minlength=held.shape[1]).astype(np.int32)


def words_and_pairs(texts: Sequence[str]) -> tuple[sparse.csr_array, int]:
    """Which texts hold which shingles, and how many of the first of those are single words."""
    words = _Words.of(texts)
    return words.shingles(_joined(words.ids, 1), words.ids > 0), len(words.vocabulary)


def _own_words(
    words: _Words, passages: Places
) -> tuple[Bool[np.ndarray, "places"], Int[np.ndarray, "texts"]]:
    """The words that are no boilerplate, and about how many copies each text has.

    Many copies of a text share its passages just as many texts share a header. But beside a header
    stands a stretch that far fewer texts have, and that is too long for an edit.
    """
    gap = words.ids == 0
    holders = texts_with(words.matrix(passages, np.ones(len(gap), bool)))[passages]
    of_word = np.where(gap, len(words.starts), _most(holders, range(_PASSAGE)))

    def beside_rarer(edit: int) -> Bool[np.ndarray, "places"]:
        rarest = np.minimum.reduceat(_most(of_word, range(edit + 1)), words.starts)
        return holders >= _COMMONER * rarest[words.text]

    holders[_most(gap, range(1 - _PASSAGE, 1))] = 0
    borrowers = np.bincount(passages[beside_rarer(_ONE_EDIT)], minlength=len(gap))[passages]
    borrowed = (borrowers > _MOSTLY * holders) | beside_rarer(_CLOSE_EDITS)
    boilerplate = _most(borrowed & (holders >= _MANY), range(_PASSAGE))
    return ~gap & ~boilerplate, np.maximum.reduceat(np.where(borrowed, 1, holders), words.starts)


class _Shingles(NamedTuple):
    every: sparse.csr_array
    own: sparse.csr_array
    """Those outside boilerplate. Each is worth less, the more other texts have it."""
    letters: sparse.csr_array
    """The characters of the single words, which are the first shingles."""

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        words = _Words.of(texts)
        pairs = _joined(words.ids, 1)
        is_own, repeats = _own_words(words, _joined(pairs, 2))
        every, own = words.shingles(pairs, words.ids > 0), words.shingles(pairs, is_own)
        others = texts_with(every).astype(np.float32)[own.indices]
        others /= np.repeat(np.maximum(repeats, 1), np.diff(own.indptr))
        own.data = np.clip(others**-_DECAY, _LEAST_WORTH, 1)
        return cls(every, own, words.letters())

    def signatures(self) -> UInt16[np.ndarray, "texts hashes"]:
        """For each hash function, the least hash of each text's own shingles."""
        filled = np.diff(self.own.indptr) > 0
        least = np.zeros((len(filled), _HASHES), np.uint16)
        hashes = np.arange(self.own.shape[1], dtype=np.uint32)
        for column in least.T:
            hashes = (hashes ^ hashes >> 15) * 0x2C1B3C6D + 1
            hashes = (hashes ^ hashes >> 12) * 0x297A2D39
            found = np.minimum.reduceat(hashes[self.own.indices], self.own.indptr[:-1][filled])
            column[filled] = found ^ found >> 16
        return least

    def alike(self, pairs: Pairs) -> Bool[np.ndarray, "pairs"]:
        """Whether the texts of each pair are copies. Typos count for less than other words."""
        own, every = [self.own[side] for side in pairs], [self.every[side] for side in pairs]
        shared = own[0].multiply(every[1]), own[1].multiply(every[0])
        sizes, kept = (np.diff([part.indptr for part in both]) for both in (own, shared))
        fewer, more = np.sort(sizes - kept, axis=0)
        words = (every[0].astype(np.int8) - every[1])[:, : self.letters.shape[0]]
        letters = abs(words @ self.letters).sum(axis=1)
        typos = letters <= np.minimum(np.diff(words.indptr), _MOST_TYPOS)
        changes = (_PER_CHANGE * fewer + _PER_ADDITION * more) * np.where(typos, _TYPO, 1)
        worth = np.minimum(*(part.sum(axis=1) for part in shared))
        replaced = ~typos & (abs(words.sum(axis=1)) < np.diff(words.indptr))
        around = _AROUND_A_CHANGE + _AROUND_EACH_FURTHER * np.maximum(fewer - 4, 0)
        fewest = np.maximum(_LEAST_KEPT * sizes, around * replaced)
        enough = (worth >= _LEAST_SHARED + changes) & (kept >= fewest).all(axis=0)
        rare = (shared[0] >= _RARE).sum(axis=1) >= np.maximum(kept[0] / 2, 2)
        return enough | (rare & (np.diff(words.indptr) == 1) & (fewer <= 1))

    def cohesion(self, texts: Int[np.ndarray, "members"]) -> float:
        """The share of their shingles that two of these texts have in common, on average."""
        holders = np.unique(self.own[texts].indices, return_counts=True)[1]
        return float(holders @ holders / holders.sum() / len(texts))


def _links(pairs: Pairs, shingles: _Shingles) -> Pairs:
    """The pairs that are copies. They are compared in parts, to save memory."""
    totals = np.cumsum(np.diff(shingles.every.indptr)[pairs].sum(axis=0))
    parts = np.split(pairs, np.flatnonzero(np.diff(totals // _SHINGLES_AT_ONCE)) + 1, axis=1)
    return np.hstack([part[:, shingles.alike(part)] for part in parts])


def _neighbors(signatures: UInt16[np.ndarray, "texts hashes"]) -> Iterator[Pairs]:
    """For each of several orders, the texts that stand side by side and have like signatures."""
    for first in range(_HASHES):
        key = signatures.take(first + np.array([0, 1, 3, 7]), axis=1, mode="wrap").view("<u8")
        order = np.argsort(key[:, 0], kind="stable")
        ranked = signatures[order]
        close = (ranked[1:] == ranked[:-1]).sum(axis=1) >= _FEWEST_AGREEING
        yield np.stack([order[:-1], order[1:]])[:, close]


def _merged(
    family: Int[np.ndarray, "texts"], links: Pairs, shingles: _Shingles
) -> Int[np.ndarray, "texts"]:
    """Join the linked families, except where a long chain of edits would join unlike texts."""
    size = len(family)
    graph = sparse.coo_array((np.ones(links.shape[1], bool), tuple(family[links])), (size, size))
    joined = csgraph.connected_components(graph, directed=False)[1][family]
    sizes, order = np.bincount(joined, minlength=size), np.argsort(joined, kind="stable")
    starts, grown = np.cumsum(sizes) - sizes, np.unique(joined[links[0]])
    merged = order[starts[joined]]
    for large in grown[sizes[grown] > _LONGEST_CHAIN]:
        members = order[starts[large] : starts[large] + sizes[large]]
        if shingles.cohesion(members) < _LEAST_COHESION:
            merged[members] = family[members]
    return merged


def families(texts: Sequence[str]) -> Int[np.ndarray, "texts"]:
    """For each text, the first of its family. Each has a word or more, between spaces."""
    family = np.arange(len(texts))
    if len(texts) < 2:
        return family
    shingles = _Shingles.of(texts)
    for pairs in _neighbors(shingles.signatures()):
        pairs = pairs[:, family[pairs[0]] != family[pairs[1]]]
        if pairs.size and (links := _links(pairs, shingles)).size:
            family = _merged(family, links, shingles)
    return family
