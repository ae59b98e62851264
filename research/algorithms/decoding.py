"""The one decoder: batched beam search, which with one beam is greedy, or samples."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

Step = Callable[
    [PyTree, Int[Array, "rows"], Int[Array, ""]], tuple[Float[Array, "rows tokens"], PyTree]
]
"""(state, previous token, time) -> (log-probabilities, state). A text's beams are adjacent rows."""


class Found(NamedTuple):
    tokens: Int[Array, "batch steps"]
    """With the end token, and zeros after it."""
    score: Float[Array, "batch"]


class _Search(NamedTuple):
    time: Int[Array, ""]
    state: PyTree
    previous: Int[Array, "batch beams"]
    tokens: Int[Array, "batch beams steps"]
    log_chance: Float[Array, "batch beams"]
    """-inf in a beam that is not alive."""
    best: Found


def length_penalty(length: Int[Array, "*shape"], alpha: float) -> Float[Array, "*shape"]:
    """((5 + length) / 6)^α (Wu 2016)."""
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
) -> Found:
    """For each text, the ending with the highest log-probability over its length penalty.

    The end token also comes before the first. Each step keeps the `beams` likeliest ways to go on;
    one that ends leaves the beam. A text must end within its limit, of at most `steps` tokens, and
    its search stops when no living beam could still win. So no text depends on its batch.
    """
    batch = len(limits)
    texts = jnp.arange(batch)[:, None]

    def could_win(search: _Search) -> Bool[Array, ""]:
        at_best = search.log_chance.max(axis=1) / length_penalty(limits, alpha)
        return (search.time < steps) & (at_best > search.best.score).any()

    def extend(search: _Search) -> _Search:
        time = search.time + 1
        log_chances, state = step(search.state, search.previous.reshape(-1), search.time)
        size = log_chances.shape[-1]
        totals = search.log_chance[..., None] + log_chances.reshape(batch, beams, size)
        allowed = (time < limits)[:, None, None] | (jnp.arange(size) == end)
        totals, picked = jax.lax.top_k(
            jnp.where(allowed, totals, -jnp.inf).reshape(batch, -1), beams
        )
        parent, token = jnp.divmod(picked, size)
        tokens = search.tokens[texts, parent].at[..., search.time].set(token)
        if beams > 1:
            state = jax.tree.map(lambda leaf: leaf[(texts * beams + parent).reshape(-1)], state)

        ended = jnp.where(token == end, totals / length_penalty(time, alpha), -jnp.inf)
        winner, better = ended.argmax(axis=1), ended.max(axis=1) > search.best.score
        best = Found(
            jnp.where(better[:, None], tokens[texts[:, 0], winner], search.best.tokens),
            jnp.maximum(ended.max(axis=1), search.best.score),
        )
        return _Search(time, state, token, tokens, jnp.where(token == end, -jnp.inf, totals), best)

    first = _Search(
        time=jnp.int32(0),
        state=state,
        previous=jnp.full((batch, beams), end, jnp.int32),
        tokens=jnp.zeros((batch, beams, steps), jnp.int32),
        log_chance=jnp.full((batch, beams), -jnp.inf, jnp.float32).at[:, 0].set(0),
        best=Found(jnp.zeros((batch, steps), jnp.int32), jnp.full(batch, -jnp.inf, jnp.float32)),
    )
    return jax.lax.while_loop(could_win, extend, first).best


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
            chances = jax.nn.softmax(logits)
            logits = jnp.where(chances.cumsum() - chances < self.top_p, logits, -jnp.inf)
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
