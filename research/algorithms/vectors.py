"""Vectors as the rows of a matrix."""

import numpy as np
from jaxtyping import Float

Vectors = Float[np.ndarray, "rows size"]


def unit(vectors: Vectors) -> Vectors:
    """Each row divided by its L2 norm. A row of zeros stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
