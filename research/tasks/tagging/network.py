"""The tagger: an encoder, a score for each tag at each word, and a CRF's transitions."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int

from wordlab.research.models.convolution import TextCNN
from wordlab.research.models.dropout import Dropout, Rate
from wordlab.research.models.dtypes import Dtype
from wordlab.research.models.pooling import mean_pool
from wordlab.research.models.recurrent import Recurrent
from wordlab.research.tasks.tagging import lexicon
from wordlab.research.tasks.tagging.crf import Emissions, Transitions
from wordlab.research.tasks.tagging.schemes import TagSet

FORBIDDEN = -1e4


class TokenInputs(NamedTuple):
    """A token is a word for the BiLSTM, and a word piece for a pretrained encoder."""

    ids: Int[Any, "batch time columns"]
    mask: Bool[Any, "batch time"]
    starts: Int[Any, "batch time"]
    """The first token of each word to tag."""
    vectors: Float[Any, "batch time size"] | None = None
    """Pretrained word vectors, which training leaves as they are."""


class BiLSTM(nn.Module):
    """Reads each word's embedding, spelling and character CNN (Ma and Hovy 2016)."""

    words: int
    shapes: int
    affixes: int
    embedding_size: int
    hidden_size: int
    layers: int = 1
    dtype: Dtype = None

    @nn.compact
    def __call__(
        self, inputs: TokenInputs, dropout: Rate = None
    ) -> Float[Array, "batch time width"]:
        def embed(name: str, rows: int, size: int, columns: int | slice) -> Array:
            table = nn.Embed(rows, size, embedding_init=nn.initializers.normal(0.1), name=name)
            return table(inputs.ids[..., columns])

        third = max(self.embedding_size // 3, 1)
        characters = embed("characters", lexicon.CHARACTER_IDS, third, lexicon.CHARACTERS)
        present = inputs.ids[..., lexicon.CHARACTERS] != 0
        filtered = TextCNN(2 * third, (3,), dtype=self.dtype, name="character_cnn")(
            characters, present
        )
        features = [
            embed("words", self.words, self.embedding_size, lexicon.WORD),
            embed("shapes", self.shapes, 2 * third, lexicon.SHAPES).sum(axis=-2),
            embed("affixes", self.affixes, 2 * third, lexicon.AFFIXES).sum(axis=-2),
            mean_pool(filtered, present),
            *([] if inputs.vectors is None else [inputs.vectors]),
        ]
        x = Dropout()(jnp.concatenate(features, axis=-1), dropout)
        lstm = Recurrent("lstm", self.hidden_size, self.layers, dtype=self.dtype, name="lstm")
        return lstm(x, inputs.mask, dropout)


class Tagger(nn.Module):
    """Gives the CRF's transitions, and its emissions for the words at `inputs.starts`."""

    encoder: nn.Module
    """A `BiLSTM`, or a checkpoint's module."""
    tag_set: TagSet
    dtype: Dtype = None

    @nn.compact
    def __call__(self, inputs: TokenInputs, dropout: Rate = None) -> tuple[Transitions, Emissions]:
        if isinstance(self.encoder, BiLSTM):
            states = self.encoder(inputs, dropout)
        else:
            states = self.encoder(inputs.ids[..., 0], mask=inputs.mask, dropout=dropout)
        tags = len(self.tag_set.names)
        scores = nn.Dense(tags, dtype=self.dtype, name="emissions")(Dropout()(states, dropout))
        start, between, end = (
            self.param(name, nn.initializers.zeros, shape)
            for name, shape in (("start", (tags,)), ("between", (tags, tags)), ("end", (tags,)))
        )
        between = between + np.where(self.tag_set.allowed(), 0, FORBIDDEN).astype(np.float32)
        emissions = jnp.take_along_axis(
            scores.astype(jnp.float32), inputs.starts[..., None], axis=1
        )
        return Transitions(start, between, end), emissions
