"""BERT (Devlin 2019): a post-norm Transformer encoder with learned positions, and its heads."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from wordlab.research.models.dropout import Dropout, Rate
from wordlab.research.models.transformer import ACTIVATIONS, Encoder, Sequences, Sizes

HEADS = ("pooler", "words", "follows", "classifier")
"""The weights that a checkpoint may lack."""

Ids = Int[Array, "batch time"]

_START = nn.initializers.normal(0.02)


class Shape(NamedTuple):
    vocabulary: int
    positions: int
    segments: int
    sizes: Sizes


def bert_sizes(width: int, heads: int, feed_forward: int, layers: int) -> Sizes:
    return Sizes(width, heads, feed_forward, layers, False, "gelu", 1e-12, drop_attention=True)


class WordHead(nn.Module):
    """Scores every word, with the table that embeds them."""

    sizes: Sizes

    @nn.compact
    def __call__(
        self, states: Float[Array, "*batch width"], table: Float[Array, "words width"]
    ) -> Float[Array, "*batch words"]:
        states = nn.Dense(self.sizes.width, kernel_init=_START, name="dense")(states)
        states = ACTIVATIONS[self.sizes.activation](states)
        states = nn.LayerNorm(self.sizes.epsilon, name="norm")(states)
        return states @ table.T + self.param("bias", nn.initializers.zeros, (len(table),))


class Bert(nn.Module):
    """A row may hold several texts. Each sees only the tokens that have the same owner."""

    shape: Shape
    classes: int = 0

    def setup(self) -> None:
        *tables, sizes = self.shape
        self.tokens, self.positions, self.segments = (
            nn.Embed(rows, sizes.width, embedding_init=_START) for rows in tables
        )
        self.norm, self.drop, self.encoder = nn.LayerNorm(sizes.epsilon), Dropout(), Encoder(sizes)
        self.pooler, self.follows, self.classifier = (
            nn.Dense(size, kernel_init=_START) for size in (sizes.width, 2, self.classes)
        )
        self.words = WordHead(sizes)

    def __call__(
        self, tokens: Ids, segments: Ids, positions: Ids, owners: Ids, dropout: Rate = None
    ) -> Sequences:
        x = self.tokens(tokens) + self.segments(segments) + self.positions(positions)
        visible = owners[:, :, None] == owners[:, None]
        return self.encoder(self.drop(self.norm(x), dropout), visible, dropout)

    def word_logits(self, states: Float[Array, "*batch width"]) -> Float[Array, "*batch words"]:
        return self.words(states, self.tokens.embedding)

    def next_logits(self, first: Float[Array, "*batch width"]) -> Float[Array, "*batch 2"]:
        """From a text's first state: 0 if its second segment follows the first, 1 if not."""
        return self.follows(jnp.tanh(self.pooler(first)))

    def class_logits(
        self, first: Float[Array, "*batch width"], dropout: Rate = None
    ) -> Float[Array, "*batch classes"]:
        return self.classifier(self.drop(jnp.tanh(self.pooler(first)), dropout))

    def touch(self) -> None:
        """For `init`: make the encoder, with the classifier or else the heads of pretraining."""
        states = self(*[jnp.zeros((1, 1), jnp.int32)] * 4)
        for head in [self.class_logits] if self.classes else [self.word_logits, self.next_logits]:
            head(states)
