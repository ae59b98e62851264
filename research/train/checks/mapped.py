"""Arrays that are mapped from a file, which may be too large to read for a check or a hash."""

import mmap
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

_PLACES, _VALUES = 64, 1024


def is_mapped(tree: PyTree) -> bool:
    """Whether any of its arrays is a memory map, or a view of one."""

    def mapped(x: Any) -> bool:
        while isinstance(x, np.ndarray):
            x = x.base
        return isinstance(x.obj if isinstance(x, memoryview) else x, mmap.mmap)

    return any(map(mapped, jax.tree.leaves(tree)))


def spaced(items: Sequence[Any]) -> list[Any]:
    """Some of them, evenly spaced from the first to the last."""
    count = min(len(items), _PLACES)
    return [items[n * (len(items) - 1) // max(count - 1, 1)] for n in range(count)]


def sample(tree: PyTree) -> PyTree:
    """The shapes of its arrays, and some stretches of their values."""

    def stretches(x: np.ndarray) -> list[np.ndarray]:
        return [x.flat[start : start + _VALUES] for start in spaced(range(0, x.size, _VALUES))]

    leaves = [np.asarray(x) for x in jax.tree.leaves(tree)]
    return [np.array(str([x.shape for x in leaves]).encode()), *map(stretches, spaced(leaves))]
