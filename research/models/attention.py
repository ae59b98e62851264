"""Attention, as a score and a window that compose (Bahdanau 2015, Luong 2015).

A score rates each source state h for a target state s. Its `keys` does the part of the work that
needs no s, once for a sentence. A window turns the scores into weights.
"""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int

Query = Float[Array, "batch width"]
States = Float[Array, "batch source width"]
Scores = Float[Array, "batch source"]
Real = Bool[Array, "batch source"]


def masked_softmax(
    scores: Float[Array, "*batch keys"], visible: Bool[Array, "*#batch keys"]
) -> Float[Array, "*batch keys"]:
    """Weights over the visible keys; a query that sees none gets zeros."""
    return jax.nn.softmax(jnp.where(visible, scores, jnp.finfo(scores.dtype).min)) * visible


class Dot(nn.Module):
    """s·h. The other scores change a part of it."""

    width: int
    positions: int
    """The longest source."""

    def keys(self, states: States) -> States:
        return states

    def __call__(self, query: Query, keys: States) -> Scores:
        return (query[:, None] * keys).sum(axis=-1)


class ScaledDot(Dot):
    """s·h / √d"""

    def keys(self, states: States) -> States:
        return states / self.width**0.5


class General(Dot):
    """sᵀ W h"""

    def setup(self) -> None:
        self.source = nn.Dense(self.width, use_bias=False, kernel_init=nn.initializers.zeros)

    def keys(self, states: States) -> States:
        return self.source(states)


class Concat(Dot):
    """vᵀ tanh(W [s; h]), with W in two halves."""

    def setup(self) -> None:
        self.source, self.target = (nn.Dense(self.width, use_bias=False) for _ in range(2))
        self.v = self.param("v", nn.initializers.normal(self.width**-0.5), (self.width,))

    def keys(self, states: States) -> States:
        return self.source(states)

    def __call__(self, query: Query, keys: States) -> Scores:
        return jnp.tanh(self.target(query)[:, None] + keys) @ self.v


class Location(Dot):
    """(W s)_i: a logit for each source position, from the target state alone."""

    @nn.compact
    def __call__(self, query: Query, keys: States) -> Scores:
        logits, length = nn.Dense(self.positions, use_bias=False)(query), keys.shape[1]
        return jnp.pad(logits[:, :length], ((0, 0), (0, max(length - self.positions, 0))))


class Global(nn.Module):
    """Every source position."""

    reach: int
    """D: a local window spans this many positions to either side of its centre."""

    def __call__(self, scores: Scores, real: Real, query: Query, time: Int[Array, ""]) -> Scores:
        return masked_softmax(scores, real)


class Monotonic(Global):
    """A window around p = t, which stays on the last position once the target is longer."""

    def __call__(self, scores: Scores, real: Real, query: Query, time: Int[Array, ""]) -> Scores:
        centre = jnp.minimum(time, real.sum(axis=1, keepdims=True) - 1)
        offset = jnp.arange(real.shape[1]) - centre
        return masked_softmax(scores, real & (abs(offset) <= self.reach))


class Predictive(Global):
    """A window around p = S·sigmoid(vᵀ tanh(W s)), weighted by a Gaussian with σ = D/2."""

    @nn.compact
    def __call__(self, scores: Scores, real: Real, query: Query, time: Int[Array, ""]) -> Scores:
        hidden = jnp.tanh(nn.Dense(query.shape[-1], use_bias=False, name="w")(query))
        share = jax.nn.sigmoid(nn.Dense(1, use_bias=False, name="v")(hidden))
        offset = jnp.arange(real.shape[1]) - share * real.sum(axis=1, keepdims=True)
        weights = masked_softmax(scores, real & (abs(offset) <= self.reach))
        return weights * jnp.exp(-(offset**2) / (2 * (self.reach / 2) ** 2))


SCORES: dict[str, type[Dot]] = {
    "dot": Dot,
    "scaled_dot": ScaledDot,
    "general": General,
    "concat": Concat,
    "location": Location,
}
WINDOWS: dict[str, type[Global]] = {
    "global": Global,
    "monotonic": Monotonic,
    "predictive": Predictive,
}


class Attention(nn.Module):
    """Any score in any window."""

    score: Dot
    window: Global

    def keys(self, states: States) -> States:
        return self.score.keys(states)

    def __call__(
        self, query: Query, keys: States, states: States, real: Real, time: Int[Array, ""]
    ) -> tuple[Query, Scores]:
        """The context, and the weights that it was summed with."""
        weights = self.window(self.score(query, keys), real, query, time)
        return (weights[..., None] * states).sum(axis=1), weights
