"""A matrix of texts by features, kept in factors so that it stays small.

A text's character n-grams are those of its words, so their block is the product of a matrix of
texts by words and one of words by n-grams. Written out, it would have ten times as many entries.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

Weights = Float[np.ndarray, "features classes"]
Scores = Float[np.ndarray, "texts classes"]

_MOST_COPIED = 5_000_000
"""Entries. So many use nearly every column."""


def _used_columns(matrix: sparse.csr_array) -> Int[np.ndarray, "used"]:
    return np.flatnonzero(np.bincount(matrix.indices, minlength=matrix.shape[1]))


@dataclass(frozen=True)
class Features:
    """The matrix [terms, words · spelling, dense]."""

    terms: sparse.csr_array
    """Texts by words and pairs of words."""
    words: sparse.csr_array
    spelling: sparse.csr_array
    """Words by character n-grams."""
    dense: Float[np.ndarray, "texts size"]

    @classmethod
    def of_vectors(cls, vectors: Float[np.ndarray, "texts size"]) -> Self:
        none = sparse.csr_array((len(vectors), 0), dtype=np.float32)
        return cls(none, none, sparse.csr_array((0, 0), dtype=np.float32), vectors)

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def sparse_size(self) -> int:
        return self.terms.shape[1] + self.spelling.shape[1]

    def rows(self, rows: Int[np.ndarray, "rows"] | slice) -> Self:
        return replace(self, terms=self.terms[rows], words=self.words[rows], dense=self.dense[rows])

    def compact(self) -> Self:
        """Without the columns that no text uses, which changes no product of two rows."""
        if self.terms.nnz > _MOST_COPIED:
            return self
        spelling = self.spelling[words := _used_columns(self.words)]
        return replace(
            self,
            terms=self.terms[:, _used_columns(self.terms)],
            words=self.words[:, words],
            spelling=spelling[:, _used_columns(spelling)],
        )

    def split(self, weights: Weights) -> list[Weights]:
        """The weights of the terms, of the character n-grams and of the dense columns."""
        return np.split(weights, [self.terms.shape[1], self.sparse_size])

    def scores(self, weights: Weights) -> Scores:
        """X · weights."""
        terms, characters, dense = self.split(weights)
        return self.terms @ terms + self.words @ (self.spelling @ characters) + self.dense @ dense

    def totals(self, amounts: Scores) -> Weights:
        """Xᵀ · amounts."""
        characters = self.spelling.T @ (self.words.T @ amounts)
        return np.concatenate([self.terms.T @ amounts, characters, self.dense.T @ amounts])
