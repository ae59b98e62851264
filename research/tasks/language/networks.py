"""Language models: AWD-LSTM (Merity 2018), and a causal Transformer."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int, PyTree

from wordlab.research.models.dropout import Dropout
from wordlab.research.models.recurrent import Carry, LSTMCell, unroll
from wordlab.research.models.transformer import Encoder, Sequences, Sizes, sinusoids

Rates = Mapping[str, Any]
"""`dropout`, `embedding_dropout` and `weight_dropout`. One that is absent is off."""
Tokens = Int[Array, "batch time"]

_BETWEEN_LAYERS = 0.75
"""The share of `dropout` that falls between layers, as in the paper."""


class LanguageModel(nn.Module):
    """One table embeds the words and scores the next (Press and Wolf 2017)."""

    vocabulary: int
    width: int

    def setup(self) -> None:
        start = nn.initializers.normal(0.06)
        self.embedding = self.param("embedding", start, (self.vocabulary, self.width))
        self.bias = self.param("bias", nn.initializers.zeros, (self.vocabulary,))
        self.drop_words, self.drop_locked = Dropout(batched=False), Dropout(shared_axes=(1,))

    def embed(self, tokens: Tokens, rates: Rates) -> Sequences:
        """A dropped word is gone wherever it occurs in the batch."""
        kept = self.drop_words(jnp.ones(self.vocabulary), rates.get("embedding_dropout"))
        return self.embedding[tokens] * kept[tokens][..., None]

    def logits(self, features: Float[Array, "*batch width"]) -> Float[Array, "*batch words"]:
        return features @ self.embedding.T + self.bias

    def start(self, batch: int) -> PyTree:
        """What a call carries to the next."""
        return ()

    def __call__(self, tokens: Tokens, carry: PyTree, rates: Rates) -> tuple[Sequences, PyTree]:
        """The features that predict each next token, before their dropout."""
        raise NotImplementedError

    def begin(self, batch: int) -> PyTree:
        """The state of decoding."""
        return self.start(batch)

    def advance(
        self, state: PyTree, previous: Int[Array, "batch"], time: Int[Array, ""]
    ) -> tuple[Float[Array, "batch width"], PyTree]:
        features, state = self(previous[:, None], state, {})
        return features[:, 0], state


class AwdLstm(LanguageModel):
    """The last layer has the embeddings' width, and the others `hidden` units."""

    hidden: int
    layers: int

    def setup(self) -> None:
        super().setup()
        self.cells = [LSTMCell(n) for n in [self.hidden] * (self.layers - 1) + [self.width]]

    def start(self, batch: int) -> list[Carry]:
        return [cell.start(batch) for cell in self.cells]

    def __call__(
        self,
        tokens: Tokens,
        carry: list[Carry],
        rates: Rates,
        real: Bool[Array, "batch time"] | None = None,
    ) -> tuple[Sequences, list[Carry]]:
        real = jnp.ones(tokens.shape, bool) if real is None else real
        x, rate, after = self.embed(tokens, rates), rates.get("dropout"), []
        for index, (cell, before) in enumerate(zip(self.cells, carry, strict=True)):
            x = self.drop_locked(x, rate * _BETWEEN_LAYERS if index and rate is not None else rate)
            x, own = unroll(cell, x, real, before, drop_connect=rates.get("weight_dropout"))
            after.append(own)
        return x, after


class CausalTransformer(LanguageModel):
    """It carries nothing between calls, so it sees at most `window` tokens."""

    sizes: Sizes
    window: int

    def setup(self) -> None:
        super().setup()
        self.encoder = Encoder(self.sizes)

    def __call__(self, tokens: Tokens, carry: PyTree, rates: Rates) -> tuple[Sequences, PyTree]:
        time, rate = jnp.arange(tokens.shape[1]), rates.get("dropout")
        x = self.embed(tokens, rates) * self.width**0.5 + sinusoids(time, self.width)
        return self.encoder(self.drop_locked(x, rate), time <= time[None, :, None], rate), carry

    def begin(self, batch: int) -> Tokens:
        return jnp.zeros((batch, self.window), jnp.int32)

    def advance(
        self, state: Tokens, previous: Int[Array, "batch"], time: Int[Array, ""]
    ) -> tuple[Float[Array, "batch width"], Tokens]:
        """Once the window is full it slides, which moves every position: no key can be kept."""
        place = jnp.minimum(time, self.window - 1)
        state = (
            jnp.where(time > place, jnp.roll(state, -1, axis=1), state).at[:, place].set(previous)
        )
        return self(state, (), {})[0][:, place], state
