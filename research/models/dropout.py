"""Dropout whose rate is an array, so that it can differ between the members of a `vmap`."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from wordlab.research import shards

Rate = Float[Array, ""] | float | None
"""None turns dropout off, and needs no key."""


def quick_uniform(
    key: PRNGKeyArray, shape: Sequence[int], part: ArrayLike = 0
) -> Float[Array, "*shape"]:
    """Numbers in [0, 1), each a keyed hash of its own position.

    The positions are those of the `part`th of several arrays of this shape, end to end.

    A mask needs no cryptographic generator. `jax.random` takes a third of a small Transformer's
    step on the CPU, while these few operations fuse with the product that uses them.
    """
    first, second = jax.random.key_data(key)[:2]
    first += jnp.uint32(part) * jnp.uint32(math.prod(shape) % 2**32)
    bits = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape) + first
    bits = (bits ^ bits >> 16) * jnp.uint32(0x85EBCA6B) + second
    bits = (bits ^ bits >> 13) * jnp.uint32(0xC2B2AE35)
    bits = (bits ^ bits >> 16) * jnp.uint32(0x9E3779B1)
    return (bits >> 8).astype(jnp.int32) * 2.0**-24


class Dropout(nn.Module):
    """Zero a share of the inputs, and scale the rest to keep the mean (Srivastava 2014).

    Attributes:
        shared_axes: Axes along which one mask is used, such as -2 for time (Gal and Ghahramani
            2016).
        batched: Whether the first axis is the batch, whose rows keep their masks on any number of
            devices.
    """

    shared_axes: tuple[int, ...] = ()
    batched: bool = True

    def __call__(self, inputs: Float[Array, "*shape"], rate: Rate) -> Float[Array, "*shape"]:
        """It draws from the random stream `dropout`.

        Args:
            inputs: Any array.
            rate: The share to zero, which may be traced. None is off, and needs no key.
        """
        if rate is None:
            return inputs
        shape = list(inputs.shape)
        for axis in self.shared_axes:
            shape[axis] = 1
        part = shards.axis_index() if self.batched else 0
        kept = quick_uniform(self.make_rng("dropout"), shape, part) >= rate
        return (inputs * jnp.where(kept, 1 / (1 - rate), 0)).astype(inputs.dtype)
