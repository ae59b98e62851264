"""Training a language model with its state carried on, scoring it, and letting it write."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from wordlab.research import shards
from wordlab.research.algorithms.gradient_descent import descend, moving_average
from wordlab.research.algorithms.optimizers import Optimizer
from wordlab.research.algorithms.sampling import Sampling, prompt_keys, sample_with
from wordlab.research.algorithms.token_loss import sampled_loss
from wordlab.research.algorithms.update import of_whole_batch
from wordlab.research.data.text.batching import Buckets
from wordlab.research.data.text.vocabulary import PADDING, UNKNOWN
from wordlab.research.models.dtypes import Dtype, upcast, with_dtype
from wordlab.research.tasks.language.networks import AwdLstm, LanguageModel
from wordlab.research.tasks.language.streams import END, Stream, Windows
from wordlab.research.train.precision import with_exact_products
from wordlab.research.train.state import Algorithm, Metrics, TrainState

_PROMPTS_AT_ONCE = 16


def unigram_probabilities(stream: Stream, words: int) -> Float[np.ndarray, "words"]:
    return (np.bincount(stream, minlength=words) + 1) / (len(stream) + words)


def unigram_start(stream: Stream, words: int) -> PyTree:
    """Weights to start from: a bias that already knows how common each word is."""
    return {"bias": np.log(unigram_probabilities(stream, words)).astype(np.float32)}


def with_new_words(weights: PyTree, old_ids: Int[np.ndarray, "words"]) -> PyTree:
    """The weights for another vocabulary. A word whose old id is -1 starts from the mean."""
    tables = {name: shards.fetched(weights[name]) for name in ("embedding", "bias")}
    grown = {name: np.concatenate([x, x.mean(axis=0)[None]])[old_ids] for name, x in tables.items()}
    return {**weights, **grown}


@partial(shards.jit, static_argnums=0)
@with_exact_products
def score(
    model: LanguageModel, params: PyTree, windows: Int[Array, "windows rows length"]
) -> tuple[Float[Array, "windows"], Int[Array, "windows"]]:
    """Each window's summed loss, by the full softmax, and its number of targets."""

    def read(carry: PyTree, window: Array) -> tuple[PyTree, Any]:
        features, carry = model.apply({"params": params}, window[:, :-1], carry, {})
        output = params["embedding"], params["bias"]
        return carry, sampled_loss(features, *output, window[:, 1:], 0, None)["loss"]

    start = model.apply({"params": params}, windows.shape[1], method="start")
    return jax.lax.scan(read, start, windows)[1]


def perplexity(model: LanguageModel, params: PyTree, windows: Windows) -> float:
    sums, counts = jax.device_get(score(model, params, windows.once()))
    return float(np.exp(sums.sum(dtype=float) / counts.sum()))


def language_modelling(
    model: LanguageModel,
    optimizer: Optimizer,
    rows: int,
    candidates: int,
    horizon: int,
    dtype: Dtype = None,
) -> Algorithm:
    """`fixed` holds the weights that do not start at random. `extra` holds each row's state, and
    the moving average of the weights that is evaluated and kept. Training computes in `dtype`."""

    def init(state: TrainState, given: PyTree) -> TrainState:
        fresh = model.init(state.rng("init"), jnp.zeros((1, 1), jnp.int32))
        params = {**fresh["params"], **given}
        carry = model.apply({"params": params}, rows, method="start")
        extra = {"carry": carry, "average": params}
        return state._replace(
            params=params, opt_state=optimizer(state.hyper).init(params), extra=extra
        )

    def loss(
        params: PyTree, state: TrainState, batch: Array
    ) -> tuple[Array, tuple[Metrics, PyTree]]:
        rngs = {"dropout": state.rng("drop")}
        bound = with_dtype(model, dtype).bind({"params": params}, rngs=rngs)
        hyper, real = state.hyper, batch[:, -1] != PADDING
        raw, carry = bound(batch[:, :-1], jax.tree.map(shards.local, state.extra["carry"]), hyper)
        raw = upcast(raw)
        penalty, features = jnp.float32(0), raw
        if isinstance(model, AwdLstm):
            features = bound.drop_locked(raw, hyper["dropout"])
            by_row = hyper["activation_penalty"] * jnp.mean(features**2, axis=(1, 2))
            by_row += hyper["temporal_penalty"] * jnp.mean(jnp.diff(raw, axis=1) ** 2, axis=(1, 2))
            penalty = jnp.sum(by_row * real) / jnp.maximum(real.sum(), 1)
        output = params["embedding"], params["bias"]
        metrics = sampled_loss(features, *output, batch[:, 1:], candidates, state.rng("words"))
        total, count = metrics["loss"]
        return total / jnp.maximum(count, 1) + penalty, (metrics, carry)

    def step(state: TrainState, batch: Array, given: PyTree) -> tuple[TrainState, Metrics]:
        grads, (metrics, carry) = jax.grad(loss, has_aux=True)(state.params, state, batch)
        grads, metrics = of_whole_batch(grads, metrics)
        carry = jax.tree.map(partial(shards.all_gather, rows=rows), carry)
        state = descend(state, grads, optimizer)
        average = moving_average(state, state.extra["average"], horizon)
        return state._replace(extra={"carry": carry, "average": average}), metrics

    def evaluate(state: TrainState, windows: Array, given: PyTree) -> Metrics:
        sums, counts = score(model, state.extra["average"], windows)
        return {"validation_loss": (sums.sum(), counts.sum())}

    return Algorithm(init, step, evaluate, weights=lambda state: state.extra["average"])


