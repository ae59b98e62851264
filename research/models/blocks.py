"""The blocks of a Transformer, with a norm before or after each sublayer.

The `name` of a submodule is what checkpoints store it under, and it seeds its dropout.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import KW_ONLY
from functools import partial
from typing import Any

import jax
from flax import linen as nn
from jaxtyping import Array, Int

from wordlab.research.models.dropout import Dropout, Rate
from wordlab.research.models.dtypes import Dtype, upcast
from wordlab.research.models.linear import flat_dot
from wordlab.research.models.masks import AttentionMask
from wordlab.research.models.multi_head import (
    AttentionFunction,
    Bias,
    KeysValues,
    MultiHeadAttention,
    dense,
)
from wordlab.research.models.positions import PositionIds, Positions, Sequences
from wordlab.research.remat import recomputable

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": nn.relu,
    "gelu": lambda x: x / 2 * (1 + jax.lax.erf(x / 2**0.5)),
    "gelu_new": nn.gelu,
    "gelu_pytorch_tanh": nn.gelu,
    "silu": nn.silu,
}
"""By their names in a checkpoint's settings. `nn.gelu` approximates "gelu" with tanh."""


class BlockOptions(nn.Module):
    """The keywords that a block shares with a stack of blocks. `TransformerEncoder` lists them."""

    _: KW_ONLY
    feed_forward: int | None = None
    positions: Positions = "sinusoidal"
    attention_fn: AttentionFunction | None = None
    pre_norm: bool = True
    activation: str | Callable[[Array], Array] = "relu"
    epsilon: float = 1e-6
    attention_dropout: bool = False
    rms_norm: bool = False
    gated: bool = False
    kv_heads: int | None = None
    head_size: int | None = None
    attention_bias: bool = True
    mlp_bias: bool = True
    norm_bias: bool = True
    dtype: Dtype = None

    @nn.nowrap
    def block_settings(self) -> dict[str, Any]:
        names = {field.name for field in dataclasses.fields(BlockSettings)} - {"parent", "name"}
        return {name: getattr(self, name) for name in sorted(names)}

    @nn.nowrap
    def make_norm(self) -> nn.Module:
        if self.rms_norm:
            return nn.RMSNorm(self.epsilon)
        return nn.LayerNorm(self.epsilon, use_bias=self.norm_bias)


class BlockSettings(BlockOptions):
    width: int
    heads: int


class Residual(nn.Module):
    """x + Dropout(f(Norm(x))), or the paper's Norm(x + Dropout(f(x))), in float32."""

    pre_norm: bool
    make_norm: Callable[[], Callable[[Array], Array]]

    def setup(self) -> None:
        self.norm, self.drop = self.make_norm(), Dropout(name="Dropout_0")

    def __call__(self, x: Sequences, f: Callable[[Array], Array], dropout: Rate) -> Sequences:
        return self.add(x, f(self.branch(x)), dropout)

    def branch(self, x: Sequences) -> Sequences:
        """The input of f."""
        return self.norm(x) if self.pre_norm else x

    def add(self, x: Sequences, update: Sequences, dropout: Rate) -> Sequences:
        x = x + self.drop(upcast(update), dropout)
        return x if self.pre_norm else self.norm(x)


class _Block(BlockSettings):
    _: KW_ONLY
    attention_norm: bool = True
    """False leaves out the norm of self-attention, where the inputs have just passed one."""
    dot_general: Callable[..., Array] = flat_dot

    def setup(self) -> None:
        self.self_attention = self._attention(self.positions, name="own")
        layer = partial(
            dense, use_bias=self.mlp_bias, dot_general=self.dot_general, dtype=self.dtype
        )
        hidden = self.feed_forward or 4 * self.width
        self.widen, self.narrow = layer(hidden), layer(self.width)
        if self.gated:
            self.gate = layer(hidden)
        first_norm = self.make_norm if self.attention_norm else lambda: upcast
        self.self_residual = Residual(self.pre_norm, first_norm, name="around_own")
        self.mlp_residual = Residual(self.pre_norm, self.make_norm, name="around_feed")

    def _attention(self, positions: Positions, name: str) -> MultiHeadAttention:
        return MultiHeadAttention(
            self.width,
            self.heads,
            positions=positions,
            attention_fn=self.attention_fn,
            kv_heads=self.kv_heads,
            head_size=self.head_size,
            use_bias=self.attention_bias,
            dot_general=self.dot_general,
            dtype=self.dtype,
            name=name,
        )

    def mlp(self, x: Sequences) -> Sequences:
        """W₂ f(W₁x), or with a gate W₂ (f(Vx) ⊙ W₁x) (Shazeer 2020)."""
        f = ACTIVATIONS[self.activation] if isinstance(self.activation, str) else self.activation
        return self.narrow(f(self.gate(x)) * self.widen(x) if self.gated else f(self.widen(x)))


class EncoderBlock(_Block):
    """Self-attention, then a feed-forward network."""

    @recomputable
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


class CausalBlock(_Block):
    """Self-attention to the past, then a feed-forward network."""

    @recomputable
    def __call__(
        self,
        x: Sequences,
        mask: AttentionMask | None,
        position_ids: PositionIds,
        dropout: Rate = None,
        cache: KeysValues | None = None,
        time: Int[Array, ""] | int = 0,
    ) -> tuple[Sequences, KeysValues]:
        """The arguments are those of `MultiHeadAttention.causal`."""
        inputs, rate = self.self_residual.branch(x), dropout if self.attention_dropout else None
        update, cache = self.self_attention.causal(inputs, rate, cache, time, mask, position_ids)
        x = self.self_residual.add(x, update, dropout)
        return self.mlp_residual(x, self.mlp, dropout), cache


class DecoderBlock(_Block):
    """Causal self-attention, attention to the source, then a feed-forward network."""

    def setup(self) -> None:
        super().setup()
        self.cross_attention = self._attention(None, name="source")
        self.cross_residual = Residual(self.pre_norm, self.make_norm, name="around_source")

    @recomputable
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
