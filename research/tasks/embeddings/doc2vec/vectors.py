"""Vectors of documents: those that training gave, and those inferred for new texts.

corpus, recipe = Corpus(texts), Recipe("dbow")
weights = fit(*training(corpus, recipe), folder).weights[0]
known = trained_vectors(corpus, weights)
new = Inference(recipe, corpus.lexicon, weights).vectors(more_texts)
"""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from wordlab.research.data.text.corpus import Corpus, Lexicon
from wordlab.research.models.output_layers import OutputLayer, Prediction
from wordlab.research.models.word2vec import Doc2Vec, look_up, targets_of
from wordlab.research.tasks.embeddings.training.blocks import (
    NOWHERE,
    Blocks,
    cut,
    draw_noise,
    keep_probabilities,
    noise_cdf,
)
from wordlab.research.tasks.embeddings.training.sgd import Recipe
from wordlab.research.tasks.embeddings.training.updates import clip_factor
from wordlab.research.train.precision import with_exact_products

Vectors = Float[np.ndarray, "documents size"]

_SORTED_TOGETHER = 4096
_LANES = 32
_LONG = 4096
"""Words. A longer document is inferred alone, so that no lanes idle beside it."""
_CHUNK = 16
_NOISE_WORDS = 1 << 20


def trained_vectors(corpus: Corpus, weights: dict[str, Any]) -> Vectors:
    """A row for each document of the corpus; zeros for one without a known word."""
    return np.where(corpus.empty_documents()[:, None], 0, weights["documents"])


@partial(jax.jit, static_argnums=0)
@with_exact_products
def _refine(
    network: Doc2Vec,
    frozen: tuple[dict[str, Array], OutputLayer],
    vectors: Float[Array, "lanes size"],
    chunk: Blocks,
    count: int,
    rate: float,
) -> Float[Array, "lanes size"]:
    """Train each lane's vector, and nothing else, on its own first `count` blocks."""
    tables, layer = frozen

    def step(index: Array, vectors: Array) -> Array:
        words, documents, noise = (jnp.asarray(part)[index] for part in chunk)
        indices = network.indices(words, documents, noise, layer)
        (targets,) = indices.pop("documents")
        rows = look_up(tables, indices)

        def loss(vectors: Array) -> Array:
            if network.model == "dbow":  # one vector predicts all of a block, and is scored once
                present = jnp.float32(targets_of(documents, network.window) >= 0)
                prediction = Prediction(vectors[:, None], present[:, None])
                return layer.loss(prediction, targets_of(words, network.window), rows["outputs"])
            spread = jnp.broadcast_to(vectors[:, None], (*targets.shape, network.vector_size))
            used = {**rows, "documents": (spread,)}
            return network.loss_of_rows(used, words, documents, layer)[0]

        moves = -rate * jax.grad(loss)(vectors)
        return vectors + moves * clip_factor(jnp.linalg.norm(moves, axis=1, keepdims=True))

    return jax.lax.fori_loop(0, count, step, vectors)


