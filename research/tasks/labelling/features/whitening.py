"""An encoder's vectors, centred, and whitened for self-training's ridge regression."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from wordlab.research.algorithms.vectors import Vectors, unit

_RIDGE = 2.0


class Whitening(NamedTuple):
    """PCA whitening with a ridge: for whitened rows Z, Z Zᵀ is the regression's hat matrix.

    Runs store it under its fields' names.
    """

    mean: Float[np.ndarray, "size"]
    projection: Float[np.ndarray, "size size"]

    @classmethod
    def fit(cls, vectors: Vectors) -> Self:
        mean = unit(vectors).mean(axis=0)
        centred = unit(unit(vectors) - mean)
        values, axes = np.linalg.eigh((centred.T @ centred).astype(float))
        return cls(mean, (axes / np.sqrt(values + _RIDGE)).astype(np.float32))

    def centred(self, vectors: Vectors) -> Vectors:
        return unit(unit(vectors) - self.mean)

    def whitened(self, vectors: Vectors) -> Vectors:
        return self.centred(vectors) @ self.projection
