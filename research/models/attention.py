"""Attention from one query, as a score and a window that compose (Bahdanau 2015, Luong 2015).

A score rates each source state h for a target state s. A window turns the scores into weights.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY
from functools import partial

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from wordlab.research.models.dtypes import Dtype, cast, matmul, upcast
from wordlab.research.models.masks import PaddingMask, masked_softmax, padding_mask

Query = Float[Array, "*batch width"]
States = Float[Array, "*batch source width"]
Scores = Float[Array, "*batch source"]
Time = Int[Array, ""] | int
"""The target's position, from 0."""

_linear = partial(nn.Dense, use_bias=False)


def _dots(query: Query, keys: States) -> Scores:
    return (upcast(query)[..., None, :] * keys).sum(axis=-1)


class Dot(nn.Module):
    """The score s·h, of a query s and a source state h (Luong 2015).

    Attributes:
        dtype: The type of the computation; by default that of the inputs and the weights.
    """

    dtype: Dtype = None

    def __call__(self, query: Query, states: States) -> Scores:
        return _dots(cast(query, self.dtype), cast(states, self.dtype))


class ScaledDot(Dot):
    """The score s·h / √d, where d is the width (Vaswani 2017).

    Attributes:
        dtype: The type of the computation; by default that of the inputs and the weights.
    """

    def __call__(self, query: Query, states: States) -> Scores:
        return super().__call__(query, states) / query.shape[-1] ** 0.5


class General(nn.Module):
    """The score sᵀ W h (Luong 2015). W starts at zero.

    Attributes:
        width: The width of the query.
        dtype: The type of the computation; by default that of the inputs and the weights.
    """

    width: int
    dtype: Dtype = None

    def setup(self) -> None:
        self.source = _linear(self.width, kernel_init=nn.initializers.zeros, dtype=self.dtype)

    def keys(self, states: States) -> States:
        return self.source(states)

    def __call__(self, query: Query, states: States, keys: States | None = None) -> Scores:
        return _dots(query, self.keys(states) if keys is None else keys)


class Concat(nn.Module):
    """The additive score vᵀ tanh(W [s; h]) (Bahdanau 2015, Luong 2015).

    Attributes:
        width: The length of v.
        dtype: The type of the computation; by default that of the inputs and the weights.
    """

    width: int
    dtype: Dtype = None

    def setup(self) -> None:
        self.source, self.target = (_linear(self.width, dtype=self.dtype) for _ in range(2))
        self.v = self.param("v", nn.initializers.normal(self.width**-0.5), (self.width,))

    def keys(self, states: States) -> States:
        return self.source(states)

    def __call__(self, query: Query, states: States, keys: States | None = None) -> Scores:
        keys = self.keys(states) if keys is None else keys
        return matmul(jnp.tanh(self.target(query)[..., None, :] + keys), self.v, self.dtype)


class Location(nn.Module):
    """The score (W s)_i, from the query alone (Luong 2015).

    Attributes:
        max_length: How many source positions W scores. Later ones score zero.
        dtype: The type of the computation; by default that of the inputs and the weights.
    """

    max_length: int
    dtype: Dtype = None

    @nn.compact
    def __call__(self, query: Query, states: States) -> Scores:
        length = states.shape[-2]
        logits = upcast(_linear(self.max_length, dtype=self.dtype)(query))[..., :length]
        return jnp.pad(logits, [(0, 0)] * (query.ndim - 1) + [(0, length - logits.shape[-1])])


class Global(nn.Module):
    """A window over every source position (Luong 2015).

    Attributes:
        dtype: The type of the computation; by default that of the inputs and the weights.
    """

    _: KW_ONLY
    dtype: Dtype = None

    def __call__(self, scores: Scores, mask: PaddingMask, query: Query, time: Time) -> Scores:
        return masked_softmax(scores, mask)


