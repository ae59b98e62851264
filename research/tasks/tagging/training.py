"""A `Tagger`'s loss, and its best tags for sentences of any length."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from wordlab.research import shards
from wordlab.research.algorithms.gradient_descent import Loss
from wordlab.research.data.text.spans import Entity
from wordlab.research.models.dtypes import Dtype, with_dtype
from wordlab.research.tasks.tagging import crf
from wordlab.research.tasks.tagging.batches import TaggedBatch, TaggedBatches
from wordlab.research.tasks.tagging.inputs import SentenceReader
from wordlab.research.tasks.tagging.network import FORBIDDEN, Tagger, TokenInputs
from wordlab.research.tasks.tagging.schemes import TagSet
from wordlab.research.tasks.tagging.scores import f1_fraction
from wordlab.research.train.precision import with_exact_products
from wordlab.research.train.state import Hyper, Metrics
from wordlab.research.train.stopping import Stopping

EVALUATION_TOKENS = 1024
"""In a batch, outside training."""


def initial_weights(
    tagger: Tagger, inputs: TokenInputs, key: PRNGKeyArray, encoder: PyTree
) -> PyTree:
    """Random, but for a checkpoint's `encoder` weights."""
    params = dict(tagger.init(key, inputs)["params"])
    return params if encoder is None else params | {"encoder": encoder}


@partial(shards.jit, static_argnums=0)
@with_exact_products
def _best_paths(
    tag_set: TagSet, transitions: crf.Transitions, emissions: crf.Emissions, mask: crf.Mask
) -> crf.Paths:
    """Training lets an `I-` come first, as a window may begin inside an entity. This does not."""
    start = transitions.start + FORBIDDEN * jnp.asarray(tag_set.has_prefix("I"))
    return crf.viterbi(transitions._replace(start=start), emissions, mask)


def tagging_loss(tagger: Tagger, dtype: Dtype = None) -> Loss:
    """The negative log-likelihood of the true tags, per word. Training computes in `dtype`.

    In training, a path gains `hyper["miss_cost"]` for each word of an entity that it tags `O`, so
    the true path must beat it by that margin (Gimpel and Smith 2010).
    """
    outside = tagger.tag_set.has_prefix("O")

    def loss(
        params: PyTree, batch: TaggedBatch, hyper: Hyper, key: PRNGKeyArray | None
    ) -> tuple[Float[Array, ""], Metrics]:
        metrics: Metrics = {}
        if key is None:
            transitions, emissions = tagger.bind({"params": params})(batch.inputs)
            best = _best_paths(tagger.tag_set, transitions, emissions, batch.words)
            metrics["f1"] = f1_fraction(tagger.tag_set, batch.tags, best, batch.words)
        else:
            network = with_dtype(tagger, dtype).bind({"params": params}, rngs={"dropout": key})
            transitions, emissions = network(batch.inputs, hyper["dropout"])
            missed = ~jnp.asarray(outside)[batch.tags][..., None] & outside
            emissions = emissions + hyper["miss_cost"] * missed
        total = -crf.log_likelihood(transitions, emissions, batch.words, batch.tags).sum()
        words = batch.words.sum()
        return total / jnp.maximum(words, 1), {"loss": (total, words), **metrics}

    return loss


def best_f1(steps: int, entities: int) -> Stopping:
    """Keep the weights with the best validation F1, with up to a standard error added for lateness.

    On few `entities`, the unsettled weights of an early step would often win by chance.
    """
    error = 0.5 / entities**0.5
    return Stopping(lambda record: record["validation_f1"] + error * record["step"] / steps)


@partial(shards.jit, static_argnums=0)
@with_exact_products
def _apply(tagger: Tagger, params: PyTree, inputs: TokenInputs) -> Any:
    return tagger.apply({"params": params}, inputs)


def find_entities(
    tagger: Tagger, params: PyTree, reader: SentenceReader, sentences: Sequence[Sequence[str]]
) -> list[list[Entity]]:
    """The encoder reads a long sentence in windows, and the CRF then decodes it whole."""
    params, tags = shards.device_put(params), len(tagger.tag_set.names)
    batches = TaggedBatches(reader, sentences, EVALUATION_TOKENS)
    emissions = [np.zeros((len(words), tags), np.float32) for words in sentences]
    for places, batch in batches.in_order():
        transitions, scores = _apply(tagger, params, batch.inputs)
        for place, row in zip(places[places >= 0], np.asarray(scores), strict=False):
            sentence, word, _, starts = batches.windows[place]
            emissions[sentence][word : word + len(starts)] = row[: len(starts)]

    by_width = defaultdict(list)
    for number, words in enumerate(sentences):
        if words:
            by_width[max(1 << (len(words) - 1).bit_length(), 64)].append(number)
    found: list[list[Entity]] = [[] for _ in sentences]
    for width, numbers in by_width.items():
        height = max(EVALUATION_TOKENS // width, 1)
        for first in range(0, len(numbers), height):
            chosen = numbers[first : first + height]
            padded, mask = (
                np.zeros((height, width, tags), np.float32),
                np.zeros((height, width), bool),
            )
            for row, number in enumerate(chosen):
                length = len(sentences[number])
                padded[row, :length], mask[row, :length] = emissions[number], True
            paths = np.asarray(_best_paths(tagger.tag_set, transitions, padded, mask))
            for number, path, real in zip(chosen, paths, mask, strict=False):
                found[number] = tagger.tag_set.decode(path[real])
    return found
