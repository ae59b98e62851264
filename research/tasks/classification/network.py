"""A text classifier: embed the tokens, encode them, pool over time, and score the classes."""

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from wordlab.research.models.dropout import Dropout, Rate
from wordlab.research.models.dtypes import Dtype, upcast
from wordlab.research.models.masks import PaddingMask, masked_softmax, padding_mask
from wordlab.research.models.pooling import max_pool, mean_pool
from wordlab.research.models.positions import Positions, Sequences
from wordlab.research.models.transformer import TransformerEncoder


class AttentionPool(nn.Module):
    """The features' mean, weighted by the softmax of vᵀ tanh(W h + b) (Yang 2016)."""

    dtype: Dtype = None

    @nn.compact
    def __call__(
        self, features: Sequences, mask: PaddingMask | None = None
    ) -> Float[Array, "*batch width"]:
        hidden = jnp.tanh(nn.Dense(features.shape[-1], dtype=self.dtype)(features))
        scores = nn.Dense(1, use_bias=False, dtype=self.dtype)(hidden)[..., 0]
        weights = masked_softmax(scores, padding_mask(mask, features))
        self.sow("intermediates", "attention_weights", weights)
        return (weights[..., None] * features).sum(axis=-2)


class ProjectedTransformer(nn.Module):
    """A `TransformerEncoder` for word vectors of any width."""

    width: int
    heads: int
    layers: int = 1
    positions: Positions = "sinusoidal"
    dtype: Dtype = None

    @nn.compact
    def __call__(
        self, vectors: Sequences, mask: PaddingMask | None = None, dropout: Rate = None
    ) -> Sequences:
        encoder = TransformerEncoder(
            self.width,
            self.heads,
            self.layers,
            feed_forward=2 * self.width,
            positions=self.positions,
            dtype=self.dtype,
            name="Encoder_0",
        )
        x = nn.LayerNorm()(nn.Dense(self.width, dtype=self.dtype)(vectors))
        return encoder(x, mask, dropout)


class NeuralClassifier(nn.Module):
    """A token is its word's id, which is 0 in padding, and then the ids of its spelling.

    The encoder maps (vectors, mask, dropout) to features at each step.
    """

    encoder: nn.Module
    vocabulary: int
    spellings: int
    embedding_size: int
    classes: int
    pooling: str = "max_mean"
    dtype: Dtype = None

    @nn.compact
    def __call__(
        self, tokens: Int[Array, "*batch time ids"], dropout: Rate = None
    ) -> Float[Array, "*batch classes"]:
        words, cues = tokens[..., 0], tokens[..., 1:]
        mask = words != 0
        start = nn.initializers.normal(0.1)
        embed = nn.Embed(self.vocabulary, self.embedding_size, embedding_init=start, name="embed")
        blank = nn.initializers.zeros
        spell = nn.Embed(self.spellings, self.embedding_size, embedding_init=blank, name="spelling")
        vectors = Dropout(shared_axes=(-2,))(embed(words) + spell(cues).sum(axis=-2), dropout)
        features = self.encoder(vectors, mask, dropout)
        if self.pooling == "attention":
            pooled = AttentionPool(self.dtype, name="pool")(features, mask)
        else:
            pooled = jnp.concatenate([max_pool(features, mask), mean_pool(features, mask)], axis=-1)
        output = nn.Dense(self.classes, dtype=self.dtype, name="output")
        return upcast(output(Dropout()(pooled, dropout)))
