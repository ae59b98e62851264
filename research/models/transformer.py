"""The Transformer (Vaswani 2017), with LayerNorm before or after each sublayer."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int

from wordlab.research.models.dropout import Dropout, Rate
from wordlab.research.models.translator import Translator

Sequences = Float[Array, "batch time width"]
Visible = Bool[Array, "#batch #queries keys"]

_UNSEEN = -1e30

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": nn.relu,
    "gelu": lambda x: x / 2 * (1 + jax.lax.erf(x / 2**0.5)),
    "gelu_new": nn.gelu,
    "gelu_pytorch_tanh": nn.gelu,
}
"""By their names in a BERT's settings. The last two approximate the second with tanh."""


class Sizes(NamedTuple):
    width: int
    heads: int
    feed_forward: int
    layers: int
    pre_norm: bool = True
    activation: str = "relu"
    epsilon: float = 1e-6
    drop_attention: bool = False
    """Whether dropout also falls on the weights of attention."""


class KeysValues(NamedTuple):
    keys: Float[Array, "batch heads time size"]
    values: Float[Array, "batch heads time size"]


class Memory(NamedTuple):
    layers: list[KeysValues]
    visible: Visible


def sinusoids(positions: Int[Array, "time"], width: int) -> Float[Array, "time width"]:
    """sin(p / 10000^(2i/d)) at index 2i, and its cosine at 2i + 1."""
    index = jnp.arange(width)
    angles = positions[:, None] / 10_000 ** (index // 2 * 2 / width)
    return jnp.where(index % 2, jnp.cos(angles), jnp.sin(angles))


def _dense(features: int) -> nn.Dense:
    return nn.Dense(
        features, kernel_init=nn.initializers.variance_scaling(0.5, "fan_avg", "uniform")
    )


class MultiHeadAttention(nn.Module):
    """softmax(QKᵀ/√d)V in each head. Keys and values are made apart, so that they can be kept."""

    width: int
    heads: int

    def setup(self) -> None:
        self.query, self.key, self.value, self.output = (_dense(self.width) for _ in range(4))
        self.drop = Dropout()

    def _split(self, x: Sequences) -> Float[Array, "batch heads time size"]:
        return x.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2)

    def project(self, x: Sequences) -> KeysValues:
        return KeysValues(self._split(self.key(x)), self._split(self.value(x)))

    def __call__(
        self, x: Sequences, seen: KeysValues, visible: Visible, dropout: Rate = None
    ) -> Sequences:
        """Adding the mask, and dividing after the product with V, spare passes over the scores."""
        queries = self._split(self.query(x)) / (self.width // self.heads) ** 0.5
        scores = queries @ seen.keys.mT + jnp.where(visible[:, None], 0, _UNSEEN)
        odds = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
        total = odds.sum(axis=-1, keepdims=True)
        self.sow("attention", "weights", odds / total)
        mixed = self.drop(odds, dropout) @ seen.values / total
        return self.output(mixed.swapaxes(1, 2).reshape(x.shape))


class Residual(nn.Module):
    """x + Dropout(f(LayerNorm(x))), or the paper's LayerNorm(x + Dropout(f(x)))."""

    sizes: Sizes

    @nn.compact
    def __call__(self, f: Callable[[Array], Array], x: Sequences, dropout: Rate) -> Sequences:
        norm = nn.LayerNorm(self.sizes.epsilon, name="norm")
        if self.sizes.pre_norm:
            return x + Dropout()(f(norm(x)), dropout)
        return norm(x + Dropout()(f(x), dropout))


class Layer(nn.Module):
    """Self-attention, attention to the source if it is given one, and a feed-forward network."""

    sizes: Sizes

    def setup(self) -> None:
        width, heads, feed_forward = self.sizes[:3]
        self.own, self.source = (MultiHeadAttention(width, heads) for _ in range(2))
        self.widen, self.narrow = _dense(feed_forward), _dense(width)
        self.around_own, self.around_source, self.around_feed = (
            Residual(self.sizes) for _ in range(3)
        )

    def __call__(
        self,
        x: Sequences,
        visible: Visible,
        dropout: Rate = None,
        source: tuple[KeysValues, Visible] | None = None,
        cache: KeysValues | None = None,
        time: Int[Array, ""] | int = 0,
    ) -> tuple[Sequences, KeysValues | None]:
        """With a cache, `x` begins at `time`, and its keys and values join those before it."""

        def attend_to_own(x: Sequences) -> Sequences:
            nonlocal cache
            seen = self.own.project(x)
            if cache:
                seen = cache = jax.tree.map(
                    lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, time, axis=2),
                    cache,
                    seen,
                )
            return self.own(x, seen, visible, dropout if self.sizes.drop_attention else None)

        x = self.around_own(attend_to_own, x, dropout)
        if source:
            x = self.around_source(lambda x: self.source(x, *source), x, dropout)
        activation = ACTIVATIONS[self.sizes.activation]
        x = self.around_feed(lambda x: self.narrow(activation(self.widen(x))), x, dropout)
        return x, cache