class Monotonic(Global):
    """A local window around the target's own position, or else the source's last (Luong 2015).

    Attributes:
        reach: How many positions it spans to either side.
        dtype: The type of the computation; by default that of the inputs and the weights.
    """

    reach: int

    def __call__(self, scores: Scores, mask: PaddingMask, query: Query, time: Time) -> Scores:
        centre = jnp.minimum(time, mask.sum(axis=-1, keepdims=True) - 1)
        offset = jnp.arange(mask.shape[-1]) - centre
        return masked_softmax(scores, mask & (abs(offset) <= self.reach))


class Predictive(Global):
    """A local window around a predicted position (Luong 2015).

    That is p = S·sigmoid(vᵀ tanh(W s)), where S is the source's length. The weights are multiplied
    by a Gaussian around p, with σ = reach / 2.

    Attributes:
        reach: How many positions it spans to either side.
        dtype: The type of the computation; by default that of the inputs and the weights.
    """

    reach: int

    @nn.compact
    def __call__(self, scores: Scores, mask: PaddingMask, query: Query, time: Time) -> Scores:
        hidden = jnp.tanh(_linear(query.shape[-1], dtype=self.dtype, name="w")(query))
        share = jax.nn.sigmoid(upcast(_linear(1, dtype=self.dtype, name="v")(hidden)))
        offset = jnp.arange(mask.shape[-1]) - share * mask.sum(axis=-1, keepdims=True)
        weights = masked_softmax(scores, mask & (abs(offset) <= self.reach))
        return weights * jnp.exp(-(offset**2) / (2 * (self.reach / 2) ** 2))


SCORES: dict[str, Callable[[int, int], nn.Module]] = {
    "dot": lambda width, max_length: Dot(),
    "scaled_dot": lambda width, max_length: ScaledDot(),
    "general": lambda width, max_length: General(width),
    "concat": lambda width, max_length: Concat(width),
    "location": lambda width, max_length: Location(max_length),
}
WINDOWS: dict[str, Callable[[int], nn.Module]] = {
    "global": lambda reach: Global(),
    "monotonic": Monotonic,
    "predictive": Predictive,
}


class Attention(nn.Module):
    """Attention from one query, by any score in any window (Bahdanau 2015, Luong 2015).

    Attributes:
        score: A module or a function, `(query, states) -> scores`. If it has a method `keys`, that
            method's result is a third argument.
        window: A module or a function, `(scores, mask, query, time) -> weights`.
        dtype: The type of the context.
    """

    score: Callable[..., Scores] = Dot()
    window: Callable[[Scores, PaddingMask, Query, Time], Scores] = Global()
    dtype: Dtype = None

    def keys(self, states: States) -> States | None:
        """The part of the score's work that needs no query, so that a decoder does it once."""
        return self.score.keys(states) if hasattr(self.score, "keys") else None

    def __call__(
        self,
        query: Query,
        states: States,
        mask: PaddingMask | None = None,
        time: Time = 0,
        keys: States | None = None,
    ) -> tuple[Query, Scores]:
        """The context, and the weights that it was summed with.

        Args:
            query: The decoder's state.
            states: The encoder's states.
            mask: True at the tokens, and false at the padding.
            time: The target's position, from 0, which `Monotonic` follows.
            keys: What `keys(states)` gave, to spare that work.
        """
        mask = padding_mask(mask, states)
        if query.shape[:-1] != states.shape[:-2]:
            raise ValueError(
                f"The query has the shape {query.shape}, and the states {states.shape}. Give one"
                " query for each sequence: [*batch, width] and [*batch, source, width]."
            )
        keys = self.keys(states) if keys is None else keys
        scores = self.score(query, states) if keys is None else self.score(query, states, keys)
        if scores.shape != mask.shape:
            raise ValueError(f"The score gave the shape {scores.shape} in place of {mask.shape}.")
        weights = self.window(scores, mask, query, time)
        return cast((weights[..., None] * states).sum(axis=-2), self.dtype), weights
