"""A decoder-only Transformer (Radford 2018), with a cache of keys and values."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax.linen.dtypes import promote_dtype
from jaxtyping import Array, Bool, Float, Int

from wordlab.research.models.blocks import BlockOptions, CausalBlock
from wordlab.research.models.dropout import Dropout, Rate
from wordlab.research.models.dtypes import cast, upcast
from wordlab.research.models.linear import step_dot, table_dot
from wordlab.research.models.masks import AttentionMask, PaddingMask, padding_mask, require_shape
from wordlab.research.models.multi_head import KeysValues
from wordlab.research.models.positions import (
    LearnedPositions,
    PositionIds,
    Positions,
    Sequences,
    counted_ids,
    ids_of,
    position_scheme,
)
from wordlab.research.models.translator import Tokens


@jax.tree_util.register_static
class Room(int):
    """How many steps a cache was made for. It is known under `jit` too."""


class Cache(NamedTuple):
    """What a decoder has read. Every array begins with the batch, so a search can reorder it."""

    layers: list[KeysValues]
    mask: Bool[Array, "*batch places"]
    """False at the prompts' padding."""
    position_ids: Int[Array, "*batch places"]
    filled: Int[Array, "*batch"]
    """The place of the next token, which is the same in all rows."""
    room: Room


