"""word2vec (Mikolov et al. 2013) and doc2vec (Le and Mikolov 2014), on blocks of words.

A block's `places` are its `targets`, with a margin of `window` places on each side. Its rows are
looked up once, and all its pairs are scored together under a band of weights.
"""

from typing import TYPE_CHECKING, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from wordlab.research.models.dtypes import Dtype, cast
from wordlab.research.models.linear import flipped
from wordlab.research.models.output_layers import (
    Indices,
    NegativeSampling,
    OutputLayer,
    Prediction,
    Rows,
)

Word2VecVariant = Literal["skipgram", "cbow"]
Doc2VecVariant = Literal["dbow", "dbow-words", "dm-mean", "dm-concat"]
Places = Int[Array, "blocks places"]


def targets_of(places: Places, window: int) -> Int[Array, "blocks targets"]:
    return places[:, window : places.shape[1] - window]


def context_weights(documents: Places, window: int) -> Float[Array, "blocks places targets"]:
    """The chance that a target's window, drawn from 1 to `window`, reaches each other place.

    No window crosses a break between documents. Padding, whose document is negative, is all breaks.
    """
    places = np.arange(documents.shape[1])
    distance = np.abs(places[:, None] - places[window:-window])
    chance = np.where(distance > 0, (window + 1 - distance) / window, 0).astype(np.float32)
    breaks = jnp.float32((documents != jnp.roll(documents, 1, axis=1)) | (documents < 0))
    # Running sums as products: XLA would fuse anything lighter into a loop it cannot vectorise.
    up_to = (places[:, None] <= places).astype(np.float32)
    between = (breaks @ up_to)[:, :, None] - (breaks @ up_to[:, window:-window])[:, None, :]
    return jnp.maximum(chance - jnp.abs(between), 0)


@jax.custom_jvp
def weighted_sums(
    weights: Float[Array, "blocks places targets"], rows: Float[Array, "blocks places width"]
) -> Float[Array, "blocks targets width"]:
    return flipped(weights).astype(rows.dtype) @ rows


# The gradient takes the weights as they are, not flipped.
weighted_sums.defjvps(
    None, lambda d, _, weights, rows: jnp.einsum("bpt,bpw->btw", weights.astype(d.dtype), d)
)


@jax.custom_jvp
def mean(total: Float[Array, "*batch width"], count: Float[Array, "*batch"]) -> Array:
    """As in word2vec.c and gensim, each term gets the whole error of the mean, not its share."""
    return (total / jnp.maximum(count, 1e-6)[..., None]).astype(total.dtype)


mean.defjvps(lambda tangent, *_: tangent, None)


def concatenated(
    words: Float[Array, "blocks places size"], documents: Places, window: int
) -> list[Float[Array, "blocks targets size"]]:
    """The word at each offset from the targets; zeros beyond a document's end."""
    targets = targets_of(documents, window)
    shifts = [slice(i, i + targets.shape[1]) for i in range(2 * window + 1) if i != window]
    return [words[:, shift] * (documents[:, shift] == targets)[..., None] for shift in shifts]


def uniform_init(key: PRNGKeyArray, shape: tuple[int, int]) -> Array:
    """word2vec's first input vectors."""
    return jax.random.uniform(key, shape, minval=-1, maxval=1) / shape[1]


class Embeddings(nn.Module):
    """What both models share: tables of vectors, and the loss of blocks of words.

    The loss is also given in two halves, `indices` and `loss_of_rows`. Between them a trainer looks
    the rows up, and so can take gradients of those rows alone.
    """

    if TYPE_CHECKING:  # the subclasses' fields, which here would come first among their arguments

        @property
        def window(self) -> int: ...

        @property
        def dtype(self) -> Dtype: ...

    @nn.nowrap
    def shapes(self) -> dict[str, tuple[int, int]]:
        """Of the tables. Their order decides their first values."""
        raise NotImplementedError

    @nn.nowrap
    def predictions(
        self, rows: dict[str, Array], documents: Places, sizes: Array | None
    ) -> list[Prediction]:
        """What predicts the targets: this is all that the models differ in."""
        raise NotImplementedError

    def setup(self) -> None:
        self.tables = {
            name: self.param(
                name, nn.initializers.zeros if name == "outputs" else uniform_init, shape
            )
            for name, shape in self.shapes().items()
        }

    def loss(
        self,
        words: Int[Array, "*batch places"],
        documents: Int[Array, "*batch places"],
        noise: Int[Array, "*batch noise"],
        layer: OutputLayer = NegativeSampling(5.0),  # noqa: B008 (it is a tuple)
    ) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """The summed loss of some blocks, and the number of predictions in it.

        Args:
            words: Blocks of consecutive words. The first and last `window` are only context.
            documents: The number of each place's document, with -1 for padding.
            noise: Each block's negative samples.
            layer: The output layer; by default negative sampling, with 5 negatives a prediction.
        """
        if words.shape != documents.shape or words.shape[-1] <= 2 * self.window:
            raise ValueError(
                f"words {words.shape} and documents {documents.shape} need the same shape, with"
                f" more than 2 × window = {2 * self.window} places."
            )
        noise = noise.reshape(words[..., 0].size, -1)
        words, documents = (x.reshape(-1, x.shape[-1]) for x in (words, documents))
        tables = {name: jnp.asarray(table) for name, table in self.tables.items()}
        rows = look_up(tables, self.indices(words, documents, noise, layer))
        return self.loss_of_rows(rows, words, documents, layer)

    @nn.nowrap
    def indices(
        self, words: Places, documents: Places, noise: Array, layer: OutputLayer
    ) -> dict[str, Indices]:
        """The rows of each table that the loss depends on."""
        indices = {
            "words": (words,),
            "documents": (jnp.maximum(targets_of(documents, self.window), 0),),
            "outputs": layer.rows(targets_of(words, self.window), noise),
        }
        return {name: indices[name] for name in self.shapes()}

    @nn.nowrap
    def loss_of_rows(
        self,
        rows: dict[str, Rows],
        words: Places,
        documents: Places,
        layer: OutputLayer,
        sizes: Float[Array, "blocks places"] | None = None,
    ) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """With subwords, each row of `words` is a sum of so many `sizes` of parts."""
        rows = jax.tree.map(lambda part: cast(part, self.dtype), rows)
        targets = targets_of(words, self.window)
        predictions = self.predictions({name: rows[name][0] for name in rows}, documents, sizes)
        losses = [layer.loss(prediction, targets, rows["outputs"]) for prediction in predictions]
        return jnp.stack(losses).sum(), jnp.stack([p.weights.sum() for p in predictions]).sum()


