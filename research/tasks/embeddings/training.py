"""Training word2vec and doc2vec: SGD that touches only the rows that a step's blocks use.

corpus = Corpus(texts)
fitted = fit(*training(corpus, Recipe("skipgram")), folder)
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from wordlab.research import shards
from wordlab.research.data.text.corpus import Corpus, Lexicon
from wordlab.research.errors import InputError
from wordlab.research.models.output_layers import (
    FullSoftmax,
    HierarchicalSoftmax,
    Indices,
    NegativeSampling,
    OutputLayer,
    Rows,
)
from wordlab.research.models.word2vec import DocumentModel, Embeddings, WordModel, look_up
from wordlab.research.tasks.embeddings.blocks import Blocks, BlockStream, Shape
from wordlab.research.tasks.embeddings.huffman import huffman_paths
from wordlab.research.train.job import BatchAt, Settings
from wordlab.research.train.state import Algorithm, Metrics, TrainState

LayerName = Literal["negative", "hierarchical", "softmax"]

LONGEST_MOVE = 1.0
"""How far a row may move in one step."""
MOST_SOFTMAX_WORDS = 100_000
MOST_WEIGHTS = 2**31
_SLOTS = 1 << 14
_STEPS_BETWEEN_SAVES = 50_000


@dataclass(frozen=True)
class Recipe:
    """The settings of a training. Those that gensim has too keep its names and meanings."""

    model: WordModel | DocumentModel
    output_layer: LayerName = "negative"
    vector_size: int = 100
    window: int = 5
    sample: float = 1e-3
    negative: int = 5
    ns_exponent: float = 0.75
    epochs: int | None = None
    alpha: float = 0.025
    min_alpha: float = 1e-4

    def passes(self, lexicon: Lexicon) -> int:
        """`epochs`, or without it, more for a smaller corpus."""
        fewest, words = (5, 10e6) if self.model in ("skipgram", "cbow") else (10, 20e6)
        total = sum(lexicon.counts)
        usual, tiny = np.clip(words / total, fewest, 50), min(2e6 / total, 200)
        return self.epochs or round(max(usual, tiny))

    def shape(self) -> Shape:
        window = 0 if self.model == "dbow" else self.window
        if self.output_layer == "negative":  # the fastest shapes that keep gensim's accuracy
            blocks, noise = {"skipgram": (32, 16), "dbow": (32, 32)}.get(self.model, (16, 32))
            return Shape(blocks, 32, window, max(noise, 2 * self.negative))
        # The others need no noise, but an empty array crashes the compiler of JAX 0.11's pmap.
        if self.output_layer == "hierarchical":  # a block scores every path against every place
            return Shape(32, 8, window, noise=1)
        return Shape(8, 32, window, noise=1)

    def network(self, lexicon: Lexicon, documents: int) -> Embeddings:
        size, window = len(lexicon.words), self.shape().window
        return Embeddings(self.model, size, documents, self.vector_size, window)

    def layer(self, lexicon: Lexicon) -> OutputLayer:
        if self.output_layer == "negative":
            return NegativeSampling(float(self.negative))
        if self.output_layer == "hierarchical":
            return HierarchicalSoftmax(*map(jnp.asarray, huffman_paths(lexicon.counts)))
        return FullSoftmax(jnp.arange(len(lexicon.words)))


def within_reach(distance: Float[Array, "*rows"]) -> Float[Array, "*rows"]:
    """The factor that shortens a move to `LONGEST_MOVE`."""
    return LONGEST_MOVE / jnp.maximum(distance, LONGEST_MOVE)


def descend(
    table: Float[Array, "rows width"], indices: Indices, gradients: Rows, rate: Float[Array, ""]
) -> Float[Array, "rows width"]:
    """Add up each row's moves, shortened where their lengths total more than `LONGEST_MOVE`.

    One at a time, the updates of a common word correct each other; all at once, they would
    overshoot. The totals are kept in a small hash table, so a step's cost ignores the table's size.
    A single scatter, after every read of the table, is what lets XLA update it without a copy.
    """
    rows = jnp.concatenate([index.ravel() for index in indices])
    slopes = [gradient.reshape(-1, table.shape[1]) for gradient in gradients]
    lengths = rate * jnp.concatenate([jnp.linalg.norm(slope, axis=1) for slope in slopes])
    slots = rows & (_SLOTS - 1)
    distances = jnp.zeros(_SLOTS).at[slots].add(lengths)[slots]
    moves = (-rate * within_reach(distances))[:, None] * jnp.concatenate(slopes)
    return table.at[rows].add(moves, mode="promise_in_bounds", wrap_negative_indices=False)


def _of_all_devices(indices: PyTree, gradients: PyTree) -> tuple[PyTree, PyTree]:
    """Devices exchange the rows that they touched, never a table. An index without an axis of
    blocks, as the full softmax has, is the same on all of them."""

    def joined(index: Array, slope: Array) -> Array:
        return shards.gathered(slope) if index.ndim > 1 else shards.summed(slope)

    whole = jax.tree.map(lambda index: shards.gathered(index) if index.ndim > 1 else index, indices)
    return whole, jax.tree.map(joined, indices, gradients)


def sparse_sgd(network: Embeddings, steps: int) -> Algorithm:
    """The rate falls in a straight line from `alpha` to `min_alpha`."""

    def init(state: TrainState, layer: OutputLayer) -> TrainState:
        return state._replace(params=network.init(state.rng("init"), method="tables")["params"])

    def step(state: TrainState, blocks: Any, layer: OutputLayer) -> tuple[TrainState, Metrics]:
        first, last = state.hyper["alpha"], state.hyper["min_alpha"]
        rate = first + (last - first) * (state.step / steps)
        indices = network.indices(blocks.words, blocks.documents, blocks.noise, layer)
        gradients, _ = jax.grad(network.loss, has_aux=True)(
            look_up(state.params, indices), blocks.words, blocks.documents, layer
        )
        indices, gradients = _of_all_devices(indices, gradients)
        params = {
            name: descend(table, indices[name], gradients[name], rate)
            for name, table in state.params.items()
        }
        return state._replace(params=params), {"alpha": (rate, 1)}

    def evaluate(state: TrainState, blocks: Blocks, layer: OutputLayer) -> Metrics:
        loss: Any = network.apply({"params": state.params}, *blocks, layer)
        return {"loss": loss}

    def weights(state: TrainState) -> dict[str, Array]:
        """Only inferring a document's vector needs the output table."""
        return state.params if "documents" in state.params else {"words": state.params["words"]}

    return Algorithm(init, step, evaluate, weights)


