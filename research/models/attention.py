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
    """s·h"""

    dtype: Dtype = None

    def __call__(self, query: Query, states: States) -> Scores:
        return _dots(cast(query, self.dtype), cast(states, self.dtype))


class ScaledDot(Dot):
    """s·h / √d"""

    def __call__(self, query: Query, states: States) -> Scores:
        return super().__call__(query, states) / query.shape[-1] ** 0.5


class General(nn.Module):
    """sᵀ W h, for a query of this `width`. W starts at zero."""

    width: int
    dtype: Dtype = None

    def setup(self) -> None:
        self.source = _linear(self.width, kernel_init=nn.initializers.zeros, dtype=self.dtype)

    def keys(self, states: States) -> States:
        return self.source(states)

    def __call__(self, query: Query, states: States, keys: States | None = None) -> Scores:
        return _dots(query, self.keys(states) if keys is None else keys)


class Concat(nn.Module):
    """vᵀ tanh(W [s; h]), with W in two halves, and a v of this `width`."""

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
    """(W s)_i, from the target state alone. Positions past `max_length` score zero."""

    max_length: int
    dtype: Dtype = None

    @nn.compact
    def __call__(self, query: Query, states: States) -> Scores:
        length = states.shape[-2]
        logits = upcast(_linear(self.max_length, dtype=self.dtype)(query))[..., :length]
        return jnp.pad(logits, [(0, 0)] * (query.ndim - 1) + [(0, length - logits.shape[-1])])


class Global(nn.Module):
    """Every source position."""

    _: KW_ONLY
    dtype: Dtype = None

    def __call__(self, scores: Scores, mask: PaddingMask, query: Query, time: Time) -> Scores:
        return masked_softmax(scores, mask)


class Monotonic(Global):
    """`reach` positions to either side of p = t, which stays on the last once it gets there."""

    reach: int

    def __call__(self, scores: Scores, mask: PaddingMask, query: Query, time: Time) -> Scores:
        centre = jnp.minimum(time, mask.sum(axis=-1, keepdims=True) - 1)
        offset = jnp.arange(mask.shape[-1]) - centre
        return masked_softmax(scores, mask & (abs(offset) <= self.reach))


class Predictive(Global):
    """`reach` positions to either side of p = S·sigmoid(vᵀ tanh(W s)), where S is the source's
    length, weighted by a Gaussian with σ = reach / 2."""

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
    """Any score in any window. Each may be a module or a plain function."""

    score: Callable[..., Scores] = Dot()
    """(query, states) -> scores. If it has a method `keys`, its result is a third argument."""
    window: Callable[[Scores, PaddingMask, Query, Time], Scores] = Global()
    """(scores, mask, query, time) -> weights."""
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
        """The context, and the weights that it was summed with."""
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
