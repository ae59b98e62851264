"""A linear-chain conditional random field (Lafferty, McCallum and Pereira 2001).

A path's score is the sum of its words' emissions, its transitions, and its first and last tags'
scores. Padding follows a row's words, and a row of only padding has the log-likelihood 0.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Emissions = Float[Array, "batch time tags"]
Mask = Bool[Array, "batch time"]
Paths = Int[Array, "batch time"]


class Transitions(NamedTuple):
    start: Float[Array, "tags"]
    between: Float[Array, "tags tags"]
    """From the row's tag to the column's."""
    end: Float[Array, "tags"]


def path_score(
    transitions: Transitions, emissions: Emissions, mask: Mask, tags: Paths
) -> Float[Array, "batch"]:
    last = mask & ~jnp.pad(mask[:, 1:], ((0, 0), (0, 1)))
    entering = jnp.column_stack(
        [transitions.start[tags[:, 0]], transitions.between[tags[:, :-1], tags[:, 1:]]]
    )
    emitted = jnp.take_along_axis(emissions, tags[..., None], axis=-1)[..., 0]
    return (entering + emitted + transitions.end[tags] * last).sum(axis=1, where=mask)


def log_partition(
    transitions: Transitions, emissions: Emissions, mask: Mask
) -> Float[Array, "batch"]:
    """The log of the sum of exp(score) over all paths, by the forward algorithm."""

    @partial(jax.checkpoint, prevent_cse=False)  # or the gradient keeps tags² numbers for each word
    def step(alpha: Array, word: tuple[Array, Array]) -> tuple[Array, None]:
        emitted, real = word
        after = jax.nn.logsumexp(alpha[:, :, None] + transitions.between, axis=1) + emitted
        return jnp.where(real[:, None], after, alpha), None

    later = emissions.swapaxes(0, 1)[1:], mask.T[1:]
    alpha, _ = jax.lax.scan(step, transitions.start + emissions[:, 0], later)
    return jnp.where(mask[:, 0], jax.nn.logsumexp(alpha + transitions.end, axis=1), 0)


def log_likelihood(
    transitions: Transitions, emissions: Emissions, mask: Mask, tags: Paths
) -> Float[Array, "batch"]:
    score = path_score(transitions, emissions, mask, tags)
    return score - log_partition(transitions, emissions, mask)


def viterbi(transitions: Transitions, emissions: Emissions, mask: Mask) -> Paths:
    """Each row's best path. Its last tag is repeated over the padding."""
    unchanged = jnp.arange(emissions.shape[-1])

    def forward(best: Array, word: tuple[Array, Array]) -> tuple[Array, Array]:
        emitted, real = word[0], word[1][:, None]
        # Without the shift, a long text's scores would outgrow the precision of float32.
        scores = (best - best.max(axis=1, keepdims=True))[:, :, None] + transitions.between
        previous = jnp.where(real, scores.argmax(axis=1), unchanged)
        return jnp.where(real, scores.max(axis=1) + emitted, best), previous

    def backward(tag: Array, previous: Array) -> tuple[Array, Array]:
        return jnp.take_along_axis(previous, tag[:, None], axis=1)[:, 0], tag

    later = emissions.swapaxes(0, 1)[1:], mask.T[1:]
    best, pointers = jax.lax.scan(forward, transitions.start + emissions[:, 0], later)
    last = (best + transitions.end).argmax(axis=1)
    first, rest = jax.lax.scan(backward, last, pointers, reverse=True)
    return jnp.column_stack([first, rest.T])
