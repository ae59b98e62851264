"""word2vec (Mikolov et al. 2013) and doc2vec (Le and Mikolov 2014), on blocks of words.

A block's `places` are its `targets`, with a margin of `window` places on each side. Its rows are
looked up once, and all its pairs are scored together under a band of weights.
"""

from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from wordlab.research.models.output_layers import Indices, OutputLayer, Prediction, Rows, flipped

WordModel = Literal["skipgram", "cbow"]
DocumentModel = Literal["dbow", "dbow-words", "dm-mean", "dm-concat"]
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


@jax.custom_vjp
def weighted_sums(
    weights: Float[Array, "blocks places targets"], rows: Float[Array, "blocks places width"]
) -> Float[Array, "blocks targets width"]:
    return flipped(weights) @ rows


weighted_sums.defvjp(
    lambda weights, rows: (weighted_sums(weights, rows), weights),
    lambda weights, errors: (None, weights @ errors),
)


@jax.custom_jvp
def mean(total: Float[Array, "*batch width"], count: Float[Array, "*batch"]) -> Array:
    """As in word2vec.c and gensim, each term gets the whole error of the mean, not its share."""
    return total / jnp.maximum(count, 1e-6)[..., None]


mean.defjvps(lambda tangent, *_: tangent, None)


def concatenated(
    words: Float[Array, "blocks places size"], documents: Places, window: int
) -> list[Float[Array, "blocks targets size"]]:
    """The word at each offset from the targets; zeros beyond a document's end."""
    own = targets_of(documents, window)
    shifts = [slice(i, i + own.shape[1]) for i in range(2 * window + 1) if i != window]
    return [words[:, shift] * (documents[:, shift] == own)[..., None] for shift in shifts]


class Embeddings(nn.Module):
    """Tables of `words`, `documents` and `outputs`, of which a model has those that it uses."""

    model: WordModel | DocumentModel
    vocabulary_size: int
    corpus_size: int
    """In documents."""
    vector_size: int
    window: int

    @nn.nowrap
    def shapes(self) -> dict[str, tuple[int, int]]:
        parts = 2 * self.window + 1 if self.model == "dm-concat" else 1
        shapes = {"outputs": (self.vocabulary_size, parts * self.vector_size)}
        if self.model != "dbow":
            shapes["words"] = (self.vocabulary_size, self.vector_size)
        if self.model not in ("skipgram", "cbow"):
            shapes["documents"] = (self.corpus_size, self.vector_size)
        return shapes

    @nn.compact
    def tables(self) -> dict[str, Float[Array, "rows width"]]:
        def small(key: PRNGKeyArray, shape: tuple[int, int]) -> Array:
            return jax.random.uniform(key, shape, minval=-1, maxval=1) / shape[1]

        return {
            name: self.param(name, nn.initializers.zeros if name == "outputs" else small, shape)
            for name, shape in self.shapes().items()
        }

    def __call__(
        self, words: Places, documents: Places, noise: Array, layer: OutputLayer
    ) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """The summed loss of some blocks, and the number of predictions in it."""
        rows = look_up(self.tables(), self.indices(words, documents, noise, layer))
        return self.loss(rows, words, documents, layer)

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
    def loss(
        self, rows: dict[str, Rows], words: Places, documents: Places, layer: OutputLayer
    ) -> tuple[Float[Array, ""], Float[Array, ""]]:
        targets = targets_of(words, self.window)
        predictions = self.predictions({name: own[0] for name, own in rows.items()}, documents)
        losses = [layer.loss(prediction, targets, rows["outputs"]) for prediction in predictions]
        return jnp.stack(losses).sum(), jnp.stack([p.weights.sum() for p in predictions]).sum()

    @nn.nowrap
    def predictions(self, rows: dict[str, Array], documents: Places) -> list[Prediction]:
        """What predicts the targets: this is all that the models differ in."""
        present = jnp.float32(targets_of(documents, self.window) >= 0)
        if self.model == "dbow":
            return [Prediction(rows["documents"], present)]
        if self.model == "dm-concat":
            parts = [rows["documents"], *concatenated(rows["words"], documents, self.window)]
            return [Prediction(jnp.concatenate(parts, axis=-1), present)]

        context = context_weights(documents, self.window)
        if self.model == "skipgram":
            return [Prediction(rows["words"], context)]
        if self.model == "dbow-words":
            return [Prediction(rows["documents"], present), Prediction(rows["words"], context)]

        total, count = weighted_sums(context, rows["words"]), context.sum(axis=1)
        if self.model == "cbow":
            return [Prediction(mean(total, count), jnp.float32(count > 0))]
        return [Prediction(mean(total + rows["documents"], count + 1), present)]


def look_up(tables: dict[str, Array], indices: dict[str, Indices]) -> dict[str, Rows]:
    return {
        name: tuple(
            tables[name].at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for index in own
        )
        for name, own in indices.items()
    }
