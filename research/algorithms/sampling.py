"""Drawing sequences from a model, a token at a time."""

import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from wordlab.research.algorithms.decoding import Step, require_room
from wordlab.research.models.dropout import quick_uniform


class Samples(NamedTuple):
    """What `sample` gives."""

    tokens: Int[Array, "batch steps"]
    """With the end token if one was drawn, and zeros after the last."""
    score: Float[Array, "batch"]
    """The log-probability by the step, before `temperature`, `top_k` and `top_p`."""
    length: Int[Array, "batch"]
    """How many tokens were drawn, the end included."""


class _SampleState(NamedTuple):
    time: Int[Array, ""]
    state: PyTree
    previous: Int[Array, "batch"]
    alive: Bool[Array, "batch"]
    drawn: Samples


class Sampling(NamedTuple):
    temperature: float = 1.0
    """0 always takes the likeliest token."""
    top_k: int | None = None
    top_p: float = 1.0
    """Keep the fewest tokens that hold this much of the probability (Holtzman 2020)."""

    def bounded(self) -> "Sampling":
        """Within what float32 can compute. A temperature below 1e-5 is greedy."""
        temperature = 0 if self.temperature < 1e-5 else min(self.temperature, 1e30)
        return Sampling(temperature, self.top_k, max(self.top_p, 1e-30))

    def draw(self, key: PRNGKeyArray, logits: Float[Array, "tokens"]) -> Int[Array, ""]:
        """By the Gumbel-max trick, with noise for each token. Logits that are rounded another way,
        as in a batch of another size, then give the same token."""
        if not self.temperature:
            return logits.argmax()
        logits, ids = logits.astype(jnp.float32) / self.temperature, jnp.arange(len(logits))
        noise = -jnp.log(-jnp.log(jnp.maximum(quick_uniform(key, logits.shape), 2.0**-25)))
        if self.top_k:
            logits, ids = jax.lax.top_k(logits, min(self.top_k, len(ids)))
            noise = noise[ids]
        if self.top_p < 1:
            logits = jnp.where(_nucleus(jax.nn.softmax(logits), self.top_p), logits, -jnp.inf)
        noisy = logits + noise
        return ids[(noisy == noisy.max()).argmax()]  # inside argmax, XLA takes logs one by one


def _nucleus(probabilities: Float[Array, "tokens"], top_p: float) -> Bool[Array, "tokens"]:
    """The fewest tokens that hold `top_p`. A sort would take longer than the model, so the least
    probability among them is found a bit at a time: positive floats are in their bits' order."""
    bits = probabilities.view(jnp.int32)

    def try_bit(index: Array, least: Array) -> Array:
        higher = least | 2**30 >> index.astype(jnp.int32)
        return jnp.where(probabilities.sum(where=bits >= higher) >= top_p, higher, least)

    least = jax.lax.fori_loop(0, 31, try_bit, jnp.int32(0))
    above, tied = bits > least, bits == least
    before = probabilities.sum(where=above) + (tied.cumsum() - 1) * probabilities
    return above | tied & (before < top_p)


def sample(
    step: Step,
    state: PyTree,
    limits: Int[Array, "batch"],
    *,
    key: PRNGKeyArray,
    end: int | Sequence[int],
    steps: int,
    start: Int[Array, "batch"] | None = None,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float = 1.0,
) -> Samples:
    """For each text, a sequence that is drawn from the model. It stops when all have ended.

    Args:
        step: `(state, previous tokens [batch], time) -> (log-probabilities [batch, vocabulary],
            state)`, as for `beam_search`.
        state: Any tree of arrays, or None.
        limits: [batch], the most tokens of each text. At most `steps`. A text that reaches its
            limit stops without an end token.
        key: A random key, or one for each text: then no text depends on its batch.
        end: The token that closes a sequence, or several that do.
        steps: The length of the result's rows.
        start: [batch], the token before each text's first, such as a prompt's last; by default
            `end`.
        temperature: Divides the log-probabilities; 0 always takes the likeliest token.
        top_k: Draw only among this many likeliest tokens.
        top_p: Draw only among the fewest that hold this much of the probability (Holtzman 2020).

    Returns:
        `tokens` [batch, steps], their log-probability `score` [batch], and `length` [batch].
    """
    if not (temperature >= 0 and 0 < top_p <= 1 and (top_k is None or top_k >= 1)):
        raise ValueError(
            "temperature must be at least 0, top_k at least 1 or None, and top_p above 0 and at"
            f" most 1, not {temperature}, {top_k} and {top_p}."
        )
    require_room(state, steps)
    draw = Sampling(temperature, top_k, top_p).bounded().draw
    return sample_with(draw, step, state, limits, key, end, steps, start)


def sample_with(
    draw: Callable[[PRNGKeyArray, Float[Array, "tokens"]], Int[Array, ""]],
    step: Step,
    state: PyTree,
    limits: Int[Array, "batch"],
    key: PRNGKeyArray,
    end: int | Sequence[int],
    steps: int,
    start: Int[Array, "batch"] | None = None,
) -> Samples:
    """`sample`, with any way to draw a token."""
    limits, ends = jnp.minimum(jnp.asarray(limits), steps), jnp.array(end, jnp.int32, ndmin=1)
    batch, keys = len(limits), _key_for_each(key, len(limits))

    def extend(loop: _SampleState) -> _SampleState:
        time, alive, (tokens, score, length) = loop.time, loop.alive, loop.drawn
        following, state = step(loop.state, loop.previous, time)
        token = jax.vmap(draw)(jax.vmap(jax.random.fold_in, (0, None))(keys, time), following)
        token = jnp.where(alive, token, 0).astype(jnp.int32)
        score += jnp.where(alive, following[jnp.arange(batch), token], 0).astype(score.dtype)
        drawn = Samples(tokens.at[:, time].set(token), score, length + alive)
        alive &= (time + 1 < limits) & ~jnp.isin(token, ends)
        return _SampleState(time + 1, state, token, alive, drawn)

    previous = jnp.full(batch, ends[0] if start is None else start, jnp.int32)
    zeros = jnp.zeros(batch, jnp.int32)
    empty = Samples(jnp.zeros((batch, steps), jnp.int32), zeros.astype(jnp.float32), zeros)
    first = _SampleState(jnp.int32(0), state, previous, limits > 0, empty)
    return jax.lax.while_loop(lambda loop: loop.alive.any(), extend, first).drawn


def prompt_keys(
    prompts: Sequence[Int[np.ndarray, "length"]], seed: int
) -> Int[np.ndarray, "prompts 2"]:
    """A prompt's key depends on the seed, itself, and how many copies of it come before."""
    seen: Counter[int] = Counter()
    keys = np.zeros((len(prompts), 2), np.uint32)
    for row, prompt in enumerate(prompts):
        seen[mark := zlib.crc32(prompt.tobytes())] += 1
        keys[row] = np.random.SeedSequence([seed, mark, seen[mark]]).generate_state(2)
    return keys


def _key_for_each(key: PRNGKeyArray, batch: int) -> PRNGKeyArray:
    if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.wrap_key_data(key)
    if key.shape not in ((), (batch,)):
        raise ValueError(f"key has the shape {key.shape}. Give one key, or {batch}: one a text.")
    return key if key.shape else jax.random.split(key, batch)
