"""The encoder of Kim's TextCNN (2014)."""

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from wordlab.research.models.dropout import Dropout, Rate
from wordlab.research.models.dtypes import Dtype
from wordlab.research.models.linear import Dense
from wordlab.research.models.masks import PaddingMask, padding_mask


def windows(
    inputs: Float[Array, "*batch time width"], size: int
) -> Float[Array, "*batch time wide"]:
    """Each position's `size` neighbours side by side, with zeros beyond the ends."""
    padded = jnp.pad(inputs, [(0, 0)] * (inputs.ndim - 2) + [((size - 1) // 2, size // 2), (0, 0)])
    return jnp.concatenate([padded[..., i : i + inputs.shape[-2], :] for i in range(size)], axis=-1)


class TextCNN(nn.Module):
    """Convolutions of several sizes along a text (Kim 2014), with their outputs side by side.

    A convolution is written as one product with the windows: on the CPU, XLA differentiates that
    much faster than its own convolution.

    Attributes:
        filters: How many filters each size has.
        sizes: How many tokens the filters span.
        layers: How many such layers are stacked.
        dtype: The type of the computation; by default that of the inputs and the weights.
    """

    filters: int
    sizes: tuple[int, ...] = (3, 4, 5)
    layers: int = 1
    dtype: Dtype = None

    @nn.compact
    def __call__(
        self,
        inputs: Float[Array, "*batch time width"],
        mask: PaddingMask | None = None,
        dropout: Rate = None,
    ) -> Float[Array, "*batch time outputs"]:
        """The features at every position, to be pooled.

        Args:
            inputs: A vector for each token.
            mask: True at the tokens, and false at the padding.
            dropout: The rate of dropout between layers; None is off.
        """
        mask = padding_mask(mask, inputs)
        for layer in range(self.layers):
            if layer:
                inputs = Dropout(shared_axes=(-2,))(inputs, dropout)
            inputs = jnp.where(mask[..., None], inputs, 0)
            maps = [
                Dense(self.filters, dtype=self.dtype)(windows(inputs, size)) for size in self.sizes
            ]
            inputs = nn.relu(jnp.concatenate(maps, axis=-1))
        return inputs
