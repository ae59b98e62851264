"""The encoder of Kim's TextCNN (2014)."""

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float

from wordlab.research.models.dropout import Dropout, Rate


def windows(inputs: Float[Array, "batch time width"], size: int) -> Float[Array, "batch time wide"]:
    """Each position's `size` neighbours side by side, with zeros beyond the ends."""
    padded = jnp.pad(inputs, ((0, 0), ((size - 1) // 2, size // 2), (0, 0)))
    return jnp.concatenate([padded[:, i : i + inputs.shape[1]] for i in range(size)], axis=-1)


class TextCNN(nn.Module):
    """Filters over windows of several sizes.

    A convolution is written as one product with the windows: on the CPU, XLA differentiates that
    much faster than its own convolution.
    """

    filters: int
    sizes: tuple[int, ...] = (3, 4, 5)
    layers: int = 1

    @nn.compact
    def __call__(
        self,
        inputs: Float[Array, "batch time width"],
        real: Bool[Array, "batch time"],
        dropout: Rate = None,
    ) -> Float[Array, "batch time features"]:
        for layer in range(self.layers):
            if layer:
                inputs = Dropout(shared_axes=(1,))(inputs, dropout)
            inputs = jnp.where(real[..., None], inputs, 0)
            maps = [nn.Dense(self.filters)(windows(inputs, size)) for size in self.sizes]
            inputs = nn.relu(jnp.concatenate(maps, axis=-1))
        return inputs
