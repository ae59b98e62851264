"""A matrix of texts by features, kept in factors so that it stays small.

A text's character n-grams are those of its words, so their block is the product of a matrix of
texts by words and one of words by n-grams. Written out, it would have ten times as many entries.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

Weights = Float[np.ndarray, "features classes"]
ClassScores = Float[np.ndarray, "texts classes"]

_MOST_COPIED = 5_000_000
"""A matrix with more entries uses nearly every column, so `compact` leaves it as it is."""


def steady_product(rows: Float[np.ndarray, "texts size"], weights: Weights) -> ClassScores:
    """A float32 product rounds by the number of rows and of threads. This one does not."""
    return (rows.astype(float) @ weights).astype(np.float32)


def _used_columns(matrix: sparse.csr_array) -> Int[np.ndarray, "used"]:
    return np.flatnonzero(np.bincount(matrix.indices, minlength=matrix.shape[1]))


@dataclass(frozen=True)
class FeatureMatrix:
    """The matrix [terms, words · char_ngrams, dense]."""

    terms: sparse.csr_array
    """Texts by words and pairs of words."""
    words: sparse.csr_array
    """Texts by words."""
    char_ngrams: sparse.csr_array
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
        return self.terms.shape[1] + self.char_ngrams.shape[1]

    def rows(self, rows: Int[np.ndarray, "rows"] | slice) -> Self:
        return replace(self, terms=self.terms[rows], words=self.words[rows], dense=self.dense[rows])

    def compact(self) -> Self:
        """Without the columns that no text uses, which changes no product of two rows."""
        if self.terms.nnz > _MOST_COPIED:
            return self
        char_ngrams = self.char_ngrams[words := _used_columns(self.words)]
        return replace(
            self,
            terms=self.terms[:, _used_columns(self.terms)],
            words=self.words[:, words],
            char_ngrams=char_ngrams[:, _used_columns(char_ngrams)],
        )

    def split(self, weights: Weights) -> list[Weights]:
        """The weights of the terms, of the character n-grams and of the dense columns."""
        return np.split(weights, [self.terms.shape[1], self.sparse_size])

    def dot(self, weights: Weights, product: Callable[..., ClassScores] = np.matmul) -> ClassScores:
        """X · weights, with this `product` for the dense columns."""
        terms, chars, dense = self.split(weights)
        by_ngrams = self.terms @ terms + self.words @ (self.char_ngrams @ chars)
        return by_ngrams + product(self.dense, dense)

    def transpose_dot(self, by_text: ClassScores) -> Weights:
        """Xᵀ · by_text."""
        characters = self.char_ngrams.T @ (self.words.T @ by_text)
        return np.concatenate([self.terms.T @ by_text, characters, self.dense.T @ by_text])
