"""Training word2vec and doc2vec: SGD that touches only the rows that a step's blocks use.

corpus = Corpus(texts)
fitted = fit(*training(corpus, Recipe("skipgram")), folder)
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree

from wordlab.research import shards
from wordlab.research.data.text.corpus import Corpus, Lexicon
from wordlab.research.errors import InputError
from wordlab.research.models.dtypes import Dtype
from wordlab.research.models.output_layers import (
    FullSoftmax,
    HierarchicalSoftmax,
    NegativeSampling,
    OutputLayer,
    Rows,
)
from wordlab.research.models.word2vec import (
    Doc2Vec,
    Doc2VecVariant,
    Word2Vec,
    Word2VecVariant,
    look_up,
    uniform_init,
)
from wordlab.research.tasks.embeddings.training.blocks import (
    Blocks,
    BlockShape,
    BlockStream,
    keep_probabilities,
)
from wordlab.research.tasks.embeddings.training.huffman import huffman_paths
from wordlab.research.tasks.embeddings.training.subword_rows import SubwordRows, SubwordTable
from wordlab.research.tasks.embeddings.training.updates import update_rows
from wordlab.research.train.job import BatchAt, Settings
from wordlab.research.train.precision import Precision, compute_dtype
from wordlab.research.train.state import Algorithm, Metrics, TrainState

LayerName = Literal["negative", "hierarchical", "softmax"]
StepVersion = Literal[1, 2, 3]

MOST_SOFTMAX_WORDS = 100_000
MOST_WEIGHTS = 2**31
_STEPS_BETWEEN_SAVES = 50_000


@dataclass(frozen=True)
class Recipe:
    """The settings of a training. Those that gensim has too keep its names and meanings."""

    model: Word2VecVariant | Doc2VecVariant
    output_layer: LayerName = "negative"
    vector_size: int = 100
    window: int = 5
    sample: float = 1e-3
    negative: int = 5
    ns_exponent: float = 0.75
    epochs: int | None = None
    alpha: float = 0.025
    min_alpha: float = 1e-4
    precision: Precision = "float32"
    step_words: int | None = None
    step_version: StepVersion = 3

    def passes(self, lexicon: Lexicon) -> int:
        """`epochs`, or without it, more for a smaller corpus."""
        fewest, words = (5, 10e6) if self.model in ("skipgram", "cbow") else (10, 20e6)
        total = sum(lexicon.counts)
        usual, tiny = np.clip(words / total, fewest, 50), min(2e6 / total, 200)
        return self.epochs or round(max(usual, tiny))

    def decay_power(self) -> int:
        """CBOW makes one prediction for each word, and gains from a rate that falls later."""
        return 2 if self.model == "cbow" and self.step_version > 2 else 1

    def accelerator_step(self, lexicon: Lexicon) -> int:
        """More words in a step, as long as a training still has thousands of steps."""
        words = self.passes(lexicon) * sum(lexicon.counts)
        return 1024 * int(np.clip(words // 6_000_000, 1, 8 if self.model == "skipgram" else 4))

    def shape(self, subwords: bool = False) -> BlockShape:
        shape = self._usual_shape(subwords)
        return shape._replace(blocks=self.step_words // shape.targets) if self.step_words else shape

    def inference_shape(self) -> BlockShape:
        """For a new document's vector, which is more accurate with more noise words."""
        shape = self.shape()
        if self.output_layer == "negative" and self.step_version > 2:
            return shape._replace(noise=max(shape.noise, 64))
        return shape

    def _usual_shape(self, subwords: bool) -> BlockShape:
        window = 0 if self.model == "dbow" else self.window
        if self.output_layer == "negative":
            blocks, targets, noise = self._sampling_sizes(subwords)
            return BlockShape(blocks, targets, window, max(noise, 2 * self.negative))
        # The others need no noise, but an empty array crashes the compiler of JAX 0.11's pmap.
        if self.output_layer == "hierarchical":  # a block scores every path against every place
            return BlockShape(32, 8, window, noise=1)
        return BlockShape(8, 32, window, noise=1)

    def _sampling_sizes(self, subwords: bool) -> tuple[int, int, int]:
        """The fastest blocks, targets and noise words that keep gensim's accuracy."""
        if self.model == "dbow":
            return 32, 32, 12 if self.step_version > 2 else 32
        if self.model == "cbow" and subwords:  # longer blocks have fewer margins to look up
            return 16, 64, 16 if self.step_version > 2 else 48
        if self.model == "skipgram" or (self.model == "cbow" and self.step_version > 1):
            return 32, 32, 16
        return 16, 32, 32

    def network(self, lexicon: Lexicon, documents: int) -> Word2Vec | Doc2Vec:
        size, window = len(lexicon.words), self.shape().window
        if self.model in ("skipgram", "cbow"):
            return Word2Vec(size, self.vector_size, window, self.model)
        return Doc2Vec(size, documents, self.vector_size, window, self.model)

    def layer(self, lexicon: Lexicon) -> OutputLayer:
        if self.output_layer == "negative":
            return NegativeSampling(float(self.negative))
        if self.output_layer == "hierarchical":
            return HierarchicalSoftmax(*map(jnp.asarray, huffman_paths(lexicon.counts)))
        return FullSoftmax(jnp.arange(len(lexicon.words)))


