"""The neural classifier's settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from wordlab.research.models.positions import PositionName
from wordlab.research.runs.config import Count, NonNegative, OptimizerName, Positive, Share
from wordlab.research.runs.labelled import LabelledConfig
from wordlab.research.tasks.embeddings.ngrams import SubwordVersion


@dataclass(frozen=True, kw_only=True)
class NeuralClassifierConfig(LabelledConfig):
    SOURCES: ClassVar[tuple[str, ...]] = ("data", "vectors")
    WHEN_ABSENT: ClassVar[Mapping[str, Any]] = {"subword_version": 1}

    preset: str | None = None
    """The experiment names its presets."""
    model: Literal["cnn", "lstm", "gru", "transformer"] = "cnn"
    """The encoder."""
    pooling: Literal["max_mean", "attention"] = "max_mean"
    """How the encoder's features are summed up over a text."""
    vectors: str | None = None
    """Word vectors to start from: a word2vec run, or a word2vec or GloVe file."""
    subword_version: SubwordVersion = 2
    """No flag. Version 1 gave n-grams to the word `</s>`."""
    embedding_size: Count | None = None
    """The width of a word vector; by default 128, or that of --vectors."""
    hidden_size: Count = 128
    """Units in each direction of an LSTM or GRU; filters of each size in the CNN; the width of
    the Transformer, which has four heads."""
    layers: Count = 1
    """How many layers the encoder stacks."""
    bidirectional: bool = True
    """Whether an LSTM or GRU also reads backwards."""
    positions: PositionName = "sinusoidal"
    """How the Transformer learns of word order: added waves, or rotated queries and keys."""
    filter_sizes: Annotated[tuple[Count, ...], Field(min_length=1)] = (1, 2, 3)
    """How many words the CNN's filters span."""
    lowercase: bool = True
    """Whether letter case is ignored."""
    min_count: Count = 1
    """A word seen less often than this in training is unknown."""
    max_vocabulary: Count = 30_000
    """Only this many of the commonest words are known."""
    max_length: Count = 512
    """A longer text is cut to this many tokens, and counted."""
    epochs: Count = 10
    """The most passes over the training set; an epoch has at least 50 steps."""
    patience: Count = 4
    """Stop after this many epochs without a better validation result."""
    batch_size: Count = 32
    """Texts in a step."""
    learning_rate: Positive = 3e-3
    """The peak rate."""
    optimizer: OptimizerName = "adamw"
    """One of optax's by name, such as adamw, lion, muon, adafactor or sgd."""
    weight_decay: NonNegative = 0.01
    """For an optimiser that has one."""
    dropout: Share = 0.5
    """The share of features dropped in training."""
    word_dropout: Share = 0.2
    """The share of words replaced by the unknown word in training."""
