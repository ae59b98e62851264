"""A text classifier: embed the tokens, encode them, pool over time, and score the classes."""

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int

from wordlab.research.models.attention import masked_softmax
from wordlab.research.models.dropout import Dropout, Rate


def max_pool(
    features: Float[Array, "batch time width"], real: Bool[Array, "batch time"]
) -> Float[Array, "batch width"]:
    """Each feature's largest value; zeros for a row of only padding.

    The gradient of `max` finds its place by equality, and is NaN if the compiler computes the
    features a second time and rounds them differently.
    """
    places = jnp.where(real[..., None], features, -jnp.inf).argmax(axis=1, keepdims=True)
    chosen = (jnp.arange(features.shape[1])[:, None] == places) & real[..., None]
    return features.sum(axis=1, where=chosen)


def mean_pool(
    features: Float[Array, "batch time width"], real: Bool[Array, "batch time"]
) -> Float[Array, "batch width"]:
    total = jnp.where(real[..., None], features, 0).sum(axis=1)
    return total / jnp.maximum(real.sum(axis=1, keepdims=True), 1)


class AttentionPool(nn.Module):
    """The features' mean, weighted by the softmax of vᵀ tanh(W h + b) (Yang 2016)."""

    @nn.compact
    def __call__(
        self, features: Float[Array, "batch time width"], real: Bool[Array, "batch time"]
    ) -> Float[Array, "batch width"]:
        hidden = jnp.tanh(nn.Dense(features.shape[-1])(features))
        weights = masked_softmax(nn.Dense(1, use_bias=False)(hidden)[..., 0], real)
        self.sow("attention", "weights", weights)
        return (weights[..., None] * features).sum(axis=1)


class TextClassifier(nn.Module):
    """A token is its word's id, which is 0 in padding, and then the ids of its spelling.

    The encoder maps (vectors, real, dropout) to features at each step.
    """

    encoder: nn.Module
    vocabulary: int
    spellings: int
    embedding_size: int
    classes: int
    pooling: str = "max_mean"

    @nn.compact
    def __call__(
        self, tokens: Int[Array, "batch time ids"], dropout: Rate = None
    ) -> Float[Array, "batch classes"]:
        words, cues = tokens[..., 0], tokens[..., 1:]
        real = words != 0
        start = nn.initializers.normal(0.1)
        embed = nn.Embed(self.vocabulary, self.embedding_size, embedding_init=start, name="embed")
        blank = nn.initializers.zeros
        spell = nn.Embed(self.spellings, self.embedding_size, embedding_init=blank, name="spelling")
        vectors = Dropout(shared_axes=(1,))(embed(words) + spell(cues).sum(axis=-2), dropout)
        features = self.encoder(vectors, real, dropout)
        if self.pooling == "attention":
            pooled = AttentionPool(name="pool")(features, real)
        else:
            pooled = jnp.concatenate([max_pool(features, real), mean_pool(features, real)], axis=-1)
        return nn.Dense(self.classes, name="output")(Dropout()(pooled, dropout))