def _of_all_devices(indices: PyTree, gradients: PyTree) -> tuple[PyTree, PyTree]:
    """Devices exchange the rows that they touched, never a table. An index without an axis of
    blocks, as the full softmax has, is the same on all of them."""

    def joined(index: Array, slope: Array) -> Array:
        return shards.all_gather(slope) if index.ndim > 1 else shards.psum(slope)

    whole = jax.tree.map(
        lambda index: shards.all_gather(index) if index.ndim > 1 else index, indices
    )
    return whole, jax.tree.map(joined, indices, gradients)


class FixedTables(NamedTuple):
    """The arrays that no step changes."""

    layer: OutputLayer
    subwords: SubwordRows | None = None
    start: dict[str, ArrayLike] | None = None
    """Tables to start from. A row of zeros starts as it would without them."""


def sparse_sgd(
    network: Word2Vec | Doc2Vec,
    steps: int,
    subword_rows: int = 0,
    keep_outputs: bool = False,
    power: int = 1,
    fused: bool = False,
) -> Algorithm:
    """The rate falls from `alpha` to `min_alpha`, with this `power` of the share of steps taken.

    With subwords, the table `words` has `subword_rows` rows, which `FixedTables.subwords` adds up.
    `fused` gives the CPU the kernel, which is for negative sampling in float32.
    """

    def init(state: TrainState, fixed: FixedTables) -> TrainState:
        params = dict(network.init(state.rng("init"), jnp.zeros(1, int))["params"])
        if subword_rows:
            params["words"] = uniform_init(
                state.rng("subwords"), (subword_rows, network.vector_size)
            )
        for name, table in (fixed.start or {}).items():
            params[name] = jnp.where(jnp.any(table, axis=1, keepdims=True), table, params[name])
        return state._replace(params=params)

    def rows_of(tables: PyTree, blocks: Any, fixed: FixedTables) -> tuple[PyTree, dict[str, Rows]]:
        indices = network.indices(blocks.words, blocks.documents, blocks.noise, fixed.layer)
        rows = look_up(tables, indices)
        if fixed.subwords:
            rows["words"] = (fixed.subwords.sums(tables["words"], blocks.words),)
        return indices, rows

    def loss(
        rows: PyTree, blocks: Any, fixed: FixedTables, dtype: Dtype = None
    ) -> tuple[Array, Array]:
        sizes = fixed.subwords.sizes[blocks.words] if fixed.subwords else None
        typed = network.clone(dtype=dtype)
        return typed.loss_of_rows(rows, blocks.words, blocks.documents, fixed.layer, sizes)

    def rate_at(state: TrainState, step: Array) -> Array:
        first, last = state.hyper["alpha"], state.hyper["min_alpha"]
        return first + (last - first) * (step / steps) ** power

    def step(state: TrainState, blocks: Blocks, fixed: FixedTables) -> tuple[TrainState, Metrics]:
        rate = rate_at(state, state.step)
        indices, rows = rows_of(state.params, blocks, fixed)
        gradients, _ = jax.grad(loss, has_aux=True)(rows, blocks, fixed, network.dtype)
        indices, gradients = _of_all_devices(indices, gradients)

        def moved(name: str, table: Array) -> Array:
            if name == "words" and fixed.subwords:
                return fixed.subwords.descend(table, indices[name][0], gradients[name][0], rate)
            return update_rows(table, indices[name], gradients[name], rate)

        params = {name: moved(name, table) for name, table in state.params.items()}
        return state._replace(params=params), {"alpha": (rate, 1)}

    def cpu_steps(
        state: TrainState, batches: Blocks, count: Array, fixed: FixedTables
    ) -> tuple[TrainState, Metrics]:
        # numba is slow to import, and predicting needs none of it.
        from wordlab.research.tasks.embeddings.training.kernel.call import descend

        rates = rate_at(state, state.step + jnp.arange(np.shape(batches.words)[0]))
        params = descend(network, state.params, batches, rates, count, fixed.layer, fixed.subwords)
        return state._replace(params=params), {"alpha": (rates, jnp.ones_like(rates))}

    def evaluate(state: TrainState, blocks: Blocks, fixed: FixedTables) -> Metrics:
        return {"loss": loss(rows_of(state.params, blocks, fixed)[1], blocks, fixed)}

    def weights(state: TrainState) -> dict[str, Array]:
        return state.params if keep_outputs else {"words": state.params["words"]}

    return Algorithm(init, step, evaluate, weights, cpu_steps=cpu_steps if fused else None)


