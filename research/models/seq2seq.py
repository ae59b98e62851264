"""A recurrent encoder and decoder, with Luong's attention and input feeding (2015)."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from wordlab.research.models.attention import Attention, Real, States
from wordlab.research.models.dropout import Dropout, Rate
from wordlab.research.models.recurrent import CELLS, Carry, Recurrent
from wordlab.research.models.translator import Translator


class Memory(NamedTuple):
    keys: States
    states: States
    real: Real


class State(NamedTuple):
    carries: tuple[Carry, ...]
    attentional: Float[Array, "batch width"]
    """h̃ = tanh(W [context; h]) of the step before, which input feeding reads."""


class Seq2Seq(Translator):
    """The encoder is bidirectional, with half the width each way. Its two last states start the
    decoder, and without attention they are all that the decoder knows of the source."""

    attention: Attention | None = None
    cell: str = "lstm"
    layers: int = 1
    input_feeding: bool = True

    def setup(self) -> None:
        super().setup()
        self.encoder = Recurrent(self.cell, self.width // 2, self.layers)
        self.cells = [CELLS[self.cell](self.width) for _ in range(self.layers)]
        self.bridges = [nn.Dense(self.width) for _ in range(self.layers)]
        self.combine = nn.Dense(self.width, use_bias=False)
        self.norm = nn.LayerNorm()  # a tied table is too short for features within ±1
        self.drop = Dropout()

    def _encode(self, source: Int[Array, "batch source"], dropout: Rate) -> tuple[Memory, State]:
        real, half = source != 0, self.width // 2
        states = self.encoder(self.drop(self.embed(source), dropout), real, dropout)
        summary = jnp.concatenate([states[:, -1, :half], states[:, 0, half:]], axis=-1)
        carries = tuple(
            (jnp.tanh(bridge(summary)),) * len(cell.start(1))
            for cell, bridge in zip(self.cells, self.bridges, strict=True)
        )
        keys = self.attention.keys(states) if self.attention else states
        return Memory(keys, states, real), State(carries, jnp.zeros_like(summary))

    def _step(
        self,
        memory: Memory,
        state: State,
        word: Float[Array, "batch width"],
        time: Int[Array, ""],
        masks: Float[Array, "layers batch width"],
    ) -> tuple[State, Float[Array, "batch source"] | None]:
        """`masks` drop out each layer's output."""
        h = jnp.concatenate([word, state.attentional], axis=-1) if self.input_feeding else word
        carries, weights = [], None
        for cell, carry, mask in zip(self.cells, state.carries, masks, strict=True):
            carries.append(cell.step(carry, cell.project(h)))
            h = carries[-1][0] * mask
        if self.attention:
            context, weights = self.attention(carries[-1][0], *memory, time)
            h = jnp.concatenate([context, h], axis=-1)
        return State(tuple(carries), jnp.tanh(self.combine(h))), weights

    def __call__(
        self,
        source: Int[Array, "batch source"],
        previous: Int[Array, "batch target"],
        dropout: Rate = None,
    ) -> Float[Array, "batch target width"]:
        memory, state = self._encode(source, dropout)
        words = self.drop(self.embed(previous), dropout).swapaxes(0, 1)
        masks = self.drop(jnp.ones((len(source), self.layers, self.width)), dropout).swapaxes(0, 1)

        def step(self: Seq2Seq, state: State, now: tuple[Array, Array]) -> tuple[State, tuple]:
            state, weights = self._step(memory, state, *now, masks)
            return state, (state.attentional, weights)

        scan = nn.scan(step, variable_broadcast="params", split_rngs={"params": False})
        _, (features, weights) = scan(self, state, (words, jnp.arange(len(words))))
        if weights is not None:
            self.sow("attention", "source", weights.swapaxes(0, 1)[:, None])
        return self.drop(self.norm(features).swapaxes(0, 1), dropout)

    def begin(self, source: Int[Array, "batch source"], steps: int) -> tuple[Memory, State]:
        return self._encode(source, None)

    def advance(
        self, memory: Memory, state: State, previous: Int[Array, "batch"], time: Int[Array, ""]
    ) -> tuple[Float[Array, "batch width"], State]:
        masks = jnp.ones((self.layers, 1, 1))
        state, _ = self._step(memory, state, self.embed(previous), time, masks)
        return self.norm(state.attentional), state
