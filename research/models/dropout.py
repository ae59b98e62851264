"""Dropout whose rate is an array, so that it can differ between the members of a `vmap`."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

Rate = Float[Array, ""] | float | None
"""None turns dropout off, and needs no key."""


class Dropout(nn.Module):
    """Zero a share of the inputs, and scale the rest to keep the mean (Srivastava 2014)."""

    shared_axes: tuple[int, ...] = ()
    """Axes along which one mask is used, such as time."""

    def __call__(self, inputs: Float[Array, "*shape"], rate: Rate) -> Float[Array, "*shape"]:
        if rate is None:
            return inputs
        shape = [1 if axis in self.shared_axes else n for axis, n in enumerate(inputs.shape)]
        kept = jax.random.uniform(self.make_rng("dropout"), shape) >= rate
        return inputs * jnp.where(kept, 1 / (1 - rate), 0).astype(inputs.dtype)
