"""Three ways to say how badly hidden vectors predict words (Mikolov et al. 2013).

A layer names the `rows` of its table that a batch needs, and computes the `loss` from those rows.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from wordlab.research.models.dtypes import upcast
from wordlab.research.models.linear import in_memory

Rows = tuple[Float[Array, "... width"], ...]
Indices = tuple[Int[Array, "..."], ...]


def _dots(
    left: Float[Array, "blocks m width"], right: Float[Array, "blocks n width"]
) -> Float[Array, "blocks m n"]:
    """Every dot product within each block."""
    return upcast(jnp.einsum("bmd,bnd->bmn", left, right))


# The usual rule, written so that no product of the gradient has a transposed left side.
dots = jax.custom_jvp(_dots)
dots.defjvps(
    lambda d, _, left, right: _dots(d, right),
    lambda d, _, left, right: in_memory(_dots(d, left)).mT,
)


class Prediction(NamedTuple):
    """Hidden vectors, and how much each one's prediction of each target counts.

    Where a hidden vector predicts only the target in its own place, `weights` has no `sources`.
    """

    hidden: Float[Array, "blocks sources width"]
    weights: Float[Array, "blocks *sources targets"]

    def scores(self, rows: Float[Array, "blocks targets *path width"]) -> Float[Array, "..."]:
        """Dot products with the targets' rows, in the shape of `weights` and then `path`."""
        if self.weights.ndim == 3:
            flat = rows.reshape(len(rows), -1, rows.shape[-1])
            return dots(self.hidden, flat).reshape(*self.weights.shape, *rows.shape[2:-1])
        return upcast(jnp.expand_dims(self.hidden, range(2, rows.ndim - 1)) * rows).sum(axis=-1)

    def totals(self) -> Float[Array, "blocks sources"]:
        """How many predictions each hidden vector makes."""
        return self.weights.sum(axis=2) if self.weights.ndim == 3 else self.weights


@jax.custom_jvp
def logistic_loss(score: Array) -> Array:
    """-log σ(score), with a derivative that costs one `tanh` and no logarithm."""
    return jax.nn.softplus(-score)


logistic_loss.defjvps(lambda tangent, _, score: tangent * (0.5 * jnp.tanh(0.5 * score) - 0.5))


class NegativeSampling(NamedTuple):
    """Tell the target from noise. A block's noise words stand in for `negative` words a pair."""

    negative: Float[Array, ""] | float

    def rows(self, targets: Int[Array, "blocks targets"], noise: Int[Array, "blocks n"]) -> Indices:
        return targets, noise

    def loss(self, prediction: Prediction, targets: Array, rows: Rows) -> Float[Array, ""]:
        true, noise = rows
        share = prediction.totals()[..., None] * (self.negative / noise.shape[1])
        false = dots(prediction.hidden, noise)
        return jnp.sum(prediction.weights * logistic_loss(prediction.scores(true))) + jnp.sum(
            share * logistic_loss(-false)
        )


class HierarchicalSoftmax(NamedTuple):
    """Take the right turn at each node between the root of a binary tree and the target."""

    nodes: Int[Array, "words depth"]
    turns: Int[Array, "words depth"]

    def rows(self, targets: Int[Array, "blocks targets"], noise: Int[Array, "blocks n"]) -> Indices:
        return (self.nodes[targets],)

    def loss(self, prediction: Prediction, targets: Array, rows: Rows) -> Float[Array, ""]:
        turns = self.turns[targets].astype(jnp.float32)
        turns = turns[:, None] if prediction.weights.ndim == 3 else turns
        surprises = jnp.abs(turns) * logistic_loss(turns * prediction.scores(rows[0]))
        return jnp.sum(prediction.weights[..., None] * surprises)


class FullSoftmax(NamedTuple):
    """Pick the target from every word."""

    words: Int[Array, "words"]

    def rows(self, targets: Int[Array, "blocks targets"], noise: Int[Array, "blocks n"]) -> Indices:
        return targets, self.words

    def loss(self, prediction: Prediction, targets: Array, rows: Rows) -> Float[Array, ""]:
        true, every = rows
        normalizers = jax.nn.logsumexp(upcast(prediction.hidden @ every.T), axis=-1)
        return jnp.sum(prediction.totals() * normalizers) - jnp.sum(
            prediction.weights * prediction.scores(true)
        )


OutputLayer = NegativeSampling | HierarchicalSoftmax | FullSoftmax