class Word2Vec(Embeddings):
    """Skip-gram or CBOW (Mikolov 2013), with the tables `words` and `outputs`.

    Attributes:
        vocabulary_size: How many words there are.
        vector_size: The width of a vector.
        window: The farthest that a context word lies from its target.
        model: "skipgram" or "cbow".
        dtype: The type of the vectors that are looked up. The tables and the loss are float32.
    """

    vocabulary_size: int
    vector_size: int = 100
    window: int = 5
    model: Word2VecVariant = "skipgram"
    dtype: Dtype = None

    def __call__(self, words: Int[Array, "*batch"]) -> Float[Array, "*batch size"]:
        """The words' vectors."""
        return cast(jnp.take(self.tables["words"], words, axis=0), self.dtype)

    @nn.nowrap
    def shapes(self) -> dict[str, tuple[int, int]]:
        return dict.fromkeys(("outputs", "words"), (self.vocabulary_size, self.vector_size))

    @nn.nowrap
    def predictions(
        self, rows: dict[str, Array], documents: Places, sizes: Array | None
    ) -> list[Prediction]:
        """As in fastText, CBOW with subwords takes one mean over all the context's parts."""
        context, words = context_weights(documents, self.window), rows["words"]
        if self.model == "skipgram":
            return [Prediction(words if sizes is None else mean(words, sizes), context)]
        count = (context if sizes is None else context * sizes[..., None]).sum(axis=1)
        return [Prediction(mean(weighted_sums(context, words), count), jnp.float32(count > 0))]


class Doc2Vec(Embeddings):
    """Paragraph vectors (Le and Mikolov 2014).

    Its tables are `documents`, `outputs` and, but in `dbow`, `words`.

    Attributes:
        vocabulary_size: How many words there are.
        corpus_size: How many documents there are.
        vector_size: The width of a vector.
        window: The farthest that a context word lies from its target.
        model: PV-DBOW is "dbow", or with skip-gram beside it "dbow-words". PV-DM is "dm-mean" or
            "dm-concat".
        dtype: The type of the vectors that are looked up. The tables and the loss are float32.
    """

    vocabulary_size: int
    corpus_size: int
    vector_size: int = 100
    window: int = 5
    model: Doc2VecVariant = "dbow"
    dtype: Dtype = None

    def __call__(self, documents: Int[Array, "*batch"]) -> Float[Array, "*batch size"]:
        """The vectors of the corpus's documents, by number."""
        return cast(jnp.take(self.tables["documents"], documents, axis=0), self.dtype)

    @nn.nowrap
    def shapes(self) -> dict[str, tuple[int, int]]:
        parts = 2 * self.window + 1 if self.model == "dm-concat" else 1
        shapes = {"outputs": (self.vocabulary_size, parts * self.vector_size)}
        if self.model != "dbow":
            shapes["words"] = (self.vocabulary_size, self.vector_size)
        return shapes | {"documents": (self.corpus_size, self.vector_size)}

    @nn.nowrap
    def predictions(
        self, rows: dict[str, Array], documents: Places, sizes: Array | None
    ) -> list[Prediction]:
        present = jnp.float32(targets_of(documents, self.window) >= 0)
        if self.model == "dbow":
            return [Prediction(rows["documents"], present)]
        if self.model == "dm-concat":
            parts = [rows["documents"], *concatenated(rows["words"], documents, self.window)]
            return [Prediction(jnp.concatenate(parts, axis=-1), present)]
        context = context_weights(documents, self.window)
        if self.model == "dbow-words":
            return [Prediction(rows["documents"], present), Prediction(rows["words"], context)]
        total, count = weighted_sums(context, rows["words"]), context.sum(axis=1)
        return [Prediction(mean(total + rows["documents"], count + 1), present)]


def look_up(tables: dict[str, Array], indices: dict[str, Indices]) -> dict[str, Rows]:
    return {
        name: tuple(
            tables[name].at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for index in indices[name]
        )
        for name in indices
    }
