"""The principal components of some vectors, and the means of their groups."""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from wordlab.research.algorithms.vectors import Vectors, unit


def principal_components(vectors: Vectors, size: int) -> Vectors:
    """The rows along their `size` main directions, at length 1."""
    if vectors.shape[1] <= size:
        return vectors
    axes = np.linalg.eigh(vectors.T @ vectors)[1][:, -size:]
    return unit(vectors @ axes)


def group_means(
    vectors: Vectors, groups: Int[np.ndarray, "rows"]
) -> Float[np.ndarray, "groups size"]:
    members = sparse.csr_array((np.ones(len(groups), np.float32), (groups, np.arange(len(groups)))))
    return members @ vectors / np.maximum(members.sum(axis=1), 1)[:, None]