class CausalLM(BlockOptions):
    """Predicts each token from those before it, as GPT-2 (Radford 2019) and Llama (Touvron 2023).

    Attributes:
        vocabulary: How many tokens there are.
        width: Of the embeddings, and of every block's output.
        heads: How many heads of attention there are.
        layers: How many blocks are stacked.
        positions: "rotary", "sinusoidal", a `PositionScheme`, or None.
        tied: Whether the table of embeddings also scores the next token (Press and Wolf 2017).
        feed_forward: The hidden units of a feed-forward network; by default four times the width.
        activation: "relu", "gelu", "gelu_new" as in GPT-2, "silu" as in Llama, or a function.
        gated: Whether the activation gates a second layer, as in Llama.
        rms_norm: Whether RMSNorm takes the place of LayerNorm, as in Llama.
        pre_norm: Whether the norm comes before each sublayer, or after it as in the first GPT.
        epsilon: The norms' epsilon.
        kv_heads: How many heads of keys and values the queries share; by default `heads`.
        head_size: The features of a head; by default the heads share the width.
        attention_bias: Whether the dense layers of attention have biases.
        mlp_bias: Whether those of the feed-forward networks have.
        norm_bias: Whether LayerNorm has.
        attention_dropout: Whether dropout also falls on the weights of attention.
        attention_fn: As in `MultiHeadAttention`.
        dtype: The type of the computation; by default that of the weights.
    """

    vocabulary: int
    width: int
    heads: int
    layers: int = 1
    _: KW_ONLY
    positions: Positions = "rotary"
    tied: bool = True

    def setup(self) -> None:
        self.embed, self.drop = nn.Embed(self.vocabulary, self.width, name="tokens"), Dropout()
        settings = self.block_settings()
        settings["dot_general"] = step_dot
        self.blocks = [CausalBlock(**settings, name=f"layers_{i}") for i in range(self.layers)]
        self.norm = self.make_norm()
        if not self.tied:
            self.head = nn.Dense(self.vocabulary, False, self.dtype, dot_general=step_dot)

    def __call__(
        self,
        tokens: Tokens,
        mask: PaddingMask | None = None,
        dropout: Rate | Tokens = None,
        *,
        position_ids: PositionIds | None = None,
        segment_ids: Tokens | None = None,
    ) -> Float[Array, "*batch time vocabulary"]:
        """The logits of the token that follows each.

        Args:
            tokens: The ids.
            mask: True at the tokens and false at the padding, which may be on either side.
            dropout: The rate of dropout; None is off. Ids in its place are `segment_ids`, so that
                `module(*checkpoint.tokenize(texts))` works.
            position_ids: By default they count a text's tokens from 0.
            segment_ids: Where a row holds several texts, a token sees those with the same id.
        """
        return self.logits(
            self.features(tokens, mask, dropout, position_ids=position_ids, segment_ids=segment_ids)
        )

    def features(
        self,
        tokens: Tokens,
        mask: PaddingMask | None = None,
        dropout: Rate | Tokens = None,
        *,
        position_ids: PositionIds | None = None,
        segment_ids: Tokens | None = None,
    ) -> Sequences:
        """A call without the output layer, which is `logits`."""
        if segment_ids is None and getattr(dropout, "shape", None) == tokens.shape:
            segment_ids, dropout = jnp.asarray(dropout), None
        x = self.embed(tokens)
        if position_ids is None and segment_ids is None:
            self._require_positions(tokens, mask)
        real = padding_mask(mask, x)
        visible = None if mask is None else real[..., None, None, :]
        if segment_ids is not None:
            segment_ids = require_shape(segment_ids, tokens.shape, "segment_ids")
            same = nn.make_attention_mask(segment_ids, segment_ids, jnp.equal, dtype=bool)
            visible = nn.combine_masks(visible, same, dtype=bool)
        if position_ids is None and visible is not None:
            position_ids = counted_ids(real, segment_ids)
        ids = ids_of(x, position_ids)
        x = self.drop(position_scheme(self.positions)(x, ids), dropout)
        return self.run_blocks(x, visible, ids, dropout)[0]

    def logits(self, features: Float[Array, "*batch width"]) -> Float[Array, "*batch vocabulary"]:
        if not self.tied:
            return upcast(self.head(features))
        return upcast(table_dot(*promote_dtype(features, self.embed.embedding, dtype=self.dtype)))

    def run_blocks(
        self,
        x: Sequences,
        mask: AttentionMask | None,
        position_ids: PositionIds,
        dropout: Rate = None,
        caches: list[KeysValues] | None = None,
        time: Int[Array, ""] | int = 0,
    ) -> tuple[Sequences, list[KeysValues]]:
        """The features, and each block's keys and values. With caches, `x` begins at `time`."""
        filled = []
        for index, block in enumerate(self.blocks):
            cache = caches[index] if caches else None
            x, cache = block(x, mask, position_ids, dropout, cache, time)
            filled.append(cache)
        return cast(self.norm(x) if self.pre_norm else x, self.dtype), filled

    def start_decoding(
        self, tokens: Tokens, mask: PaddingMask | None = None, *, steps: int
    ) -> tuple[Cache, Int[Array, "*batch"]]:
        """A cache of the prompts without their last tokens, and those, to begin `decode_step` with.

        Args:
            tokens: The prompts, of one token or more.
            mask: True at the tokens and false at the padding, which may be on either side.
            steps: How many steps the cache has room for.
        """
        x = self.embed(tokens)
        self._require_positions(tokens, mask, steps - 1)
        mask = padding_mask(mask, x)
        ids = counted_ids(mask)
        is_last = mask & (ids == ids[..., -1:])
        mask &= ~is_last
        x = position_scheme(self.positions)(x, ids)
        _, layers = self.run_blocks(x, mask[..., None, None, :], ids)
        room = [(0, 0)] * (mask.ndim - 1) + [(0, steps)]
        cache = Cache(
            jax.tree.map(lambda heads: jnp.pad(heads, [(0, 0), *room, (0, 0)]), layers),
            jnp.pad(mask, room, constant_values=True),
            jnp.concatenate([ids, ids[..., -1:] + jnp.arange(steps)], axis=-1),
            jnp.full(tokens.shape[:-1], tokens.shape[-1]),
            Room(steps),
        )
        return cache, jnp.sum(tokens, axis=-1, where=is_last)

    def decode_step(
        self, cache: Cache, previous: Int[Array, "*batch"], time: Int[Array, ""] | None = None
    ) -> tuple[Float[Array, "*batch vocabulary"], Cache]:
        """The next token's log-probabilities, and the cache with `previous` in it. This is a step
        for `sample` and `beam_search`, whose `time` it does not need. A full cache gives NaN."""
        place = cache.filled.ravel()[0]
        ids = jax.lax.dynamic_slice_in_dim(cache.position_ids, place, 1, axis=-1)
        x = position_scheme(self.positions)(self.embed(previous[..., None]), ids)
        mask = cache.mask[..., None, None, :]
        x, layers = self.run_blocks(x, mask, cache.position_ids, None, cache.layers, place)
        x = jnp.where(place < mask.shape[-1], x, jnp.nan)
        cache = cache._replace(layers=layers, filled=cache.filled + 1)
        return nn.log_softmax(self.logits(x)[..., 0, :]), cache

    def _require_positions(self, tokens: Tokens, mask: PaddingMask | None, more: int = 0) -> None:
        """Under `jit`, the lengths of padded rows are not known, but each has a token."""
        if isinstance(self.positions, LearnedPositions):
            length = more + (tokens.shape[-1] if mask is None else (mask != 0).sum(axis=-1).max())
            length = more + 1 if isinstance(length, jax.core.Tracer) else length
            if length > self.positions.max_length:
                raise ValueError(f"{length} tokens exceed max_length, {self.positions.max_length}.")
