"""Batched beam search, which with one beam is greedy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from wordlab.research.models.decoders.causal_lm import Room

Step = Callable[
    [PyTree, Int[Array, "rows"], Int[Array, ""]], tuple[Float[Array, "rows tokens"], PyTree]
]
"""(state, previous token, time) -> (log-probabilities, state). A text's beams are adjacent rows."""


class Hypotheses(NamedTuple):
    """What `beam_search` gives. With `n_best`, both have an axis of that size after the batch."""

    tokens: Int[Array, "batch *n steps"]
    """With the end token, and zeros after it."""
    score: Float[Array, "batch *n"]
    """The log-probability over the length penalty; -inf where there is no such sequence."""


class _BeamState(NamedTuple):
    time: Int[Array, ""]
    state: PyTree
    previous: Int[Array, "batch beams"]
    tokens: Int[Array, "batch beams steps"]
    log_probability: Float[Array, "batch beams"]
    """-inf in a beam that is not alive."""
    finished: Hypotheses


def length_penalty(length: Any, alpha: float) -> Any:
    """((5 + length) / 6)^α (Wu 2016), of a number or an array."""
    return ((5 + length) / 6) ** alpha


def require_room(state: PyTree, steps: int) -> None:
    for part in jax.tree.leaves(state, is_leaf=lambda x: isinstance(x, Room)):
        if isinstance(part, Room) and part < steps:
            raise ValueError(f"steps is {steps}, but start_decoding made room for only {part}.")


def beam_search(
    step: Step,
    state: PyTree,
    limits: Int[Array, "batch"],
    *,
    end: int,
    beams: int,
    steps: int,
    alpha: float,
    n_best: int | None = None,
    start: Int[Array, "batch"] | None = None,
) -> Hypotheses:
    """For each text, the sequence with the highest log-probability over its length penalty.

    Each step keeps the `beams` likeliest ways to go on; one that ends leaves the beam. A text's
    search stops when no living beam could still win, so no text depends on its batch.

    Args:
        step: `(state, previous tokens [rows], time) -> (log-probabilities [rows, vocabulary],
            state)`. There are batch × beams rows, and a text's beams are adjacent. Time counts
            from 0.
        state: A tree of arrays [rows, ...], or None. For one with a row for each text, give
            `jax.tree.map(lambda x: x.repeat(beams, axis=0), state)`.
        limits: [batch], the most tokens of each text, its end included. At most `steps`.
        end: The token that closes a sequence.
        beams: The width of the search; 1 is greedy.
        steps: The length of the result's rows.
        alpha: The exponent of the length penalty ((5 + length) / 6)^α (Wu 2016); 0 is none.
        n_best: Give this many sequences for each text, the best first. Up to `beams` are sure
            to be found, if the model allows so many.
        start: [batch], the token before each text's first, such as a prompt's last; by default
            `end`.

    Returns:
        `tokens` [batch, steps] and `score` [batch]; with `n_best`, [batch, n_best, steps] and
        [batch, n_best].
    """
    limits = jnp.asarray(limits)
    batch, kept = len(limits), 1 if n_best is None else n_best
    texts = jnp.arange(batch)[:, None]
    if min(beams, kept) < 1:
        raise ValueError(f"beams and n_best must be at least 1, not {beams} and {n_best}.")
    require_room(state, steps)
    for leaf in jax.tree.leaves(state if beams > 1 else None):
        if jnp.shape(leaf)[:1] != (batch * beams,):
            raise ValueError(
                f"The state has an array of shape {jnp.shape(leaf)}, but {batch} text(s) with"
                f" {beams} beams need {batch * beams} rows. Repeat each row {beams} times."
            )

    def could_win(search: _BeamState) -> Bool[Array, ""]:
        at_best = search.log_probability.max(axis=1) / length_penalty(limits, alpha)
        return (search.time < steps) & (at_best > search.finished.score[:, -1]).any()

    def extend(search: _BeamState) -> _BeamState:
        time = search.time + 1
        following, state = step(search.state, search.previous.reshape(-1), search.time)
        size = following.shape[-1]
        totals = search.log_probability[..., None] + following.reshape(batch, beams, size)
        allowed = (time < limits)[:, None, None] | (jnp.arange(size) == end)
        totals, picked = jax.lax.top_k(
            jnp.where(allowed, totals, -jnp.inf).reshape(batch, -1), beams
        )
        parent, token = jnp.divmod(picked, size)
        tokens = search.tokens[texts, parent].at[..., search.time].set(token)
        if beams > 1:
            state = jax.tree.map(lambda leaf: leaf[(texts * beams + parent).reshape(-1)], state)

        ended = jnp.where(token == end, totals / length_penalty(time, alpha), -jnp.inf)
        scores, best = jax.lax.top_k(jnp.hstack([search.finished.score, ended]), kept)
        finished = Hypotheses(jnp.hstack([search.finished.tokens, tokens])[texts, best], scores)
        alive = jnp.where(token == end, -jnp.inf, totals)
        return _BeamState(time, state, token, tokens, alive, finished)

    first = _BeamState(
        time=jnp.int32(0),
        state=state,
        previous=jnp.full((beams, batch), end if start is None else start, jnp.int32).T,
        tokens=jnp.zeros((batch, beams, steps), jnp.int32),
        log_probability=jnp.full((batch, beams), -jnp.inf, jnp.float32).at[:, 0].set(0),
        finished=Hypotheses(
            jnp.zeros((batch, kept, steps), jnp.int32),
            jnp.full((batch, kept), -jnp.inf, jnp.float32),
        ),
    )
    found = jax.lax.while_loop(could_win, extend, first).finished
    return found if n_best else Hypotheses(found.tokens[:, 0], found.score[:, 0])
