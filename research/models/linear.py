"""Matrix products in the forms that are fast on a CPU. `Dense` joins its batch axes into one.

Over two batch axes, XLA's CPU compiler takes the weights' gradient with a slow kernel. The first
axis must be the one that devices share out, or joining it to the others would move data.
"""

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from wordlab.research import shards

_FEW_ROWS, _LARGE, _PARTS = 32, 100_000, 8


def flat_dot(
    inputs: Float[Array, "*batch width"],
    kernel: Float[Array, "width outputs"],
    *_: Any,
    **options: Any,
) -> Float[Array, "*batch outputs"]:
    """The rows stay on their devices, so a kernel that is split must come to them."""
    rows = shards.by_rows(inputs).reshape(-1, inputs.shape[-1])
    outputs = jnp.dot(rows, kernel, **options)
    return shards.by_rows(outputs.reshape(*inputs.shape[:-1], kernel.shape[1]))


def in_memory(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The same array. A CPU lays it and its gradient out in this order, whatever transposes are
    near. Other devices choose their own layout."""
    return jax.lax.platform_dependent(
        x,
        cpu=lambda x: jax.lax.optimization_barrier(x.ravel()).reshape(x.shape),
        default=lambda x: x,
    )


def flipped(matrices: Float[Array, "*batch m n"]) -> Float[Array, "*batch n m"]:
    """A transpose made in memory: XLA's fast CPU product takes no transposed left side."""
    return in_memory(matrices.mT)


def step_dot(
    inputs: Float[Array, "*batch width"],
    kernel: Float[Array, "width outputs"],
    *_: Any,
    **options: Any,
) -> Float[Array, "*batch outputs"]:
    """`flat_dot`, also for the few rows and the large weights of a decoder's step."""
    if not _is_step(inputs, kernel):
        return flat_dot(inputs, kernel, **options)
    return jax.lax.platform_dependent(
        inputs, kernel, cpu=_few_rows_dot, default=partial(flat_dot, **options)
    )


def table_dot(
    inputs: Float[Array, "*batch width"], table: Float[Array, "outputs width"]
) -> Float[Array, "*batch outputs"]:
    """The product with each row of a table. For a few inputs, the table is the left side, which is
    read where it lies. A lone input gets a row of zeros, or XLA makes it again for each output."""
    rows = inputs.reshape(-1, inputs.shape[-1])
    if len(rows) > _FEW_ROWS:
        return flat_dot(inputs, table.T)
    columns = flipped(jnp.pad(rows, ((0, int(len(rows) == 1)), (0, 0))))
    return in_memory(table @ columns).T[: len(rows)].reshape(*inputs.shape[:-1], len(table))


def _is_step(inputs: Array, kernel: Array) -> bool:
    rows = inputs.size // len(kernel)
    fits = inputs.dtype == jnp.float32 and kernel.size >= _LARGE and len(kernel) % _PARTS == 0
    return fits and inputs.shape[-2:-1] == (1,) and 0 < rows <= _FEW_ROWS


@jax.jit
def _few_rows_dot(inputs: Array, kernel: Array) -> Array:
    """XLA multiplies one row on one core, but shares out a sum of whole arrays. For a few rows it
    first copies the kernel, unless they come transposed."""
    rows = inputs.reshape(-1, len(kernel))
    if len(rows) == 1:
        parts = zip(rows.reshape(_PARTS, -1, 1), jnp.split(kernel, _PARTS), strict=True)
        sums = reduce(jnp.add, (row * part for row, part in parts))
        found = (jnp.ones((2, len(sums))) @ sums)[0]  # one row of ones compiles slowly
    else:
        found = jnp.tensordot(flipped(rows), kernel, (0, 0))
    return found.reshape(*inputs.shape[:-1], kernel.shape[1])


Dense = partial(nn.Dense, dot_general=flat_dot)
