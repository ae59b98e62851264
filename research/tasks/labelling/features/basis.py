"""An encoder's vectors, centred, and scaled for self-training's ridge regression."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from wordlab.research.algorithms.vectors import Vectors, unit

_RIDGE = 2.0


class Basis(NamedTuple):
    """Turns an encoder's vectors into features, whose products are the hat matrix."""

    mean: Float[np.ndarray, "size"]
    projection: Float[np.ndarray, "size size"]

    @classmethod
    def of(cls, vectors: Vectors) -> "Basis":
        mean = unit(vectors).mean(axis=0)
        centred = unit(unit(vectors) - mean)
        values, axes = np.linalg.eigh((centred.T @ centred).astype(float))
        return cls(mean, (axes / np.sqrt(values + _RIDGE)).astype(np.float32))

    def centred(self, vectors: Vectors) -> Vectors:
        return unit(unit(vectors) - self.mean)

    def features(self, vectors: Vectors) -> Vectors:
        return self.centred(vectors) @ self.projection
