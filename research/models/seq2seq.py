"""A recurrent encoder and decoder, with Luong's attention and input feeding (2015)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int, PyTree

from wordlab.research.models.attention import Attention, States
from wordlab.research.models.cells import CellType, initial_carry, make_cell
from wordlab.research.models.dropout import Dropout, Rate
from wordlab.research.models.dtypes import cast, upcast
from wordlab.research.models.masks import PaddingMask
from wordlab.research.models.recurrent import Recurrent
from wordlab.research.models.translator import Logits, Tokens, Translator


class Seq2SeqMemory(NamedTuple):
    """The source, as attention reads it."""

    states: States
    mask: PaddingMask
    keys: States | None


class DecoderState(NamedTuple):
    carries: tuple[PyTree, ...]
    attentional: Float[Array, "*batch width"]
    """h̃ = tanh(W [context; h]) of the step before, which input feeding reads."""


class Seq2Seq(Translator):
    """A recurrent encoder and decoder (Sutskever 2014), with the attention of Luong (2015).

    The encoder is bidirectional. Its two last outputs start the decoder, and without attention they
    are all that the decoder knows of the source.

    Attributes:
        vocabulary: How many tokens there are, in both languages together. Token 0 is padding.
        width: Of the embeddings and the decoder. The encoder has half of it in each direction.
        attention: How the decoder looks at the source, if at all.
        cell: "lstm", "gru", or the class of any `nn.RNNCellBase`.
        layers: How many layers the encoder has, and the decoder.
        input_feeding: Whether each step of the decoder also reads the output of the step before.
        outputs: Only the first so many tokens can be written; by default all.
        dtype: The type of the computation; by default that of the inputs and the weights.
    """

    attention: Attention | None = None
    cell: CellType = "lstm"
    layers: int = 1
    input_feeding: bool = True

    def setup(self) -> None:
        if self.width % 2:
            raise ValueError(f"The two directions share the width, so {self.width} must be even.")
        super().setup()
        self.encoder = Recurrent(self.cell, self.width // 2, self.layers, dtype=self.dtype)
        self.cells = [
            make_cell(self.cell, self.width, self.dtype, f"cells_{i}") for i in range(self.layers)
        ]
        self.bridges = [nn.Dense(self.width, dtype=self.dtype) for _ in range(self.layers)]
        self.combine = nn.Dense(self.width, use_bias=False, dtype=self.dtype)
        self.norm = nn.LayerNorm()  # a tied table is too short for features within ±1
        self.drop = Dropout()

    def _encode(self, source: Tokens, dropout: Rate) -> tuple[Seq2SeqMemory, DecoderState]:
        mask, half = source != 0, self.width // 2
        states = self.encoder(self.drop(self.embed(source), dropout), mask, dropout)
        summary = jnp.concatenate([states[..., -1, :half], states[..., 0, half:]], axis=-1)
        carries = tuple(
            _filled(initial_carry(cell, summary.shape), jnp.tanh(upcast(bridge(summary))))
            for cell, bridge in zip(self.cells, self.bridges, strict=True)
        )
        keys = self.attention.keys(states) if self.attention else None
        return Seq2SeqMemory(states, mask, keys), DecoderState(
            carries, jnp.zeros_like(upcast(summary))
        )

    def _step(
        self,
        memory: Seq2SeqMemory,
        state: DecoderState,
        word: Float[Array, "*batch width"],
        time: Int[Array, ""],
        kept: Float[Array, "layers *#batch #width"],
    ) -> tuple[DecoderState, Float[Array, "*batch source"] | None]:
        """`kept` is the dropout of each layer's output, the same at every step."""
        h = jnp.concatenate([word, state.attentional], axis=-1) if self.input_feeding else word
        carries, weights = [], None
        for cell, before, scale in zip(self.cells, state.carries, kept, strict=True):
            carry, output = cell(before, h)
            carries.append(carry)
            h = output * scale
        if self.attention:
            context, weights = self.attention(output, memory.states, memory.mask, time, memory.keys)
            h = jnp.concatenate([context, h], axis=-1)
        return DecoderState(tuple(carries), jnp.tanh(upcast(self.combine(h)))), weights

    def features(
        self, source: Tokens, previous: Tokens, dropout: Rate = None
    ) -> Float[Array, "*batch target width"]:
        memory, state = self._encode(source, dropout)
        words = jnp.moveaxis(self.drop(self.embed(previous), dropout), -2, 0)
        ones = jnp.ones((*source.shape[:-1], self.layers, self.width))
        kept = jnp.moveaxis(self.drop(ones, dropout), -2, 0)

        def step(
            self: Seq2Seq, state: DecoderState, now: tuple[Array, Array]
        ) -> tuple[DecoderState, tuple]:
            state, weights = self._step(memory, state, *now, kept)
            return state, (state.attentional, weights)

        scan = nn.scan(step, variable_broadcast="params", split_rngs={"params": False})
        _, (features, weights) = scan(self, state, (words, jnp.arange(len(words))))
        if weights is not None:
            one_head = jnp.moveaxis(weights, 0, -2)[..., None, :, :]
            self.sow("intermediates", "source_attention_weights", one_head)
        return cast(self.drop(jnp.moveaxis(self.norm(features), 0, -2), dropout), self.dtype)

    def start_decoding(self, source: Tokens, steps: int) -> tuple[Seq2SeqMemory, DecoderState]:
        return self._encode(source, None)

    def decode_step(
        self,
        memory: Seq2SeqMemory,
        state: DecoderState,
        previous: Int[Array, "*batch"],
        time: Int[Array, ""],
    ) -> tuple[Logits, DecoderState]:
        state, _ = self._step(memory, state, self.embed(previous), time, jnp.ones(self.layers))
        return self.logits(self.norm(state.attentional)), state


def _filled(carry: PyTree, start: Float[Array, "*batch width"]) -> PyTree:
    """The carry, with `start` for each of its arrays that has the same shape."""
    return jax.tree.map(lambda leaf: start if leaf.shape == start.shape else leaf, carry)
