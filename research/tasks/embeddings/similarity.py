"""Nearest vectors by cosine."""

import numpy as np
from jaxtyping import Float, Int

from wordlab.research.algorithms.vectors import Vectors, unit

_SCORES_AT_ONCE = 1 << 23


def most_similar(
    units: Vectors, queries: Vectors, excluded: Int[np.ndarray, "queries n"], count: int
) -> tuple[Int[np.ndarray, "queries count"], Float[np.ndarray, "queries count"]]:
    """The rows of `units` with the highest cosines, best first, but for each query's `excluded`.

    An `excluded` of -1 excludes nothing.
    """
    count = min(count, len(units) - excluded.shape[1])
    rows = np.zeros((len(queries), count), np.int64)
    cosines = np.zeros(rows.shape, np.float32)
    size = max(1, _SCORES_AT_ONCE // len(units))
    for part in (slice(start, start + size) for start in range(0, len(queries), size)):
        scores = unit(queries[part]) @ units.T
        query, nth = np.nonzero(excluded[part] >= 0)
        scores[query, excluded[part][query, nth]] = -np.inf
        for rank in range(count):
            best = scores.argmax(axis=1, keepdims=True)
            rows[part, rank] = best[:, 0]
            cosines[part, rank] = np.take_along_axis(scores, best, axis=1)[:, 0]
            np.put_along_axis(scores, best, -np.inf, axis=1)
    return rows, cosines
