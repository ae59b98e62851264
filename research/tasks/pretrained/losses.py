"""An encoder's losses: masked words with the next sentence, classes, and a score."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, Shaped

from wordlab.research.algorithms.class_loss import cross_entropy
from wordlab.research.algorithms.gradient_descent import Loss
from wordlab.research.data.text.packing import Packed
from wordlab.research.models.dtypes import Dtype, upcast, with_dtype
from wordlab.research.models.encoders.bert import Bert
from wordlab.research.tasks.pretrained.pretraining import Cloze
from wordlab.research.train.state import Hyper, Metrics


class LabelledRows(NamedTuple):
    packed: Packed
    labels: Shaped[Any, "rows slots"]
    """Classes, or scores."""


def labelled(packed: Packed, labels: Shaped[np.ndarray, "texts"]) -> LabelledRows:
    return LabelledRows(packed, labels[packed.texts].astype(f"{labels.dtype.kind}4"))


def default_learning_rate(width: int) -> float:
    """The paper's 3e-5 at its width of 768. Narrower models want more, about 3e-4 at 128."""
    return 3e-5 * (768 / width) ** 1.3


def initial_weights(model: Bert, key: PRNGKeyArray, given: PyTree) -> PyTree:
    """Those that are given, and random ones for the rest."""
    fresh = model.init(key, jnp.zeros((1, 1), jnp.int32))["params"]
    return {name: given.get(name, part) for name, part in fresh.items()}


def gather_positions(
    states: Float[Array, "rows time width"], places: Int[Array, "rows places"]
) -> Float[Array, "rows places width"]:
    return jnp.take_along_axis(states, places[..., None], axis=1)


def _pooled(
    model: Bert, states: Float[Array, "rows time width"], packed: Packed
) -> Float[Array, "rows slots width"]:
    """What the classifier reads of each text."""
    if model.config.pooling == "cls":
        return gather_positions(states, packed.starts)
    member = packed.owners[:, None] == jnp.arange(packed.starts.shape[1])[:, None]
    return member @ upcast(states) / jnp.maximum(member.sum(axis=-1, keepdims=True), 1)


def bound(
    model: Bert, dtype: Dtype, params: PyTree, hyper: Hyper, key: PRNGKeyArray | None
) -> tuple[Bert, Any]:
    """Training has a key, and computes in `dtype`."""
    if key is None:
        return model.bind({"params": params}), None
    return with_dtype(model, dtype).bind({"params": params}, rngs={"dropout": key}), hyper[
        "dropout"
    ]


def class_loss(model: Bert, dtype: Dtype = None) -> Loss:
    def loss(
        params: PyTree, batch: LabelledRows, hyper: Hyper, key: PRNGKeyArray | None
    ) -> tuple[Float[Array, ""], Metrics]:
        (bert, dropout), packed = bound(model, dtype, params, hyper, key), batch.packed
        states = bert(packed.tokens, dropout=dropout, **packed.ids())
        logits = bert.class_logits(_pooled(model, states, packed), dropout)
        return cross_entropy(logits, batch.labels, packed.texts >= 0)

    return loss


def score_loss(model: Bert, dtype: Dtype = None) -> Loss:
    """The mean squared error."""

    def loss(
        params: PyTree, batch: LabelledRows, hyper: Hyper, key: PRNGKeyArray | None
    ) -> tuple[Float[Array, ""], Metrics]:
        (bert, dropout), packed = bound(model, dtype, params, hyper, key), batch.packed
        states, real = bert(packed.tokens, dropout=dropout, **packed.ids()), packed.texts >= 0
        scores = bert.class_logits(_pooled(model, states, packed), dropout)[..., 0]
        total, count = ((scores - batch.labels) ** 2 * real).sum(), real.sum()
        return total / jnp.maximum(count, 1), {"loss": (total, count)}

    return loss


def pretraining_loss(model: Bert, dtype: Dtype = None) -> Loss:
    """Each hidden word bears its example's loss on the next sentence, so both are one mean."""

    def loss(
        params: PyTree, batch: Cloze, hyper: Hyper, key: PRNGKeyArray | None
    ) -> tuple[Float[Array, ""], Metrics]:
        (bert, dropout), packed = bound(model, dtype, params, hyper, key), batch.packed
        states, hidden = bert(packed.tokens, dropout=dropout, **packed.ids()), batch.words >= 0
        logits = bert.word_logits(gather_positions(states, batch.places))
        words, metrics = cross_entropy(logits, jnp.maximum(batch.words, 0), hidden)
        if not model.config.next_sentence:
            return words, metrics

        logits = bert.next_logits(gather_positions(states, packed.starts))
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.apart)
        owners = jnp.take_along_axis(packed.owners, batch.places, axis=1)
        borne = jnp.take_along_axis(losses, owners, axis=1) * hidden
        for name, value in cross_entropy(logits, batch.apart, packed.texts >= 0)[1].items():
            metrics[f"next_sentence_{name}"] = value
        return words + borne.sum() / jnp.maximum(hidden.sum(), 1), metrics

    return loss
