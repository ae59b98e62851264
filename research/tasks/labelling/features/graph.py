"""Document vectors, their nearest-neighbour graph, and the vectors smoothed over it.

Smoothing solves Z = (1 - α) V + α P Z, where P averages over a text's neighbours. It is label
spreading (Zhou 2004) applied to the vectors in place of the labels. The unlabelled texts thus
help the labelled ones, and since no label takes part, all folds share it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int
from scipy import sparse

from wordlab.research.algorithms.graphs import Kernel
from wordlab.research.algorithms.neighbors import Search
from wordlab.research.algorithms.vectors import Vectors, unit

MOST_ANCHORS = 20_000

_NEIGHBORS, _ALPHA, _ITERATIONS = 10, 0.9, 7
_MOST_EXACT = 4000
_BLOCK = 50_000


def kernel_for(neighbors: int, texts: int) -> Kernel:
    """With at most √texts neighbours: in a small corpus, more would reach across classes."""
    return Kernel(neighbors=max(1, min(neighbors, int(texts**0.5), texts - 1)))


def _kernel(texts: int) -> Kernel:
    search: Search = "exact" if texts <= _MOST_EXACT else "faiss"
    return replace(kernel_for(_NEIGHBORS, texts), search=search)


def smooth(adjacency: sparse.csr_array, vectors: Vectors, alpha: float = _ALPHA) -> Vectors:
    """Z, by Chebyshev's acceleration of the plain iteration."""
    degrees = np.maximum(adjacency.sum(axis=1), 1e-30).astype(np.float32)
    walk, source = sparse.diags_array(alpha / degrees) @ adjacency, (1 - alpha) * vectors
    previous, current, omega = vectors, walk @ vectors + source, 2.0
    for _ in range(_ITERATIONS - 1):
        omega = 1 / (1 - alpha**2 * omega / 4)
        previous, current = current, omega * (walk @ current + source - previous) + previous
    return current


class Anchors(NamedTuple):
    """The texts of the graph, from which any other text takes its smoothed vector.

    Runs store them under the fields' names.
    """

    vectors: Vectors
    smoothed: Vectors
    """Not normalised."""

    def transform(self, vectors: Vectors, places: Int[np.ndarray, "texts"]) -> Vectors:
        """Smoothed unit vectors. `places` says which anchor each text is, or -1."""
        smoothed, kernel = np.zeros_like(vectors), _kernel(len(self.vectors))
        smoothed[places >= 0] = self.smoothed[places[places >= 0]]
        others = np.flatnonzero((places < 0) & vectors.any(axis=1) & bool(len(self.vectors)))
        for start in range(0, len(others), _BLOCK):
            rows = others[start : start + _BLOCK]
            around = kernel.average(self.vectors, self.smoothed, vectors[rows])
            smoothed[rows] = (1 - _ALPHA) * vectors[rows] + _ALPHA * around
        return unit(smoothed)


@dataclass(frozen=True)
class KnnGraph:
    """Document vectors, and their k-nearest-neighbour graph, which is built when first needed."""

    vectors: Vectors
    """Centred and of length 1, or zero for a text of which nothing is known."""
    anchors: Int[np.ndarray, "anchors"]
    """The texts of the graph: all that have a vector, or a sample of them."""

    @classmethod
    def of(cls, vectors: Vectors, seed: int = 0) -> Self:
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(vectors.any(axis=1)))
        return cls(vectors, np.sort(rows[:MOST_ANCHORS]))

    @cached_property
    def adjacency(self) -> sparse.csr_array:
        """The symmetric weights of the links among the anchors."""
        if len(self.anchors) < 2:
            return sparse.eye_array(len(self.anchors), dtype=np.float32, format="csr")
        return _kernel(len(self.anchors)).graph(self.vectors[self.anchors])

    @cached_property
    def smoothed_anchors(self) -> Anchors:
        vectors = self.vectors[self.anchors]
        return Anchors(vectors, smooth(self.adjacency, vectors))

    @cached_property
    def smoothed(self) -> Vectors:
        """Every text's smoothed vector, of length 1."""
        places = np.full(len(self.vectors), -1)
        places[self.anchors] = np.arange(len(self.anchors))
        return self.smoothed_anchors.transform(self.vectors, places)
