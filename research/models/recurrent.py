"""Stacked recurrent layers, in one direction or both."""

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from wordlab.research.models.cells import CellType, make_cell, unroll
from wordlab.research.models.dropout import Dropout, Rate
from wordlab.research.models.dtypes import Dtype
from wordlab.research.models.masks import PaddingMask


class Recurrent(nn.Module):
    """Layers of a cell. A bidirectional layer gives its forward features, then its backward ones.

    Padding repeats the output before it, so the last position holds the forward direction's final
    output, and the first position the backward one's.
    """

    cell: CellType | nn.RNNCellBase
    """Of an instance, each layer and direction gets a copy with weights of its own."""
    features: int | None = None
    """In each direction, unless `cell` is an instance."""
    layers: int = 1
    bidirectional: bool = True
    dtype: Dtype = None

    @nn.compact
    def __call__(
        self,
        inputs: Float[Array, "*batch time width"],
        mask: PaddingMask | None = None,
        dropout: Rate = None,
    ) -> Float[Array, "*batch time outputs"]:
        """`dropout` falls between layers."""
        directions = ("forward", "backward") if self.bidirectional else ("forward",)
        for layer in range(self.layers):
            if layer:
                inputs = Dropout(shared_axes=(-2,))(inputs, dropout)
            outputs = []
            for direction in directions:
                cell = make_cell(self.cell, self.features, self.dtype, f"{direction}_{layer}")
                outputs.append(unroll(cell, inputs, mask, reverse=direction == "backward")[1])
            inputs = jnp.concatenate(outputs, axis=-1)
        return inputs