class FitArguments(NamedTuple):
    """The first arguments of `fit`."""

    algorithm: Algorithm
    batch_at: BatchAt
    fixed: FixedTables
    settings: Settings


def training(
    corpus: Corpus,
    recipe: Recipe,
    subwords: SubwordTable | None = None,
    start: dict[str, Any] | None = None,
) -> FitArguments:
    """The loss in the history is measured on a fixed sample of blocks, and not in every step."""
    network = recipe.network(corpus.lexicon, corpus.documents)
    subword_rows = len(subwords) if subwords else 0
    _require_room(network, recipe, subword_rows)
    stream = BlockStream(corpus, recipe.shape(bool(subwords)), recipe.sample, recipe.ns_exponent)
    steps = recipe.passes(corpus.lexicon) * stream.steps
    settings = Settings(
        steps=steps,
        evaluate_every=-(-steps // 20),
        save_every=min(-(-steps // 2), _STEPS_BETWEEN_SAVES),
        chunk=8 if recipe.output_layer == "softmax" else 128,
        hyper={"alpha": recipe.alpha, "min_alpha": recipe.min_alpha},
        validation=[stream.at(0, steps + step) for step in range(min(8, stream.steps))],
    )
    counts = np.array(corpus.lexicon.counts, float)
    rows = subwords.rows(counts * keep_probabilities(counts, recipe.sample)) if subwords else None
    keep_outputs = isinstance(network, Doc2Vec) or bool(subwords or start)
    typed = network.clone(dtype=compute_dtype(recipe.precision))
    in_float32 = typed.dtype == np.float32 and not jax.config.values["jax_enable_x64"]
    fused = recipe.step_version > 2 and recipe.output_layer == "negative" and in_float32
    algorithm = sparse_sgd(typed, steps, subword_rows, keep_outputs, recipe.decay_power(), fused)
    return FitArguments(
        algorithm, stream.at, FixedTables(recipe.layer(corpus.lexicon), rows, start), settings
    )


def _require_room(network: Word2Vec | Doc2Vec, recipe: Recipe, subword_rows: int) -> None:
    if recipe.output_layer == "softmax" and network.vocabulary_size > MOST_SOFTMAX_WORDS:
        raise InputError(
            f"The full softmax scores all {network.vocabulary_size:,} words for every prediction,"
            f" and its limit is {MOST_SOFTMAX_WORDS:,}. Raise --min-count, or use another"
            " --output-layer."
        )
    shapes = network.shapes() | (
        {"words": (subword_rows, recipe.vector_size)} if subword_rows else {}
    )
    if (weights := sum(rows * width for rows, width in shapes.values())) > MOST_WEIGHTS:
        raise InputError(
            f"The vectors would take {4 * weights / 2**30:,.0f} GiB, and the limit is"
            f" {4 * MOST_WEIGHTS // 2**30}. Lower --vector-size, or raise --min-count."
        )
