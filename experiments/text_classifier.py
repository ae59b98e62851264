"""Classify texts with a TextCNN, an LSTM, a GRU or a Transformer, trained on labels.

    python launch.py --experiment text_classifier --data reviews.csv --out runs/reviews

docs/text_classifier.md has the method and the benchmark figures.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from wordlab.experiments.harness.launch import launch
from wordlab.research.models.positions import PositionName
from wordlab.research.runs.config import Count, NonNegative, OptimizerName, Positive, Share
from wordlab.research.runs.labelled import LabelledConfig
from wordlab.research.runs.presets import traits_of
from wordlab.research.runs.run import Result
from wordlab.research.runs.transformers import warn_of_unused_positions
from wordlab.research.tasks.classification.pipeline import (
    ClassifierModel,
    read_inputs,
    train_classifier,
)

TUNED: dict[str, dict[str, Any]] = {
    "trec": {"lowercase": False, "min_count": 2, "word_dropout": 0.05, "epochs": 8}
    | {"pooling": "attention", "filter_sizes": (1, 2, 3, 4, 5)},
    "sst2": {"model": "lstm", "word_dropout": 0.3, "epochs": 5},
}


@dataclass(frozen=True, kw_only=True)
class Config(LabelledConfig):
    SOURCES: ClassVar[tuple[str, ...]] = ("data", "vectors")

    preset: Literal["trec", "sst2", "none"] | None = None
    """The defaults that --data of that name brings. A file gets the one that suits it, if any."""
    model: Literal["cnn", "lstm", "gru", "transformer"] = "cnn"
    """The encoder."""
    pooling: Literal["max_mean", "attention"] = "max_mean"
    """How the encoder's features are summed up over a text."""
    vectors: str | None = None
    """Word vectors to start from: a word2vec run, or a word2vec or GloVe file."""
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

    def suited_preset(self) -> str | None:
        data = traits_of(self.source().streamed())
        if data.texts >= 5000 and data.classes == 2 and data.length <= 40:
            return "sst2"
        return "trec" if data.texts >= 3000 and data.classes <= 20 and data.length <= 12 else None

    def tuned(self) -> Mapping[str, Any]:
        return {**super().tuned(), **TUNED.get(self.preset or self.data, {})}


TINY = Config(embedding_size=4, hidden_size=4, max_vocabulary=200, max_length=16, epochs=2)

Model = ClassifierModel


def run(config: Config) -> Result:
    """Train, or go on training, and write the run folder."""
    warn_of_unused_positions(config.model, config.positions)
    return launch(config, read_inputs, train_classifier)
