"""`nn.Dense`, with its batch axes joined into one for the product.

Over two batch axes, XLA's CPU compiler takes the weights' gradient with a slow kernel. The first
axis must be the one that devices share out, or joining it to the others would move data.
"""

from functools import partial
from typing import Any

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


Dense = partial(nn.Dense, dot_general=flat_dot)
