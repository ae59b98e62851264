"""The one decoder: batched beam search, which with one beam is greedy, or samples."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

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
        end: The token that closes a sequence. It also comes before the first.
        beams: The width of the search; 1 is greedy.
        steps: The length of the result's rows.
        alpha: The exponent of the length penalty ((5 + length) / 6)^α (Wu 2016); 0 is none.
        n_best: Give this many sequences for each text, the best first. Up to `beams` are sure
            to be found, if the model allows so many.

    Returns:
        `tokens` [batch, steps] and `score` [batch]; with `n_best`, [batch, n_best, steps] and
        [batch, n_best].
    """
    limits = jnp.asarray(limits)
    batch, kept = len(limits), 1 if n_best is None else n_best
    texts = jnp.arange(batch)[:, None]
    if min(beams, kept) < 1:
        raise ValueError(f"beams and n_best must be at least 1, not {beams} and {n_best}.")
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
        previous=jnp.full((batch, beams), end, jnp.int32),
        tokens=jnp.zeros((batch, beams, steps), jnp.int32),
        log_probability=jnp.full((batch, beams), -jnp.inf, jnp.float32).at[:, 0].set(0),
        finished=Hypotheses(
            jnp.zeros((batch, kept, steps), jnp.int32),
            jnp.full((batch, kept), -jnp.inf, jnp.float32),
        ),
    )
    found = jax.lax.while_loop(could_win, extend, first).finished
    return found if n_best else Hypotheses(found.tokens[:, 0], found.score[:, 0])


class Sampling(NamedTuple):
    temperature: float = 1.0
    """0 always takes the likeliest token."""
    top_k: int | None = None
    top_p: float = 1.0
    """Keep the fewest tokens that hold this much of the probability (Holtzman 2020)."""

    def draw(self, key: PRNGKeyArray, logits: Float[Array, "tokens"]) -> Int[Array, ""]:
        if not self.temperature:
            return logits.argmax()
        logits, ids = logits / self.temperature, jnp.arange(len(logits))
        if self.top_k or self.top_p < 1:
            logits, ids = jax.lax.top_k(logits, min(self.top_k or len(ids), len(ids)))
        if self.top_p < 1:
            probabilities = jax.nn.softmax(logits)
            before = probabilities.cumsum() - probabilities
            logits = jnp.where(before < self.top_p, logits, -jnp.inf)
        return ids[jax.random.choice(key, len(ids), p=jax.nn.softmax(logits))]


def sampled(
    step: Step, sampling: Sampling, keys: PRNGKeyArray, prompts: Int[Array, "rows length"]
) -> Step:
    """A step that leaves one beam one way to go: each row's prompt, and then drawn tokens."""

    def choose(state: PyTree, previous: Array, time: Array) -> tuple[Array, PyTree]:
        logits, state = step(state, previous, time)
        given = prompts.at[:, time].get(mode="fill", fill_value=0)

        def draw() -> Array:
            now = jax.vmap(jax.random.fold_in, (0, None))(keys, time)
            return jnp.where(given, given, jax.vmap(sampling.draw)(now, logits))

        token = jax.lax.cond(given.all(), lambda: given, draw)
        return jnp.where(jnp.arange(logits.shape[1]) == token[:, None], 0.0, -jnp.inf), state

    return choose
