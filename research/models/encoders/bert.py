"""BERT (Devlin 2019): a post-norm Transformer encoder with learned positions, and its heads."""

from dataclasses import KW_ONLY
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from wordlab.research.models.blocks import ACTIVATIONS
from wordlab.research.models.dropout import Dropout, Rate
from wordlab.research.models.dtypes import Dtype, matmul, upcast
from wordlab.research.models.masks import AttentionMask, PaddingMask, require_shape
from wordlab.research.models.multi_head import AttentionFunction
from wordlab.research.models.positions import Sequences
from wordlab.research.models.transformer import TransformerEncoder

HEADS = ("pooler", "words", "follows", "classifier")
"""The weights that a checkpoint may lack."""

Ids = Int[Array, "*batch time"]

_START = nn.initializers.normal(0.02)


class BertConfig(NamedTuple):
    """The sizes of a `Bert`. The defaults are BERT-base's."""

    vocabulary: int
    width: int = 768
    heads: int = 12
    layers: int = 12
    feed_forward: int | None = None
    """By default four times the width."""
    max_length: int = 512
    token_types: int = 2
    activation: str = "gelu"
    epsilon: float = 1e-12


class WordHead(nn.Module):
    """Scores every word, with the table that embeds them."""

    config: BertConfig
    dtype: Dtype = None

    @nn.compact
    def __call__(
        self, states: Float[Array, "*batch width"], table: Float[Array, "words width"]
    ) -> Float[Array, "*batch words"]:
        dense = nn.Dense(self.config.width, kernel_init=_START, dtype=self.dtype, name="dense")
        states = ACTIVATIONS[self.config.activation](dense(states))
        states = nn.LayerNorm(self.config.epsilon, name="norm")(states)
        bias = self.param("bias", nn.initializers.zeros, (len(table),))
        return matmul(states, table.T, self.dtype) + bias


class Bert(nn.Module):
    """The encoder, with a classifier if there are `classes`, or else the heads of pretraining."""

    config: BertConfig
    classes: int = 0
    _: KW_ONLY
    attention_fn: AttentionFunction | None = None
    dtype: Dtype = None

    def setup(self) -> None:
        config = self.config
        embed = partial(nn.Embed, features=config.width, embedding_init=_START)
        dense = partial(nn.Dense, kernel_init=_START, dtype=self.dtype)
        self.tokens, self.positions = embed(config.vocabulary), embed(config.max_length)
        self.token_types = embed(config.token_types, name="segments")
        self.norm, self.drop = nn.LayerNorm(config.epsilon), Dropout()
        self.encoder = TransformerEncoder(
            config.width,
            config.heads,
            config.layers,
            feed_forward=config.feed_forward,
            positions=None,
            attention_fn=self.attention_fn,
            pre_norm=False,
            activation=config.activation,
            epsilon=config.epsilon,
            attention_dropout=True,
            dtype=self.dtype,
        )
        self.pooler, self.classifier = dense(config.width), dense(self.classes)
        self.next_sentence = dense(2, name="follows")
        self.words = WordHead(config, self.dtype)

    def __call__(
        self,
        tokens: Ids,
        mask: PaddingMask | AttentionMask | None = None,
        dropout: Rate = None,
        *,
        token_type_ids: Ids | None = None,
        position_ids: Ids | None = None,
        segment_ids: Ids | None = None,
    ) -> Sequences:
        """The last hidden states. `token_type_ids` are 1 in the second text of a pair.

        Where a row holds several examples, each has its own `segment_ids` and `position_ids`.
        """
        if token_type_ids is None:
            token_type_ids = jnp.zeros_like(tokens)
        if position_ids is None:
            if (length := tokens.shape[-1]) > self.config.max_length:
                raise ValueError(f"{length} tokens exceed max_length, {self.config.max_length}.")
            position_ids = jnp.broadcast_to(jnp.arange(length), tokens.shape)
        x = (
            self.tokens(tokens)
            + self.token_types(require_shape(token_type_ids, tokens.shape, "token_type_ids"))
            + self.positions(require_shape(position_ids, tokens.shape, "position_ids"))
        )
        x = self.drop(self.norm(x), dropout)
        states = self.encoder(x, mask, dropout, segment_ids=segment_ids)
        if self.is_initializing():  # Flax makes a head's weights only when it is called
            heads = [self.class_logits] if self.classes else [self.word_logits, self.next_logits]
            for head in heads:
                head(states[..., 0, :])
        return states

    def word_logits(self, states: Float[Array, "*batch width"]) -> Float[Array, "*batch words"]:
        return self.words(states, self.tokens.embedding)

    def next_logits(self, first: Float[Array, "*batch width"]) -> Float[Array, "*batch 2"]:
        """From a pair's first state: 0 if its second text follows the first, 1 if not."""
        return upcast(self.next_sentence(jnp.tanh(self.pooler(first))))

    def class_logits(
        self, first: Float[Array, "*batch width"], dropout: Rate = None
    ) -> Float[Array, "*batch classes"]:
        """From a text's first state."""
        return upcast(self.classifier(self.drop(jnp.tanh(self.pooler(first)), dropout)))
