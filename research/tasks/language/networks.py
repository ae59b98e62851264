"""Language models: AWD-LSTM (Merity 2018), and a causal Transformer."""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from types import MappingProxyType
from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int, PyTree

from wordlab.research.models.cells import Hidden, LSTMCell, unroll
from wordlab.research.models.decoders.causal_lm import CausalLM
from wordlab.research.models.dropout import Dropout
from wordlab.research.models.dtypes import Dtype, matmul
from wordlab.research.models.masks import PaddingMask
from wordlab.research.models.positions import Positions, Sequences, position_scheme

Rates = Mapping[str, Any]
"""`dropout`, `embedding_dropout` and `weight_dropout`. One that is absent is off."""
NO_DROPOUT: Rates = MappingProxyType({})
Tokens = Int[Array, "*batch time"]
Carry = tuple[Hidden, Hidden]
"""A layer's h and c. Checkpoints hold them in this order, which is the reverse of a cell's."""

_BETWEEN_LAYERS = 0.75
"""The share of `dropout` that falls between layers, as in the paper."""


class LanguageModel(nn.Module):
    """One table embeds the words and scores the next (Press and Wolf 2017)."""

    vocabulary: int
    width: int
    _: KW_ONLY
    dtype: Dtype = None

    def setup(self) -> None:
        start = nn.initializers.normal(0.06)
        self.embedding = self.param("embedding", start, (self.vocabulary, self.width))
        self.bias = self.param("bias", nn.initializers.zeros, (self.vocabulary,))
        self.drop_words, self.drop_locked = Dropout(batched=False), Dropout(shared_axes=(-2,))

    def embed(self, tokens: Tokens, rates: Rates) -> Sequences:
        """A dropped word is gone wherever it occurs in the batch."""
        kept = self.drop_words(jnp.ones(self.vocabulary), rates.get("embedding_dropout"))
        return self.embedding[tokens] * kept[tokens][..., None]

    def logits(self, features: Float[Array, "*batch width"]) -> Float[Array, "*batch words"]:
        return matmul(features, self.embedding.T, self.dtype) + self.bias

    def start(self, *batch: int) -> PyTree:
        """What a call carries to the next."""
        return ()

    def __call__(
        self, tokens: Tokens, carry: PyTree = None, rates: Rates = NO_DROPOUT
    ) -> tuple[Sequences, PyTree]:
        """The features that predict each next token, before their dropout."""
        raise NotImplementedError

    def begin(self, *batch: int) -> PyTree:
        """The state of decoding."""
        return self.start(*batch)

    def advance(
        self, state: PyTree, previous: Int[Array, "*batch"], time: Int[Array, ""]
    ) -> tuple[Float[Array, "*batch width"], PyTree]:
        features, state = self(previous[..., None], state)
        return features[..., 0, :], state


class AwdLstm(LanguageModel):
    """The last layer has the embeddings' width, and the others `hidden` units."""

    hidden: int
    layers: int

    def setup(self) -> None:
        super().setup()
        sizes = [self.hidden] * (self.layers - 1) + [self.width]
        self.cells = [LSTMCell(size, self.dtype) for size in sizes]

    def start(self, *batch: int) -> list[Carry]:
        return [cell.initialize_carry(None, (*batch, self.width)) for cell in self.cells]

    def __call__(
        self,
        tokens: Tokens,
        carry: list[Carry] | None = None,
        rates: Rates = NO_DROPOUT,
        mask: PaddingMask | None = None,
    ) -> tuple[Sequences, list[Carry]]:
        carry = carry or self.start(*tokens.shape[:-1])
        x, rate, after = self.embed(tokens, rates), rates.get("dropout"), []
        for index, (cell, (h, c)) in enumerate(zip(self.cells, carry, strict=True)):
            x = self.drop_locked(x, rate * _BETWEEN_LAYERS if index and rate is not None else rate)
            (c, h), x = unroll(cell, x, mask, (c, h), drop_connect=rates.get("weight_dropout"))
            after.append((h, c))
        return x, after


class CausalTransformer(LanguageModel):
    """A `CausalLM` between the embeddings and the output layer that it shares with the LSTM.

    It carries nothing between calls, so it sees at most `window` tokens.
    """

    heads: int
    layers: int
    window: int
    positions: Positions = "sinusoidal"

    def setup(self) -> None:
        super().setup()
        sizes = self.vocabulary, self.width, self.heads, self.layers
        self.decoder = CausalLM(*sizes, positions=self.positions, dtype=self.dtype, name="encoder")

    def __call__(
        self, tokens: Tokens, carry: PyTree = None, rates: Rates = NO_DROPOUT
    ) -> tuple[Sequences, PyTree]:
        x, rate = self.embed(tokens, rates) * self.width**0.5, rates.get("dropout")
        ids = jnp.arange(tokens.shape[-1])
        x = self.drop_locked(position_scheme(self.positions)(x, ids), rate)
        return self.decoder.run_blocks(x, None, ids, rate)[0], ()

    def begin(self, *batch: int) -> Tokens:
        return jnp.zeros((*batch, self.window), jnp.int32)

    def advance(
        self, state: Tokens, previous: Int[Array, "*batch"], time: Int[Array, ""]
    ) -> tuple[Float[Array, "*batch width"], Tokens]:
        """Once the window is full it slides, which moves every position: no key can be kept.
        Before that, a cache would round differently, and change some samples of stored runs."""
        place = jnp.minimum(time, self.window - 1)
        state = jnp.where(time > place, jnp.roll(state, -1, axis=-1), state)
        state = state.at[..., place].set(previous)
        return self(state)[0][..., place, :], state
