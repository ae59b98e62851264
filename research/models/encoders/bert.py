"""BERT (Devlin 2019): a post-norm Transformer encoder with learned positions, and its heads.

The other families, but for ModernBERT, are this module with other settings.
"""

from dataclasses import KW_ONLY
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, Int

from wordlab.research.models.blocks import ACTIVATIONS
from wordlab.research.models.dropout import Dropout, Rate
from wordlab.research.models.dtypes import Dtype, matmul, upcast
from wordlab.research.models.encoders.family import Family
from wordlab.research.models.masks import AttentionMask, PaddingMask, require_shape
from wordlab.research.models.multi_head import AttentionFunction
from wordlab.research.models.positions import Sequences
from wordlab.research.models.transformer import TransformerEncoder

HEADS = ("pooler", "words", "follows", "classifier", "tagger")
"""The weights that a checkpoint may lack."""

Ids = Int[Array, "*batch time"]

START = nn.initializers.normal(0.02)


class BertConfig(NamedTuple):
    """The sizes of a `Bert`. The defaults are BERT-base's (Devlin 2019).

    Attributes:
        vocabulary: How many tokens there are.
        width: Of the embeddings, and of every block's output.
        heads: How many heads of attention share the width.
        layers: How many blocks are stacked.
        feed_forward: The hidden units of a feed-forward network; by default four times the width.
        max_length: The most tokens in a row.
        token_types: How many there are. With 0, there is no table of them.
        activation: Of the feed-forward networks, by its name in transformers.
        epsilon: LayerNorm's epsilon.
        padding_id: As in RoBERTa: this token has this position, and the others count on from there.
        distance_buckets: As in MPNet: the rows of a table that biases attention by the distance of
            two tokens.
        pooler_activation: "tanh", or "relu" as in DistilBERT.
        word_activation: In the head for masked words; by default `activation`.
        next_sentence: Whether pretraining has a head for the next sentence.
        family: The `model_type` that transformers knows it by.
    """

    vocabulary: int
    width: int = 768
    heads: int = 12
    layers: int = 12
    feed_forward: int | None = None
    max_length: int = 512
    token_types: int = 2
    activation: str = "gelu"
    epsilon: float = 1e-12
    padding_id: int | None = None
    distance_buckets: int = 0
    pooler_activation: str = "tanh"
    word_activation: str | None = None
    next_sentence: bool = True
    family: str = "bert"

    @property
    def first_position(self) -> int:
        """The row of the position table for a text's first token."""
        return 0 if self.padding_id is None else self.padding_id + 1

    @property
    def pooling(self) -> str:
        """The classifier reads a text's first state."""
        return "cls"


def distance_buckets(length: int, buckets: int, farthest: int = 128) -> Int[np.ndarray, "q k"]:
    """Half are for later keys. Near distances have one each, and far ones share by logarithm."""
    offset, half = np.arange(length) - np.arange(length)[:, None], buckets // 2
    distance, near = abs(offset), half // 2
    share = np.log2(np.maximum(distance, near) / near) / np.log2(farthest / near)
    far = np.minimum(near + (share * (half - near)).astype(int), half - 1)
    return half * (offset > 0) + np.where(distance < near, distance, far)


class WordHead(nn.Module):
    """Scores every word, with the table that embeds them."""

    config: BertConfig
    dtype: Dtype = None

    @nn.compact
    def __call__(
        self, states: Float[Array, "*batch width"], table: Float[Array, "words width"]
    ) -> Float[Array, "*batch words"]:
        dense = nn.Dense(self.config.width, kernel_init=START, dtype=self.dtype, name="dense")
        states = ACTIVATIONS[self.config.word_activation or self.config.activation](dense(states))
        states = nn.LayerNorm(self.config.epsilon, name="norm")(states)
        bias = self.param("bias", nn.initializers.zeros, (len(table),))
        return matmul(states, table.T, self.dtype) + bias


