"""A text classifier: embed the tokens, encode them, pool over time, and score the classes."""

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int

from research.models.dropout import Dropout, Rate


def max_pool(
    features: Float[Array, "batch time width"], real: Bool[Array, "batch time"]
) -> Float[Array, "batch width"]:
    """Each feature's largest value; zeros for a row of only padding."""
    largest = jnp.where(real[..., None], features, jnp.finfo(features.dtype).min).max(axis=1)
    return jnp.where(real.any(axis=1, keepdims=True), largest, 0)


def mean_pool(
    features: Float[Array, "batch time width"], real: Bool[Array, "batch time"]
) -> Float[Array, "batch width"]:
    total = jnp.where(real[..., None], features, 0).sum(axis=1)
    return total / jnp.maximum(real.sum(axis=1, keepdims=True), 1)


class TextClassifier(nn.Module):
    """Token 0 is padding. The encoder maps (vectors, real, dropout) to features at each step."""

    encoder: nn.Module
    vocabulary: int
    embedding_size: int
    classes: int

    @nn.compact
    def __call__(
        self, tokens: Int[Array, "batch time"], dropout: Rate = None
    ) -> Float[Array, "batch classes"]:
        real = tokens != 0
        start = nn.initializers.normal(0.1)
        embed = nn.Embed(self.vocabulary, self.embedding_size, embedding_init=start, name="embed")
        vectors = Dropout(shared_axes=(1,))(embed(tokens), dropout)
        features = self.encoder(vectors, real, dropout)
        pooled = jnp.concatenate([max_pool(features, real), mean_pool(features, real)], axis=-1)
        return nn.Dense(self.classes, name="output")(Dropout()(pooled, dropout))
