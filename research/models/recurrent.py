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

    Attributes:
        cell: "lstm", "gru", or the class or an instance of any `nn.RNNCellBase`. Of an instance,
            each layer and direction gets a copy with weights of its own.
        features: The width in each direction, unless `cell` is an instance.
        layers: How many layers are stacked.
        bidirectional: Whether each layer also reads backwards (Schuster and Paliwal 1997).
        dtype: The type of the computation; by default that of the inputs and the weights.
    """

    cell: CellType | nn.RNNCellBase
    features: int | None = None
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
        """The last layer's outputs at every position.

        Args:
            inputs: A vector for each token.
            mask: True at the tokens, and false at the padding.
            dropout: The rate of dropout between layers; None is off.
        """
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
