"""ULMFiT's classifier (Howard and Ruder 2018): a language model's LSTM under a pooling head."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from wordlab.research.models.dropout import Dropout
from wordlab.research.models.dtypes import Dtype, upcast
from wordlab.research.tasks.language.networks import NO_DROPOUT, AwdLstm, Carry, Rates, Tokens

_HEAD_WIDTH = 50


class PoolingState(NamedTuple):
    """All that is kept of the chunks that were read."""

    carry: list[Carry]
    largest: Float[Array, "*batch width"]
    total: Float[Array, "*batch width"]
    length: Float[Array, "*batch 1"]


class PoolingClassifier(nn.Module):
    """The head has LayerNorm for the paper's BatchNorm, so that no text depends on its batch.

    A long text can be read in chunks: from `blank`, `absorb` each, and then take the `logits`.
    """

    encoder: AwdLstm
    classes: int
    dtype: Dtype = None

    def __call__(self, tokens: Tokens, rates: Rates = NO_DROPOUT) -> Float[Array, "*batch classes"]:
        return self.logits(self.absorb(self.blank(*tokens.shape[:-1]), tokens, rates), rates)

    def blank(self, *batch: int) -> PoolingState:
        zeros = jnp.zeros((*batch, self.encoder.width))
        return PoolingState(self.encoder.start(*batch), zeros - 1, zeros, zeros[..., :1])

    def absorb(self, before: PoolingState, tokens: Tokens, rates: Rates) -> PoolingState:
        """An LSTM's outputs exceed -1, which so serves as the maximum of nothing."""
        features, carry = self.encoder(tokens, before.carry, rates, tokens != 0)
        features, mask = upcast(features), (tokens != 0)[..., None]
        return PoolingState(
            carry,
            jnp.maximum(before.largest, jnp.where(mask, features, -1).max(axis=-2)),
            before.total + (features * mask).sum(axis=-2),
            before.length + mask.sum(axis=-2),
        )

    @nn.compact
    def logits(self, summary: PoolingState, rates: Rates) -> Float[Array, "*batch classes"]:
        last, mean = summary.carry[-1][0], summary.total / jnp.maximum(summary.length, 1)
        pooled = nn.LayerNorm(name="norm", feature_axes=(-2, -1))(
            jnp.stack([last, summary.largest, mean], axis=-2)
        )
        x = Dropout()(pooled.reshape(*last.shape[:-1], -1), rates.get("dropout"))
        x = nn.relu(nn.Dense(_HEAD_WIDTH, dtype=self.dtype, name="hidden")(x))
        return upcast(nn.Dense(self.classes, dtype=self.dtype, name="output")(x))