class Training(NamedTuple):
    """The first arguments of `fit`."""

    algorithm: Algorithm
    batch_at: BatchAt
    fixed: OutputLayer
    settings: Settings


def training(corpus: Corpus, recipe: Recipe) -> Training:
    """The loss in the history is measured on a fixed sample of blocks, and not in every step."""
    network = recipe.network(corpus.lexicon, corpus.documents)
    _require_room(network, recipe)
    stream = BlockStream(corpus, recipe.shape(), recipe.sample, recipe.ns_exponent)
    steps = recipe.passes(corpus.lexicon) * stream.steps
    settings = Settings(
        steps=steps,
        evaluate_every=-(-steps // 20),
        save_every=min(-(-steps // 2), _STEPS_BETWEEN_SAVES),
        chunk=8 if recipe.output_layer == "softmax" else 128,
        hyper={"alpha": recipe.alpha, "min_alpha": recipe.min_alpha},
        validation=[stream.at(0, steps + step) for step in range(min(8, stream.steps))],
    )
    return Training(sparse_sgd(network, steps), stream.at, recipe.layer(corpus.lexicon), settings)


def _require_room(network: Embeddings, recipe: Recipe) -> None:
    if recipe.output_layer == "softmax" and network.vocabulary_size > MOST_SOFTMAX_WORDS:
        raise InputError(
            f"The full softmax scores all {network.vocabulary_size:,} words for every prediction,"
            f" and its limit is {MOST_SOFTMAX_WORDS:,}. Raise --min-count, or use another"
            " --output-layer."
        )
    if (weights := sum(rows * width for rows, width in network.shapes().values())) > MOST_WEIGHTS:
        raise InputError(
            f"The vectors would take {4 * weights / 2**30:,.0f} GiB, and the limit is"
            f" {4 * MOST_WEIGHTS // 2**30}. Lower --vector-size, or raise --min-count."
        )