class Bert(nn.Module):
    """BERT (Devlin 2019), with a head for `classes`, or for `tags`, or else for pretraining.

    Attributes:
        config: The sizes.
        classes: How many classes a text may have.
        tags: How many tags a token may have.
        attention_fn: As in `MultiHeadAttention`.
        dtype: The type of the computation; by default that of the inputs and the weights.
    """

    config: BertConfig
    classes: int = 0
    _: KW_ONLY
    tags: int = 0
    attention_fn: AttentionFunction | None = None
    dtype: Dtype = None

    def setup(self) -> None:
        if not isinstance(config := self.config, BertConfig):
            raise TypeError("Bert takes a BertConfig. Use checkpoint.module.clone(classes=...).")
        embed = partial(nn.Embed, features=config.width, embedding_init=START)
        dense = partial(nn.Dense, kernel_init=START, dtype=self.dtype)
        self.tokens = embed(config.vocabulary)
        self.positions = embed(config.first_position + config.max_length)
        if config.token_types:
            self.token_types = embed(config.token_types, name="segments")
        if config.distance_buckets:
            self.distances = embed(config.distance_buckets, features=config.heads)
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
        self.tagger = dense(self.tags)
        self.next_sentence = dense(2, name="follows")
        self.words = WordHead(config, self.dtype)

    def __call__(
        self,
        tokens: Ids,
        mask: PaddingMask | AttentionMask | None = None,
        dropout: Rate | Ids = None,
        *,
        token_type_ids: Ids | None = None,
        position_ids: Ids | None = None,
        segment_ids: Ids | None = None,
    ) -> Sequences:
        """The last hidden states.

        Args:
            tokens: The ids of the word pieces.
            mask: True at the tokens and false at the padding, or a whole mask of attention.
            dropout: The rate of dropout; None is off. Ids in its place are `token_type_ids`, so
                that `module(*checkpoint.tokenize(texts))` works.
            token_type_ids: 1 in the second text of a pair; by default 0.
            position_ids: By default they count from 0. They can start again for each segment.
            segment_ids: Where a row holds several examples, a token sees those with the same id.
        """
        if token_type_ids is None and getattr(dropout, "shape", None) == tokens.shape:
            token_type_ids, dropout = jnp.asarray(dropout), None
        if token_type_ids is None:
            token_type_ids = jnp.zeros_like(tokens)
        if position_ids is None:
            if (length := tokens.shape[-1]) > self.config.max_length:
                raise ValueError(f"{length} tokens exceed max_length, {self.config.max_length}.")
            position_ids = jnp.broadcast_to(jnp.arange(length), tokens.shape)
        require_shape(token_type_ids, tokens.shape, "token_type_ids")
        require_shape(position_ids, tokens.shape, "position_ids")
        states = self._states(tokens, mask, dropout, token_type_ids, position_ids, segment_ids)
        if self.is_initializing():  # Flax makes a head's weights only when it is called
            self._make_heads(states[..., 0, :])
        return states

    def _states(
        self,
        tokens: Ids,
        mask: Array | None,
        dropout: Rate,
        token_type_ids: Ids,
        position_ids: Ids,
        segment_ids: Ids | None,
    ) -> Sequences:
        x = self.tokens(tokens)
        if self.config.token_types:
            x += self.token_types(token_type_ids)
        x += self.positions(self._position_rows(tokens, position_ids))
        x, bias = self.drop(self.norm(x), dropout), None
        if buckets := self.config.distance_buckets:
            bias = self.distances(jnp.asarray(distance_buckets(tokens.shape[-1], buckets)))
            bias = jnp.expand_dims(jnp.moveaxis(bias, -1, 0), range(tokens.ndim - 1))
        return self.encoder(x, mask, dropout, segment_ids=segment_ids, bias=bias)

    def _position_rows(self, tokens: Ids, position_ids: Ids) -> Ids:
        if (padding_id := self.config.padding_id) is None:
            return position_ids
        padding = tokens == padding_id
        before = jnp.cumsum(padding, axis=-1) - padding
        starts = jnp.maximum(jnp.arange(tokens.shape[-1]) - position_ids, 0)
        skipped = before - jnp.take_along_axis(before, starts, axis=-1)
        return jnp.where(padding, padding_id, padding_id + 1 + position_ids - skipped)

    def _make_heads(self, first: Float[Array, "*batch width"]) -> None:
        if self.classes:
            self.class_logits(first)
        elif self.tags:
            self.tag_logits(first)
        else:
            self.word_logits(first)
            if self.config.next_sentence:
                self.next_logits(first)

    def _pooled(self, first: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        return {"tanh": jnp.tanh, "relu": nn.relu}[self.config.pooler_activation](
            self.pooler(first)
        )

    def word_logits(self, states: Float[Array, "*batch width"]) -> Float[Array, "*batch words"]:
        return self.words(states, self.tokens.embedding)

    def next_logits(self, first: Float[Array, "*batch width"]) -> Float[Array, "*batch 2"]:
        """From a pair's first state: 0 if its second text follows the first, 1 if not."""
        return upcast(self.next_sentence(self._pooled(first)))

    def class_logits(
        self, first: Float[Array, "*batch width"], dropout: Rate = None
    ) -> Float[Array, "*batch classes"]:
        """From a text's first state, or from its mean state where `config.pooling` says so."""
        return upcast(self.classifier(self.drop(self._pooled(first), dropout)))

    def tag_logits(
        self, states: Float[Array, "*batch width"], dropout: Rate = None
    ) -> Float[Array, "*batch tags"]:
        return upcast(self.tagger(self.drop(states, dropout)))


BERT = Family(
    model_type="bert",
    class_name="Bert",
    prefix="bert",
    settings={
        "vocabulary": "vocab_size",
        "width": "hidden_size",
        "heads": "num_attention_heads",
        "layers": "num_hidden_layers",
        "feed_forward": "intermediate_size",
        "max_length": "max_position_embeddings",
        "token_types": "type_vocab_size",
        "activation": "hidden_act",
        "epsilon": "layer_norm_eps",
    },
    special_tokens={
        f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")
    },
    encoder={
        "tokens": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "segments": "embeddings.token_type_embeddings",
        "norm": "embeddings.LayerNorm",
        "pooler": "pooler.dense",
    },
    layers="encoder.layer",
    layer={
        "own/query": "attention.self.query",
        "own/key": "attention.self.key",
        "own/value": "attention.self.value",
        "own/output": "attention.output.dense",
        "around_own/norm": "attention.output.LayerNorm",
        "widen": "intermediate.dense",
        "narrow": "output.dense",
        "around_feed/norm": "output.LayerNorm",
    },
    pretraining_heads={
        "words/dense": "cls.predictions.transform.dense",
        "words/norm": "cls.predictions.transform.LayerNorm",
        "words": "cls.predictions",
        "follows": "cls.seq_relationship",
    },
    classifier={"classifier": "classifier"},
)
