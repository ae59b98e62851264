"""Training a `Translator`, and asking it for translations and for its attention."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from wordlab.research.algorithms.decoding import beam_search
from wordlab.research.algorithms.gradient_descent import Loss
from wordlab.research.algorithms.token_loss import token_loss
from wordlab.research.data.text.batching import Buckets, Tokens
from wordlab.research.data.text.subwords import END
from wordlab.research.data.text.vocabulary import PADDING
from wordlab.research.models.dtypes import Dtype, upcast, with_dtype
from wordlab.research.models.translator import Translator
from wordlab.research.train.state import Hyper, Metrics

_SPARE_TOKENS = 8
_TOKENS_IN_SEARCH = 4096


def side_by_side(source: Tokens, target: Tokens) -> Int[np.ndarray, "length 2"]:
    """A pair as one sequence, so that it is bucketed by its longer side."""
    both = np.full((max(len(source), len(target)), 2), PADDING, np.int32)
    both[: len(source), 0], both[: len(target), 1] = source, target
    return both


def _previous(target: Int[Array, "batch time"]) -> Int[Array, "batch time"]:
    return jnp.pad(target[:, :-1], ((0, 0), (1, 0)), constant_values=END)


def initial_weights(model: Translator, key: PRNGKeyArray, fixed: None = None) -> PyTree:
    tokens = jnp.full((1, 1), END)
    return model.init(key, tokens, tokens)["params"]


def translation_loss(model: Translator, dtype: Dtype = None) -> Loss:
    """Teacher forcing, on batches of pairs that are `side_by_side`. Training is in `dtype`."""

    def loss(
        params: PyTree, pairs: Int[Array, "batch time 2"], hyper: Hyper, key: PRNGKeyArray | None
    ) -> tuple[Float[Array, ""], Metrics]:
        source, target = pairs[..., 0], pairs[..., 1]
        if key is None:
            bound, rate = model.bind({"params": params}), None
        else:
            bound = with_dtype(model, dtype).bind({"params": params}, rngs={"dropout": key})
            rate = hyper["dropout"]
        features = upcast(bound.features(source, _previous(target), rate))
        return token_loss(features, bound.output_table(), target, hyper["label_smoothing"])

    return loss


class Search(NamedTuple):
    beams: int
    length_penalty: float
    stretch: float
    """How many times as long as its source a translation may be, beside a few spare tokens."""
    longest: int

    def limit(self, lengths: Any) -> Any:
        """The most tokens in a translation, its end included."""
        allowed = np.ceil(self.stretch * np.asarray(lengths)).astype(np.int32) + _SPARE_TOKENS
        return np.minimum(allowed, self.longest)


def stretch_of(pairs: Sequence[Int[np.ndarray, "length 2"]]) -> float:
    """A `Search.stretch` with room to spare for all but a thousandth of these pairs."""
    source, target = np.array([np.count_nonzero(pair, axis=0) for pair in pairs]).T
    return max(1.5, 1.25 * float(np.quantile((target - _SPARE_TOKENS) / source, 0.999)))


@partial(jax.jit, static_argnums=(0, 1))
def _search(
    model: Translator,
    search: Search,
    params: PyTree,
    source: Int[Array, "batch time"],
    limits: Int[Array, "batch"],
) -> Int[Array, "batch steps"]:
    apply: Any = partial(model.apply, {"params": params})
    steps = int(search.limit(source.shape[1]))
    memory, state = jax.tree.map(
        lambda leaf: leaf.repeat(search.beams, axis=0),
        apply(source, steps, method="start_decoding"),
    )

    def step(state: PyTree, previous: Array, time: Array) -> tuple[Array, PyTree]:
        logits, state = apply(memory, state, previous, time, method="decode_step")
        return jax.nn.log_softmax(logits.at[:, PADDING].set(-jnp.inf)), state

    sizes = {"beams": search.beams, "steps": steps}
    return beam_search(step, state, limits, end=END, alpha=search.length_penalty, **sizes).tokens


def translate(
    model: Translator,
    params: PyTree,
    sources: Sequence[Tokens],
    search: Search,
    batch_tokens: int = _TOKENS_IN_SEARCH,
) -> list[Tokens]:
    """Each source's translation, in their order. Like a source, it closes with `END`."""
    params = jax.device_put(params)
    found: dict[int, Tokens] = {}
    for rows, source in Buckets(sources, batch_tokens // search.beams, by_tokens=True).in_order():
        limits = np.where(rows >= 0, search.limit(np.count_nonzero(source, axis=1)), 1)
        tokens = np.asarray(_search(model, search, params, source, limits))
        found.update((row, line[line != PADDING]) for row, line in zip(rows, tokens, strict=True))
    return [found[row] for row in range(len(sources))]


@partial(jax.jit, static_argnums=0)
def _attention(model: Translator, params: PyTree, pairs: Int[Array, "batch time 2"]) -> Any:
    inputs = pairs[..., 0], _previous(pairs[..., 1])
    _, sown = model.apply({"params": params}, *inputs, mutable="intermediates")
    return sown.get("intermediates", {})


def source_attention(
    model: Translator, params: PyTree, pairs: Sequence[tuple[Tokens, Tokens]]
) -> list[Float[np.ndarray, "layers heads target source"]]:
    """Where in its source the model looked for each token of a target; empty without attention."""
    joined = [side_by_side(*pair) for pair in pairs]
    longest = max(map(len, joined))
    batch = np.stack([np.pad(both, ((0, longest - len(both)), (0, 0))) for both in joined])
    sown = flatten_dict(_attention(model, params, batch), sep="/")
    names = sorted((name for name in sown if "source" in name), key=lambda name: (len(name), name))
    if not names:
        return []
    maps = np.stack([sown[name][0] for name in names], axis=1)
    return [own[..., : len(t), : len(s)] for own, (s, t) in zip(maps, pairs, strict=True)]
