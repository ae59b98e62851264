"""The blocks of a Transformer, with LayerNorm before or after each sublayer.

The `name` of a submodule is what checkpoints store it under, and it seeds its dropout.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import jax
from flax import linen as nn
from jaxtyping import Array, Int

from wordlab.research.models.dropout import Dropout, Rate
from wordlab.research.models.dtypes import Dtype, upcast
from wordlab.research.models.masks import AttentionMask
from wordlab.research.models.multi_head import (
    AttentionFunction,
    Bias,
    KeysValues,
    MultiHeadAttention,
    dense,
)
from wordlab.research.models.positions import PositionIds, Positions, Sequences

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": nn.relu,
    "gelu": lambda x: x / 2 * (1 + jax.lax.erf(x / 2**0.5)),
    "gelu_new": nn.gelu,
    "gelu_pytorch_tanh": nn.gelu,
}
"""By their names in a BERT's settings. The last two approximate the second with tanh."""


class BlockSettings(nn.Module):
    """The fields that a block shares with a stack of blocks."""

    width: int
    heads: int
    _: KW_ONLY
    feed_forward: int | None = None
    """The hidden units of the feed-forward network; by default four times the width."""
    positions: Positions = "sinusoidal"
    attention_fn: AttentionFunction | None = None
    pre_norm: bool = True
    """LayerNorm before each sublayer, or after it as in the paper."""
    activation: str | Callable[[Array], Array] = "relu"
    epsilon: float = 1e-6
    """Of LayerNorm."""
    attention_dropout: bool = False
    """Whether dropout also falls on the weights of self-attention."""
    dtype: Dtype = None

    @nn.nowrap
    def block_settings(self) -> dict[str, Any]:
        names = {field.name for field in dataclasses.fields(BlockSettings)} - {"parent", "name"}
        return {name: getattr(self, name) for name in sorted(names)}


class Residual(nn.Module):
    """x + Dropout(f(LayerNorm(x))), or the paper's LayerNorm(x + Dropout(f(x))), in float32."""

    pre_norm: bool
    epsilon: float

    def setup(self) -> None:
        self.norm, self.drop = nn.LayerNorm(self.epsilon), Dropout(name="Dropout_0")

    def __call__(self, x: Sequences, f: Callable[[Array], Array], dropout: Rate) -> Sequences:
        return self.add(x, f(self.branch(x)), dropout)

    def branch(self, x: Sequences) -> Sequences:
        """The input of f."""
        return self.norm(x) if self.pre_norm else x

    def add(self, x: Sequences, update: Sequences, dropout: Rate) -> Sequences:
        x = x + self.drop(upcast(update), dropout)
        return x if self.pre_norm else self.norm(x)


class _Block(BlockSettings):
    def setup(self) -> None:
        self.self_attention = self._attention(self.positions, name="own")
        self.widen = dense(self.feed_forward or 4 * self.width, dtype=self.dtype)
        self.narrow = dense(self.width, dtype=self.dtype)
        self.self_residual = Residual(self.pre_norm, self.epsilon, name="around_own")
        self.mlp_residual = Residual(self.pre_norm, self.epsilon, name="around_feed")

    def _attention(self, positions: Positions, name: str) -> MultiHeadAttention:
        return MultiHeadAttention(
            self.width,
            self.heads,
            positions=positions,
            attention_fn=self.attention_fn,
            dtype=self.dtype,
            name=name,
        )

    def mlp(self, x: Sequences) -> Sequences:
        given = self.activation
        return self.narrow((ACTIVATIONS[given] if isinstance(given, str) else given)(self.widen(x)))


class EncoderBlock(_Block):
    """Self-attention, then a feed-forward network."""

    def __call__(
        self,
        x: Sequences,
        mask: AttentionMask | None = None,
        dropout: Rate = None,
        bias: Bias | None = None,
        position_ids: PositionIds | None = None,
    ) -> Sequences:
        def self_attention(x: Sequences) -> Sequences:
            rate = dropout if self.attention_dropout else None
            return self.self_attention(x, x, mask, rate, bias=bias, position_ids=position_ids)

        x = self.self_residual(x, self_attention, dropout)
        return self.mlp_residual(x, self.mlp, dropout)


class DecoderBlock(_Block):
    """Causal self-attention, attention to the source, then a feed-forward network."""

    def setup(self) -> None:
        super().setup()
        self.cross_attention = self._attention(None, name="source")
        self.cross_residual = Residual(self.pre_norm, self.epsilon, name="around_source")

    def __call__(
        self,
        x: Sequences,
        source: KeysValues,
        source_mask: AttentionMask,
        dropout: Rate = None,
        cache: KeysValues | None = None,
        time: Int[Array, ""] | int = 0,
    ) -> tuple[Sequences, KeysValues]:
        """`source` is from `cross_attention.keys_values`. With a cache, `x` begins at `time`."""
        rate = dropout if self.attention_dropout else None
        update, cache = self.self_attention.causal(self.self_residual.branch(x), rate, cache, time)
        x = self.self_residual.add(x, update, dropout)
        update = self.cross_attention.attend(self.cross_residual.branch(x), source, source_mask)
        x = self.cross_residual.add(x, update, dropout)
        return self.mlp_residual(x, self.mlp, dropout), cache