def _draw_in_order(
    sampling: Sampling, key: PRNGKeyArray, logits: Float[Array, "tokens"]
) -> Int[Array, ""]:
    """`Sampling.draw` by cumulative probability, on which the samples of stored runs depend."""
    if not sampling.temperature:
        return logits.argmax()
    logits, ids = logits / sampling.temperature, jnp.arange(len(logits))
    if sampling.top_k or sampling.top_p < 1:
        logits, ids = jax.lax.top_k(logits, min(sampling.top_k or len(ids), len(ids)))
    if sampling.top_p < 1:
        probabilities = jax.nn.softmax(logits)
        before = probabilities.cumsum() - probabilities
        logits = jnp.where(before < sampling.top_p, logits, -jnp.inf)
    return ids[jax.random.choice(key, len(ids), p=jax.nn.softmax(logits))]


@partial(shards.jit, static_argnums=(0, 1, 2))
@with_exact_products
def _write(
    model: LanguageModel,
    sampling: Sampling,
    most: int,
    params: PyTree,
    keys: PRNGKeyArray,
    prompts: Int[Array, "rows length"],
) -> Int[Array, "rows steps"]:
    apply: Any = partial(model.apply, {"params": params})
    lengths = jnp.count_nonzero(prompts, axis=1)

    def step(state: PyTree, previous: Array, time: Array) -> tuple[Array, PyTree]:
        """It repeats the prompt, and then writes at least one word, and no unknown one."""
        features, state = apply(state, previous, time, method="advance")
        ids, written = jnp.arange(model.vocabulary), (time - lengths)[:, None]
        barred = jnp.where(ids == END, written < 1, ids <= UNKNOWN)
        given = prompts.at[:, time].get(mode="fill", fill_value=PADDING)[:, None]
        barred = jnp.where(written < 0, ids != given, barred)
        return jnp.where(barred, -jnp.inf, apply(features, method="logits")), state

    state, steps = apply(len(prompts), method="begin"), prompts.shape[1] + most
    draw = partial(_draw_in_order, sampling)
    return sample_with(draw, step, state, lengths + most, keys, END, steps).tokens


def continuations(
    model: LanguageModel,
    params: PyTree,
    prompts: Sequence[Stream],
    sampling: Sampling,
    most: int,
    seed: int,
) -> list[Stream]:
    keys = prompt_keys(prompts, seed)
    params, found = shards.device_put(params), dict[int, Stream]()
    for rows, batch in Buckets(prompts, _PROMPTS_AT_ONCE).in_order():
        lines = np.asarray(_write(model, sampling, most, params, keys[rows], batch))
        found.update(zip(rows, lines, strict=True))
    written = (found[row][len(prompt) :] for row, prompt in enumerate(prompts))
    return [line[(line != PADDING) & (line != END)] for line in written]
