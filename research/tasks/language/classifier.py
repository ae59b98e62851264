"""ULMFiT's classifier (Howard and Ruder 2018): a language model's LSTM under a pooling head."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from wordlab.research.models.dropout import Dropout
from wordlab.research.models.recurrent import Carry
from wordlab.research.tasks.language.networks import AwdLstm, Rates, Tokens

_HEAD_WIDTH = 50


class Summary(NamedTuple):
    """All that is kept of the chunks that were read."""

    carry: list[Carry]
    largest: Float[Array, "batch width"]
    total: Float[Array, "batch width"]
    length: Float[Array, "batch 1"]


class PoolingClassifier(nn.Module):
    """The head has LayerNorm for the paper's BatchNorm, so that no text depends on its batch."""

    encoder: AwdLstm
    classes: int

    def blank(self, batch: int) -> Summary:
        zeros = jnp.zeros((batch, self.encoder.width))
        return Summary(self.encoder.start(batch), zeros - 1, zeros, zeros[:, :1])

    def absorb(self, before: Summary, tokens: Tokens, rates: Rates) -> Summary:
        """An LSTM's outputs exceed -1, which so serves as the maximum of nothing."""
        features, carry = self.encoder(tokens, before.carry, rates, tokens != 0)
        real = (tokens != 0)[..., None]
        return Summary(
            carry,
            jnp.maximum(before.largest, jnp.where(real, features, -1).max(axis=1)),
            before.total + (features * real).sum(axis=1),
            before.length + real.sum(axis=1),
        )

    @nn.compact
    def __call__(self, summary: Summary, rates: Rates) -> Float[Array, "batch classes"]:
        last, mean = summary.carry[-1][0], summary.total / jnp.maximum(summary.length, 1)
        pooled = nn.LayerNorm(name="norm", feature_axes=(1, 2))(
            jnp.stack([last, summary.largest, mean], axis=1)
        )
        x = Dropout()(pooled.reshape(len(last), -1), rates.get("dropout"))
        return nn.Dense(self.classes, name="output")(
            nn.relu(nn.Dense(_HEAD_WIDTH, name="hidden")(x))
        )