class Encoder(nn.Module):
    sizes: Sizes

    @nn.compact
    def __call__(self, x: Sequences, visible: Visible, dropout: Rate = None) -> Sequences:
        for index in range(self.sizes.layers):
            x, _ = Layer(self.sizes, name=f"layers_{index}")(x, visible, dropout)
        return nn.LayerNorm(name="norm")(x) if self.sizes.pre_norm else x


class Decoder(nn.Module):
    sizes: Sizes

    def setup(self) -> None:
        self.layers = [Layer(self.sizes) for _ in range(self.sizes.layers)]
        self.norm = nn.LayerNorm()

    def read(self, states: Sequences, real: Bool[Array, "batch time"]) -> Memory:
        return Memory([layer.source.project(states) for layer in self.layers], real[:, None])

    def empty_caches(self, batch: int, steps: int) -> list[KeysValues]:
        blank = jnp.zeros((batch, self.sizes.heads, steps, self.sizes.width // self.sizes.heads))
        return [KeysValues(blank, blank)] * self.sizes.layers

    def __call__(
        self,
        x: Sequences,
        memory: Memory,
        dropout: Rate = None,
        caches: list[KeysValues] | None = None,
        time: Int[Array, ""] | int = 0,
    ) -> tuple[Sequences, list[KeysValues | None]]:
        keys = caches[0].keys.shape[2] if caches else x.shape[1]
        past = jnp.arange(keys) <= time + jnp.arange(x.shape[1])[None, :, None]
        filled = []
        for index, layer in enumerate(self.layers):
            source = memory.layers[index], memory.visible
            x, cache = layer(x, past, dropout, source, caches[index] if caches else None, time)
            filled.append(cache)
        return self.norm(x) if self.sizes.pre_norm else x, filled


class Transformer(Translator):
    sizes: Sizes

    def setup(self) -> None:
        super().setup()
        self.encoder, self.decoder, self.drop = Encoder(self.sizes), Decoder(self.sizes), Dropout()

    def _placed(
        self, tokens: Int[Array, "batch time"], dropout: Rate, time: Int[Array, ""] | int = 0
    ) -> Sequences:
        positions = sinusoids(time + jnp.arange(tokens.shape[1]), self.width)
        return self.drop(self.embed(tokens) + positions, dropout)

    def _encode(self, source: Int[Array, "batch source"], dropout: Rate) -> Memory:
        real = source != 0
        states = self.encoder(self._placed(source, dropout), real[:, None], dropout)
        return self.decoder.read(states, real)

    def __call__(
        self,
        source: Int[Array, "batch source"],
        previous: Int[Array, "batch target"],
        dropout: Rate = None,
    ) -> Sequences:
        memory = self._encode(source, dropout)
        return self.decoder(self._placed(previous, dropout), memory, dropout)[0]

    def begin(self, source: Int[Array, "batch source"], steps: int) -> tuple[Memory, list]:
        return self._encode(source, None), self.decoder.empty_caches(len(source), steps)

    def advance(
        self, memory: Memory, state: list, previous: Int[Array, "batch"], time: Int[Array, ""]
    ) -> tuple[Float[Array, "batch width"], list]:
        x, state = self.decoder(
            self._placed(previous[:, None], None, time), memory, None, state, time
        )
        return x[:, 0], state


class TextEncoder(nn.Module):
    """An encoder for word vectors of any width, as a classifier has them."""

    sizes: Sizes

    @nn.compact
    def __call__(
        self, vectors: Sequences, real: Bool[Array, "batch time"], dropout: Rate = None
    ) -> Sequences:
        x = nn.LayerNorm()(nn.Dense(self.sizes.width)(vectors))
        positions = sinusoids(jnp.arange(x.shape[1]), self.sizes.width)
        return Encoder(self.sizes)(x + positions, real[:, None], dropout)
