"""Asking a `Translator` about token ids: its translations, a pair's probability, its attention."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from wordlab.research import shards
from wordlab.research.algorithms.attention_weights import stack_layers
from wordlab.research.algorithms.decoding import Hypotheses, beam_search
from wordlab.research.data.text.batching import Buckets, Tokens
from wordlab.research.data.text.subwords import END
from wordlab.research.data.text.vocabulary import PADDING
from wordlab.research.models.translator import Logits, Translator
from wordlab.research.tasks.translation.training import shift_right, stack_pair
from wordlab.research.train.precision import with_exact_products

AttentionKind = Literal["cross", "encoder", "decoder"]

_SOWN_AS = {"cross": "source", "encoder": "encoder/.*own/", "decoder": "decoder/.*own/"}
_SPARE_TOKENS = 8
_TOKENS_IN_SEARCH, _TOKENS_SCORED, _TOKENS_SHOWN = 4096, 1024, 256


class BeamSettings(NamedTuple):
    beams: int
    length_penalty: float
    stretch: float
    """How many times as long as its source a translation may be, beside a few spare tokens."""
    longest: int
    n_best: int = 1

    def limit(self, lengths: Any) -> Any:
        """The most tokens in a translation, its end included."""
        allowed = np.ceil(self.stretch * np.asarray(lengths)).astype(np.int32) + _SPARE_TOKENS
        return np.minimum(allowed, self.longest)


def stretch_of(pairs: Sequence[Int[np.ndarray, "length 2"]]) -> float:
    """A `BeamSettings.stretch` with room to spare for all but a thousandth of these pairs."""
    source, target = np.array([np.count_nonzero(pair, axis=0) for pair in pairs]).T
    return max(1.5, 1.25 * float(np.quantile((target - _SPARE_TOKENS) / source, 0.999)))


def _log_softmax(logits: Logits) -> Logits:
    """Padding is never written."""
    return jax.nn.log_softmax(logits.at[..., PADDING].set(-jnp.inf))


@partial(shards.jit, static_argnums=(0, 1))
@with_exact_products
def _search(
    model: Translator,
    search: BeamSettings,
    params: PyTree,
    source: Int[Array, "batch time"],
    limits: Int[Array, "batch"],
) -> Hypotheses:
    apply: Any = partial(model.apply, {"params": params})
    steps = int(search.limit(source.shape[1]))
    memory, state = jax.tree.map(
        lambda leaf: leaf.repeat(search.beams, axis=0),
        apply(source, steps, method="start_decoding"),
    )

    def step(state: PyTree, previous: Array, time: Array) -> tuple[Array, PyTree]:
        logits, state = apply(memory, state, previous, time, method="decode_step")
        return _log_softmax(logits), state

    sizes: Any = {"beams": search.beams, "steps": steps, "n_best": search.n_best}
    return beam_search(step, state, limits, end=END, alpha=search.length_penalty, **sizes)


def translate(
    model: Translator,
    params: PyTree,
    sources: Sequence[Tokens],
    search: BeamSettings,
    batch_tokens: int = _TOKENS_IN_SEARCH,
) -> list[list[tuple[Tokens, float]]]:
    """Each source's best translations, with their scores. Like a source, each closes with `END`."""
    params = shards.device_put(params)
    found = {}
    for rows, source in Buckets(sources, batch_tokens // search.beams, by_tokens=True).in_order():
        limits = np.where(rows >= 0, search.limit(np.count_nonzero(source, axis=1)), 1)
        tokens, scores = jax.device_get(_search(model, search, params, source, limits))
        for row, lines, values in zip(rows, tokens, scores, strict=True):
            count = max(np.isfinite(values).sum(), 1)
            best = zip(lines[:count], values.tolist(), strict=False)
            found[row] = [(line[line != PADDING], score) for line, score in best]
    return [found[row] for row in range(len(sources))]


@partial(shards.jit, static_argnums=0)
@with_exact_products
def _forced(
    model: Translator, params: PyTree, pairs: Int[Array, "batch time 2"]
) -> Float[Array, "batch time"]:
    source, target = pairs[..., 0], pairs[..., 1]
    logits: Any = model.apply({"params": params}, source, shift_right(target))
    chosen = jnp.take_along_axis(_log_softmax(logits), target[..., None], axis=-1)[..., 0]
    return jnp.where(target == PADDING, 0, chosen)


def log_probabilities(
    model: Translator, params: PyTree, pairs: Sequence[tuple[Tokens, Tokens]]
) -> Float[np.ndarray, "pairs"]:
    """log p(target | source), by forced decoding."""
    params, found = shards.device_put(params), np.zeros(len(pairs))
    joined = [stack_pair(*pair) for pair in pairs]
    for rows, batch in Buckets(joined, _TOKENS_SCORED, by_tokens=True).in_order():
        sums = np.asarray(_forced(model, params, batch)).sum(axis=1, dtype=float)
        found[rows[rows >= 0]] = sums[rows >= 0]
    return found


@partial(shards.jit, static_argnums=(0, 1))
@with_exact_products
def _attention(
    model: Translator, kind: AttentionKind, params: PyTree, pairs: Int[Array, "batch time 2"]
) -> Any:
    inputs = pairs[..., 0], shift_right(pairs[..., 1])
    _, sown = model.apply({"params": params}, *inputs, mutable="intermediates")
    return stack_layers(sown, _SOWN_AS[kind])


def attention_weights(
    model: Translator,
    params: PyTree,
    pairs: Sequence[tuple[Tokens, Tokens]],
    kind: AttentionKind = "cross",
) -> list[Float[np.ndarray, "layers heads queries keys"]]:
    """An array for each pair, or none at all if the model has no such attention."""
    params, found = shards.device_put(params), {}
    joined = [stack_pair(*pair) for pair in pairs]
    for rows, batch in Buckets(joined, _TOKENS_SHOWN, by_tokens=True).in_order():
        if (maps := _attention(model, kind, params, batch)) is None:
            return []
        for row, weights in zip(rows[rows >= 0], np.asarray(maps), strict=False):
            source, target = map(len, pairs[row])
            queries = source if kind == "encoder" else target
            keys = target if kind == "decoder" else source
            found[row] = weights[..., :queries, :keys].copy()
    return [found[row] for row in range(len(pairs))]
