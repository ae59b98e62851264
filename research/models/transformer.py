"""The Transformer (Vaswani 2017): its encoder alone, its decoder, and the two as a translator."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Int

from wordlab.research.models.blocks import BlockSettings, DecoderBlock, EncoderBlock
from wordlab.research.models.dropout import Dropout, Rate
from wordlab.research.models.dtypes import cast
from wordlab.research.models.masks import (
    AttentionMask,
    PaddingMask,
    padding_mask,
    self_attention_mask,
)
from wordlab.research.models.multi_head import AttentionFunction, Bias, KeysValues
from wordlab.research.models.positions import (
    PositionIds,
    Positions,
    Sequences,
    ids_of,
    position_scheme,
)
from wordlab.research.models.translator import Logits, Tokens, Translator


class TransformerEncoder(BlockSettings):
    """A stack of blocks of self-attention and a feed-forward network (Vaswani 2017).

    Attributes:
        width: Of the inputs, and of every block's output.
        heads: How many heads of attention share the width.
        layers: How many blocks are stacked.
        feed_forward: The hidden units of a feed-forward network; by default four times the width.
        positions: "sinusoidal", "rotary", a `PositionScheme`, or None.
        attention_fn: As in `MultiHeadAttention`.
        pre_norm: Whether LayerNorm comes before each sublayer, or after it as in the paper.
        activation: "relu", "gelu", "silu", or a function.
        epsilon: The norms' epsilon.
        attention_dropout: Whether dropout also falls on the weights of attention.
        rms_norm: Whether RMSNorm (Zhang and Sennrich 2019) takes the place of LayerNorm.
        gated: Whether the activation gates a second layer, as in SwiGLU (Shazeer 2020).
        kv_heads: As in `MultiHeadAttention`.
        head_size: As in `MultiHeadAttention`.
        attention_bias: Whether the dense layers of attention have biases.
        mlp_bias: Whether those of the feed-forward networks have.
        norm_bias: Whether LayerNorm has.
        causal: Whether a token sees only itself and the tokens before it.
        dtype: The type of the computation; by default that of the inputs and the weights.
    """

    layers: int = 1
    _: KW_ONLY
    causal: bool = False

    def setup(self) -> None:
        settings = self.block_settings()
        self.blocks = [EncoderBlock(**settings, name=f"layers_{i}") for i in range(self.layers)]
        self.norm = self.make_norm()

    def __call__(
        self,
        inputs: Sequences,
        mask: PaddingMask | AttentionMask | None = None,
        dropout: Rate = None,
        *,
        segment_ids: Int[Array, "*batch time"] | None = None,
        position_ids: PositionIds | None = None,
        bias: Bias | None = None,
    ) -> Sequences:
        """The last block's output at every position.

        Args:
            inputs: A vector for each token, such as those of `nn.Embed`.
            mask: True at the tokens and false at the padding, or a whole mask of attention.
            dropout: The rate of dropout; None is off.
            segment_ids: Where a row holds several texts, a token sees those with the same id.
            position_ids: By default they count from 0. They can start again for each segment.
            bias: Is added to the scores of attention in every block.
        """
        if inputs.ndim < 2 or inputs.shape[-1] != self.width:
            raise ValueError(
                f"The inputs have the shape {inputs.shape}, but the encoder takes vectors:"
                f" [*batch, time, {self.width}]. Embed token ids first, with nn.Embed."
            )
        position_ids = ids_of(inputs, position_ids)
        x = position_scheme(self.positions)(inputs, position_ids)
        return self.run_blocks(x, mask, dropout, segment_ids, position_ids, bias)

    def run_blocks(
        self,
        x: Sequences,
        mask: PaddingMask | AttentionMask | None = None,
        dropout: Rate = None,
        segment_ids: Int[Array, "*batch time"] | None = None,
        position_ids: PositionIds | None = None,
        bias: Bias | None = None,
    ) -> Sequences:
        """A call, for inputs that the position scheme has already changed."""
        mask = self_attention_mask(x, self.heads, mask, segment_ids, self.causal)
        for block in self.blocks:
            x = block(x, mask, dropout, bias, position_ids)
        return cast(self.norm(x) if self.pre_norm else x, self.dtype)


class TransformerMemory(NamedTuple):
    """The source, as each block of the decoder reads it."""

    layers: list[KeysValues]
    mask: AttentionMask


class TransformerDecoder(BlockSettings):
    """A stack of blocks over inputs that the position scheme has already changed."""

    layers: int = 1

    def setup(self) -> None:
        settings = self.block_settings()
        self.blocks = [DecoderBlock(**settings, name=f"layers_{i}") for i in range(self.layers)]
        self.norm = self.make_norm()

    def __call__(
        self, x: Sequences, states: Sequences, mask: PaddingMask | None, dropout: Rate = None
    ) -> Sequences:
        """`states` and `mask` are the source's."""
        return self.run_blocks(x, self.memory(states, mask), dropout)[0]

    def memory(self, states: Sequences, mask: PaddingMask | None) -> TransformerMemory:
        layers = [block.cross_attention.keys_values(states) for block in self.blocks]
        return TransformerMemory(layers, padding_mask(mask, states)[..., None, None, :])

    def empty_caches(self, batch: tuple[int, ...], steps: int) -> list[KeysValues]:
        blank = jnp.zeros((*batch, self.heads, steps, self.width // self.heads), self.dtype)
        return [KeysValues(blank, blank)] * self.layers

    def run_blocks(
        self,
        x: Sequences,
        memory: TransformerMemory,
        dropout: Rate = None,
        caches: list[KeysValues] | None = None,
        time: Int[Array, ""] | int = 0,
    ) -> tuple[Sequences, list[KeysValues]]:
        """With caches, `x` begins at `time`."""
        filled = []
        for index, block in enumerate(self.blocks):
            cache = caches[index] if caches else None
            x, cache = block(x, memory.layers[index], memory.mask, dropout, cache, time)
            filled.append(cache)
        return cast(self.norm(x) if self.pre_norm else x, self.dtype), filled


class Transformer(Translator):
    """An encoder and a decoder, which share one table of embeddings (Vaswani 2017).

    Attributes:
        vocabulary: How many tokens there are, in both languages together. Token 0 is padding.
        width: Of the embeddings, and of every block's output.
        heads: How many heads of attention share the width.
        layers: How many blocks the encoder has, and the decoder.
        feed_forward: The hidden units of a feed-forward network; by default four times the width.
        positions: "sinusoidal", "rotary", a `PositionScheme`, or None.
        attention_fn: As in `MultiHeadAttention`.
        pre_norm: Whether LayerNorm comes before each sublayer, or after it as in the paper.
        outputs: Only the first so many tokens can be written; by default all.
        dtype: The type of the computation; by default that of the inputs and the weights.
    """

    heads: int
    layers: int = 1
    _: KW_ONLY
    feed_forward: int | None = None
    positions: Positions = "sinusoidal"
    attention_fn: AttentionFunction | None = None
    pre_norm: bool = True

    def setup(self) -> None:
        super().setup()
        names = "width", "heads", "layers", "feed_forward", "positions", "attention_fn", "pre_norm"
        settings = {name: getattr(self, name) for name in names}
        self.encoder = TransformerEncoder(**settings, dtype=self.dtype)
        self.decoder = TransformerDecoder(**settings, dtype=self.dtype)
        self.drop = Dropout()

    def _inputs(self, tokens: Tokens, dropout: Rate, time: Int[Array, ""] | int = 0) -> Sequences:
        ids = time + jnp.arange(tokens.shape[-1])
        return self.drop(position_scheme(self.positions)(self.embed(tokens), ids), dropout)

    def _encode(self, source: Tokens, dropout: Rate) -> Sequences:
        return self.encoder.run_blocks(self._inputs(source, dropout), source != 0, dropout)

    def features(self, source: Tokens, previous: Tokens, dropout: Rate = None) -> Sequences:
        states = self._encode(source, dropout)
        return self.decoder(self._inputs(previous, dropout), states, source != 0, dropout)

    def start_decoding(
        self, source: Tokens, steps: int
    ) -> tuple[TransformerMemory, list[KeysValues]]:
        memory = self.decoder.memory(self._encode(source, None), source != 0)
        return memory, self.decoder.empty_caches(source.shape[:-1], steps)

    def decode_step(
        self,
        memory: TransformerMemory,
        state: list,
        previous: Int[Array, "*batch"],
        time: Int[Array, ""],
    ) -> tuple[Logits, list[KeysValues]]:
        x = self._inputs(previous[..., None], None, time)
        x, state = self.decoder.run_blocks(x, memory, None, state, time)
        return self.logits(x[..., 0, :]), state
