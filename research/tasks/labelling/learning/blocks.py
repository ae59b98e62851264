"""A sparse matrix as equal blocks of its entries, which a compiled step scans one at a time.

A product with a dense matrix then needs memory for one block, however many entries there are.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int
from scipy import sparse

_UNCHECKED: dict = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class BlockedMatrix(NamedTuple):
    """In coordinate format. The entries that pad the blocks have the value 0."""

    rows: Int[ArrayLike, "blocks entries"]
    columns: Int[ArrayLike, "blocks entries"]
    values: Float[ArrayLike, "blocks entries"]
    blank: Float[ArrayLike, "rows columns 0"]
    """Empty. It carries the shape of the matrix."""

    @classmethod
    def of(
        cls,
        matrix: sparse.csr_array,
        block_size: int,
        count: int | None = None,
        shape: tuple[int, int] | None = None,
    ) -> Self:
        """`count` and `shape` pad the number of entries and the shape to more than the matrix's."""
        count = count or matrix.nnz
        size = max(1, min(block_size, count))
        rows = np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))
        parts = rows, matrix.indices.astype(np.int32, copy=False), matrix.data
        padding = count - matrix.nnz + -count % size
        blocks = [np.pad(part, (0, padding)).reshape(-1, size) for part in parts]
        return cls._make([*blocks, np.zeros((*(shape or matrix.shape), 0), np.float32)])

    def map_entries(self, function: Callable[[ArrayLike], Array]) -> Self:
        """With a function applied to each of `rows`, `columns` and `values`."""
        return type(self)._make([*map(function, self[:3]), self.blank])

    @property
    def T(self) -> Self:
        return type(self)._make(
            [self.columns, self.rows, self.values, jnp.swapaxes(self.blank, 0, 1)]
        )

    def row_sums(
        self, term: Callable[[Array, Array, Array], Float[Array, "entries width"]], width: int
    ) -> Float[Array, "rows width"]:
        """For each row, the sum over its entries of `term(rows, columns, values)`."""

        def add(total: Array, block: Any) -> tuple[Array, None]:
            return total.at[block[0]].add(term(*block), **_UNCHECKED), None

        zeros = jnp.zeros((np.shape(self.blank)[0], width))
        return jax.lax.scan(add, zeros, self[:3])[0] if np.size(self.values) else zeros

    def dot(self, dense: Float[Array, "columns width"]) -> Float[Array, "rows width"]:
        def term(rows: Array, columns: Array, values: Array) -> Array:
            return values[:, None] * dense.at[columns].get(**_UNCHECKED)

        return self.row_sums(term, dense.shape[1])