class Inference:
    """Finds the vectors that training would have given new documents, with all else frozen.

    A vector depends only on its own document. Each document has a lane to itself in arrays of
    fixed shape, and its random numbers depend only on its words and the epoch. Noise words that
    all documents shared would push all their vectors the same way, off the trained ones.
    """

    def __init__(self, recipe: Recipe, lexicon: Lexicon, weights: dict[str, Any]) -> None:
        counts = np.array(lexicon.counts, float)
        tables = {name: table for name, table in weights.items() if name != "documents"}
        self._lexicon, self._shape = lexicon, recipe.inference_shape()
        # The words' own task has no gradient for a document.
        model = "dbow" if recipe.model == "dbow-words" else recipe.model
        self._network = recipe.network(lexicon, 0).clone(model=model)
        self._frozen = jax.device_put((tables, recipe.layer(lexicon)))
        self._keep = keep_probabilities(counts, recipe.sample)
        bounds = noise_cdf(counts, recipe.ns_exponent)
        self._noise = draw_noise(bounds, (_NOISE_WORDS,), np.random.default_rng(0))
        epochs = recipe.passes(lexicon)
        self._rates = np.interp(
            (np.arange(epochs) + 0.5) / epochs, [0, 1], [recipe.alpha, recipe.min_alpha]
        )

    def vectors(self, texts: Iterable[str]) -> Vectors:
        """A row for each text, in order; zeros for one without a known word."""
        encoded = map(self._lexicon.encode, texts)
        parts = [np.zeros((0, self._network.vector_size), np.float32)]
        while documents := list(islice(encoded, _SORTED_TOGETHER)):
            found = np.zeros((len(documents), self._network.vector_size), np.float32)
            started = [
                (group, self._infer([documents[row] for row in group], lanes))
                for group, lanes in _groups(documents)
            ]
            for group, vectors in started:
                found[group] = np.asarray(vectors)[: len(group)]
            parts.append(found)
        return np.concatenate(parts)

    def _infer(self, documents: Sequence[Int[np.ndarray, "length"]], lanes: int) -> Array:
        words = np.zeros((lanes, max(map(len, documents))), np.int32)
        chances = np.zeros(words.shape, np.float32)
        marks = np.zeros((lanes, 1), np.int64)
        for lane, ids in enumerate(documents):
            marks[lane] = zlib.crc32(ids.tobytes())
            words[lane, : len(ids)], chances[lane, : len(ids)] = ids, self._keep[ids]
        vectors = jnp.zeros((lanes, self._network.vector_size))
        for epoch, rate in enumerate(self._rates):
            rng = np.random.default_rng(epoch)
            starts = marks + rng.integers(_NOISE_WORDS)
            for chunk, count in self._chunks(words, rng.random(words.shape[1]) < chances, starts):
                vectors = _refine(self._network, self._frozen, vectors, chunk, count, float(rate))
        return vectors

    def _chunks(
        self,
        words: Int[np.ndarray, "lanes length"],
        kept: np.ndarray,
        starts: Int[np.ndarray, "lanes 1"],
    ) -> Iterator[tuple[Blocks, int]]:
        """The kept words as chunks of `[steps, lanes, ...]`, and how many of their steps count.

        Each lane reads its noise words on from its own start in the one long list of them.
        """
        shape = self._shape
        lengths = kept.sum(axis=1, keepdims=True)
        steps = -(-int(lengths.max()) // shape.targets)
        place = np.arange(
            -shape.window, -(-steps // _CHUNK) * _CHUNK * shape.targets + shape.window
        )
        filled = (place >= 0) & (place < lengths)
        packed = np.zeros(filled.shape, np.int32)
        packed[filled] = words[kept]
        documents = np.where(filled, 0, NOWHERE).astype(np.int32)
        for first in range(0, steps, _CHUNK):
            taken = np.arange(first * shape.noise, (first + _CHUNK) * shape.noise)
            noise = self._noise[(starts + taken.reshape(_CHUNK, 1, shape.noise)) % _NOISE_WORDS]
            parts = (
                cut(x, shape)[:, first : first + _CHUNK].swapaxes(0, 1) for x in (packed, documents)
            )
            yield Blocks(next(parts), next(parts), noise), min(_CHUNK, steps - first)


def _groups(documents: Sequence[np.ndarray]) -> Iterator[tuple[list[int], int]]:
    """Documents of like length, and the lanes that they run in, which only their length decides."""
    rows = sorted(range(len(documents)), key=lambda row: len(documents[row]))
    short = [row for row in rows if 0 < len(documents[row]) <= _LONG]
    yield from ((short[at : at + _LANES], _LANES) for at in range(0, len(short), _LANES))
    yield from (([row], 1) for row in rows if len(documents[row]) > _LONG)
