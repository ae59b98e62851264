"""Training ULMFiT's classifier, and asking it for probabilities. It reads texts of any length."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from wordlab.research import shards
from wordlab.research.algorithms.class_loss import cross_entropy
from wordlab.research.algorithms.gradient_descent import Loss
from wordlab.research.algorithms.transfer import Depth
from wordlab.research.data.text.batching import LabelledBatch
from wordlab.research.data.text.vocabulary import Vocabulary
from wordlab.research.models.dtypes import Dtype, with_dtype
from wordlab.research.tasks.language.classifier import PoolingClassifier, PoolingState
from wordlab.research.tasks.language.networks import Rates, Tokens
from wordlab.research.tasks.language.streams import END, Stream
from wordlab.research.train.precision import with_exact_products
from wordlab.research.train.state import Hyper, Metrics

CHUNK = 32
_TEXTS_AT_ONCE = 128


def encode(words: Vocabulary, texts: Sequence[str]) -> list[Stream]:
    """Each text as the language model met it: after the end of another."""
    return [np.insert(words.lookup(words.split(text)), 0, END) for text in texts]


def layer_depth(layers: int, under_head: bool) -> Depth:
    """In a classifier, the head is on top and the embeddings are at the bottom. A language model's
    embeddings are its output, and so its top."""

    def depth(path: str) -> int:
        if cell := re.search(r"cells_(\d+)", path):
            return layers - int(cell[1]) - (not under_head)
        return layers + 1 if path.startswith("encoder/") else 0

    return depth


def initial_weights(model: PoolingClassifier, key: PRNGKeyArray, encoder: PyTree | None) -> PyTree:
    fresh: Any = model.init(key, jnp.ones((1, 1), jnp.int32))["params"]
    return {**fresh, "encoder": encoder or fresh["encoder"]}


def logits_of(
    model: PoolingClassifier, params: PyTree, tokens: Tokens, rates: Rates, key: PRNGKeyArray | None
) -> Float[Array, "batch classes"]:
    """Every chunk has the same dropout masks. One of only padding is skipped, and the gradient
    recomputes the others, so that a long text needs little more memory than a short one."""
    apply: Any = partial(
        model.apply, {"params": params}, rngs={} if key is None else {"dropout": key}
    )

    @partial(jax.checkpoint, prevent_cse=False)
    def read(summary: PoolingState, chunk: Tokens) -> tuple[PoolingState, None]:
        absorb = partial(apply, summary, chunk, rates, method="absorb")
        return jax.lax.cond(chunk.any(), absorb, lambda: summary), None

    tokens = jnp.pad(tokens, ((0, 0), (0, -tokens.shape[1] % CHUNK)))
    chunks = tokens.reshape(len(tokens), -1, CHUNK).swapaxes(0, 1)
    summary, _ = jax.lax.scan(read, apply(len(tokens), method="blank"), chunks)
    return apply(summary, rates, method="logits")


def pooling_loss(model: PoolingClassifier, dtype: Dtype = None) -> Loss:
    """Cross-entropy. Training computes in `dtype`."""

    def loss(
        params: PyTree, batch: LabelledBatch, hyper: Hyper, key: PRNGKeyArray | None
    ) -> tuple[Float[Array, ""], Metrics]:
        network, rates = (model, {}) if key is None else (with_dtype(model, dtype), hyper)
        logits = logits_of(network, params, jnp.asarray(batch.tokens), rates, key)
        return cross_entropy(logits, batch.labels, batch.weights)

    return loss


@partial(shards.jit, static_argnums=(0, 1))
@with_exact_products
def _apply(model: PoolingClassifier, method: str, params: PyTree, *inputs: Any) -> Any:
    return model.apply({"params": params}, *inputs, {}, method=method)


def probabilities(
    model: PoolingClassifier, params: PyTree, texts: Sequence[Stream]
) -> Float[np.ndarray, "texts classes"]:
    """Texts of like length go together, a chunk at a time, so one compiled shape serves all."""
    params, rows = shards.device_put(params), _TEXTS_AT_ONCE if len(texts) > 16 else 4
    order = np.argsort([len(text) for text in texts], kind="stable")
    result = np.zeros((len(texts), model.classes), np.float32)
    for start in range(0, len(order), rows):
        chosen = order[start : start + rows]
        tokens = np.zeros((rows, -(-len(texts[chosen[-1]]) // CHUNK) * CHUNK), np.int32)
        for line, text in zip(tokens, chosen, strict=False):
            line[: len(texts[text])] = texts[text]
        summary = model.apply({"params": params}, rows, method="blank")
        for chunk in np.split(tokens, tokens.shape[1] // CHUNK, axis=1):
            summary = _apply(model, "absorb", params, summary, chunk)
        result[chosen] = jax.nn.softmax(_apply(model, "logits", params, summary))[: len(chosen)]
    return result
