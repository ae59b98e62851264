"""Training a `NeuralClassifier`, and asking it for probabilities."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from wordlab.research import shards
from wordlab.research.algorithms.class_loss import cross_entropy
from wordlab.research.algorithms.gradient_descent import Loss
from wordlab.research.data.text.batching import Buckets, LabelledBatch, Tokens
from wordlab.research.data.text.vocabulary import PADDING, UNKNOWN
from wordlab.research.models.dtypes import Dtype, with_dtype
from wordlab.research.tasks.classification.network import NeuralClassifier
from wordlab.research.train.precision import with_exact_products
from wordlab.research.train.state import Hyper, Metrics


def _word_dropout(
    key: PRNGKeyArray, tokens: Int[Array | np.ndarray, "batch time ids"], rate: Float[Array, ""]
) -> Int[Array, "batch time ids"]:
    """Make some words unknown. All of those keep their shape, and half of them their letters."""
    # A draw depends only on its place, so the blank rows that pad a batch change no other.
    draw = shards.local(
        jax.random.uniform(key, (len(tokens) * shards.axis_size(), tokens.shape[1], 1))
    )
    word, shape, letters = tokens[..., :1], tokens[..., 1:2], tokens[..., 2:]
    word = jnp.where((draw < rate) & (word != PADDING), UNKNOWN, word)
    return jnp.concatenate([word, shape, jnp.where(draw < rate / 2, 0, letters)], axis=-1)


def classifier_loss(model: NeuralClassifier, dtype: Dtype = None) -> Loss:
    """Cross-entropy. Training computes in `dtype`, and hides words at random, which also teaches
    the unknown word."""

    def loss(
        params: PyTree, batch: LabelledBatch, hyper: Hyper, key: PRNGKeyArray | None
    ) -> tuple[Float[Array, ""], Metrics]:
        network, tokens, noise = model, batch.tokens, {}
        if key is not None:
            network = with_dtype(model, dtype)
            word_key, dropout_key = jax.random.split(key)
            tokens = _word_dropout(word_key, tokens, hyper["word_dropout"])
            noise = {"dropout": hyper["dropout"], "rngs": {"dropout": dropout_key}}
        logits: Any = network.apply({"params": params}, tokens, **noise)  # type: ignore[arg-type]
        return cross_entropy(logits, batch.labels, batch.weights)

    return loss


def initial_weights(
    model: NeuralClassifier, key: PRNGKeyArray, vectors: Float[Array, "words size"] | None
) -> PyTree:
    """Random, but for the rows of `vectors` that are not zero."""
    params: Any = model.init(key, np.ones((1, 1, 2), np.int32))["params"]
    if vectors is not None:
        given = vectors.any(axis=1, keepdims=True)
        params["embed"]["embedding"] = jnp.where(given, vectors, params["embed"]["embedding"])
    return params


@partial(shards.jit, static_argnums=0)
@with_exact_products
def _softmax(
    model: NeuralClassifier, params: PyTree, tokens: Int[Array, "batch time ids"]
) -> Array:
    return jax.nn.softmax(model.apply({"params": params}, tokens))  # type: ignore[arg-type]


def probabilities(
    model: NeuralClassifier, params: PyTree, sequences: Sequence[Tokens], batch_size: int = 64
) -> Float[np.ndarray, "texts classes"]:
    """A row for each sequence, in their order."""
    params = shards.device_put(params)
    result = np.zeros((len(sequences), model.classes), np.float32)
    for rows, tokens in Buckets(sequences, batch_size).in_order():
        result[rows[rows >= 0]] = np.asarray(_softmax(model, params, tokens))[rows >= 0]
    return result
