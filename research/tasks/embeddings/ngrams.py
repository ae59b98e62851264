"""fastText's character n-grams (Bojanowski et al. 2017): their hashes, and their vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array, vstack
from tyro.conf import Suppress

Vectors = Float[np.ndarray, "rows size"]
SubwordVersion = Annotated[Literal[1, 2], Suppress]

_WORDS_AT_ONCE = 1 << 14
_FNV_START, _FNV_PRIME = np.uint32(2166136261), np.uint32(16777619)


class Ngrams(NamedTuple):
    """The runs of `min_n` to `max_n` characters in `<word>`, each hashed to one of the buckets."""

    min_n: int = 3
    max_n: int = 6
    bucket: int = 2_000_000

    @property
    def whole_word(self) -> str | None:
        """fastText's mark of a line's end has no n-grams."""
        return "</s>"

    def counts(self, words: Sequence[str]) -> csr_array:
        """How many n-grams of each word fall in each bucket, as a sparse [words, bucket] matrix."""
        starts = range(0, max(len(words), 1), _WORDS_AT_ONCE)
        return vstack([self._counts(words[at : at + _WORDS_AT_ONCE]) for at in starts], "csr")

    def _counts(self, words: Sequence[str]) -> csr_array:
        """FNV-1a over signed UTF-8 bytes. All n-grams grow together, a character at a time."""
        text = np.frombuffer("".join(f"<{w}>" for w in words).encode(errors="replace"), np.int8)
        offsets = np.flatnonzero(np.append(text >= -64, True))  # where each character begins
        widths, signed = np.diff(offsets), text.astype(np.uint32)
        lengths = np.array([len(word) + 2 for word in words], int)
        word = np.repeat(np.arange(len(words)), lengths)
        at, ends = np.arange(len(word)), np.cumsum(lengths)
        hashes = np.full(len(at), _FNV_START)
        found = [np.zeros((2, 0), np.int64)]
        for n in range(1, min(self.max_n, lengths.max(initial=0)) + 1):
            for byte in range(4):
                more = np.flatnonzero(widths[at] > byte)
                hashes[more] = (hashes[more] ^ signed[offsets[at[more]] + byte]) * _FNV_PRIME
            left = ends[word] - at - 1
            if n >= self.min_n:
                kept = (n > 1) | ((left > 0) & (left < lengths[word] - 1))  # no lone < or >
                found.append(np.stack([word[kept], hashes[kept] % self.bucket]))
            word, at, hashes = word[left > 0], at[left > 0] + 1, hashes[left > 0]
        rows, buckets = np.concatenate(found, axis=1)
        split = np.array([word != self.whole_word for word in words], bool)[rows]
        rows, buckets = rows[split], buckets[split]
        ones = np.ones(len(rows), np.float32)
        return csr_array((ones, (rows, buckets)), shape=(len(words), self.bucket))


class _NgramsOfEveryWord(Ngrams):
    @property
    def whole_word(self) -> None:
        return None


NGRAMS: dict[int, type[Ngrams]] = {1: _NgramsOfEveryWord, 2: Ngrams}
"""By a run's `subword_version`."""


def columns(counts: csr_array, buckets: Int[np.ndarray, "kept"]) -> csr_array:
    """`counts[:, buckets]`, for buckets in rising order, at a cost that ignores their number."""
    entries = counts.tocoo()
    places = np.searchsorted(buckets, entries.col)
    kept = places < len(buckets)
    kept[kept] = buckets[places[kept]] == entries.col[kept]
    shape = (counts.shape[0], len(buckets))
    return csr_array((entries.data[kept], (entries.row[kept], places[kept])), shape=shape)


@dataclass(frozen=True)
class NgramVectors:
    """The vectors of some `buckets`, in rising order. Those of all others are zeros."""

    ngrams: Ngrams
    buckets: Int[np.ndarray, "rows"]
    vectors: Vectors

    @classmethod
    def averaged(cls, ngrams: Ngrams, words: Sequence[str], vectors: Vectors) -> "NgramVectors":
        """For vectors that were trained without n-grams: each is the mean of the words with it."""
        counts = ngrams.counts(words)
        counts = columns(counts, buckets := np.unique(counts.indices))
        return cls(ngrams, buckets, counts.T @ vectors / counts.sum(axis=0)[:, None])

    def of_buckets(self, buckets: Int[np.ndarray, "rows"]) -> Vectors:
        found = np.zeros((len(buckets), self.vectors.shape[1]), np.float32)
        if len(self.buckets):
            places = np.searchsorted(self.buckets, buckets).clip(max=len(self.buckets) - 1)
            kept = self.buckets[places] == buckets
            found[kept] = self.vectors[places[kept]]
        return found

    def updated(self, newer: "NgramVectors") -> "NgramVectors":
        buckets = np.union1d(self.buckets, newer.buckets)
        vectors = np.zeros((len(buckets), self.vectors.shape[1]), np.float32)
        for source in (self, newer):
            vectors[np.searchsorted(buckets, source.buckets)] = source.vectors
        return NgramVectors(self.ngrams, buckets, vectors)

    def _sums(self, words: Sequence[str]) -> tuple[Vectors, Float[np.ndarray, "rows 1"]]:
        counts = self.ngrams.counts(words)
        return columns(counts, self.buckets) @ self.vectors, counts.sum(axis=1)[:, None]

    def of_unseen(self, words: Sequence[str]) -> Vectors:
        """A word outside the vocabulary is the mean of its n-grams."""
        sums, sizes = self._sums(words)
        return sums / np.maximum(sizes, 1)

    def of_known(self, words: Sequence[str], word_rows: Vectors) -> Vectors:
        """A word of the vocabulary is the mean of its n-grams and a row of its own."""
        sums, sizes = self._sums(words)
        return (word_rows + sums) / (sizes + 1)

    def word_rows(self, words: Sequence[str], vectors: Vectors) -> Vectors:
        """The rows for which `of_known` gives these vectors."""
        sums, sizes = self._sums(words)
        return vectors * (sizes + 1) - sums
