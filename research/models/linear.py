"""Matrix products in the forms that are fast on a CPU. `Dense` joins its batch axes into one.

Over two batch axes, XLA's CPU compiler takes the weights' gradient with a slow kernel. The first
axis must be the one that devices share out, or joining it to the others would move data.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float


def flat_dot(
    inputs: Float[Array, "*batch width"],
    kernel: Float[Array, "width outputs"],
    *_: Any,
    **options: Any,
) -> Float[Array, "*batch outputs"]:
    rows = inputs.reshape(-1, inputs.shape[-1])
    return jnp.dot(rows, kernel, **options).reshape(*inputs.shape[:-1], kernel.shape[1])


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


Dense = partial(nn.Dense, dot_general=flat_dot)
