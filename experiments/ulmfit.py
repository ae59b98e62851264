"""Classify from few labels: pretrain a language model, tune it on your texts, then fine-tune.

    python launch.py --experiment ulmfit --data reviews.csv --out runs/reviews

docs/language_model.md has the method and the benchmark figures.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

from tyro.conf import Suppress

from wordlab.experiments.harness.launch import launch
from wordlab.experiments.harness.predict import stored_run
from wordlab.research.runs.config import Count, NonNegative, Positive, Share
from wordlab.research.runs.labelled import HeldOut, LabelledConfig
from wordlab.research.runs.presets import traits_of
from wordlab.research.runs.run import Result
from wordlab.research.tasks.language.stages import (
    LanguageConfig,
)
from wordlab.research.tasks.language.ulmfit import UlmfitModel, train_ulmfit
from wordlab.research.tasks.language.ulmfit_inputs import read_inputs

TUNED: dict[str, dict[str, Any]] = {
    "wikipedia_topics": {"width": 48, "layers": 1, "max_vocabulary": 5000, "candidates": 512}
    | {"pretrain_epochs": 0.5, "tune_epochs": 4, "language_rate": 2e-2}
    | {"epochs": 6, "learning_rate": 3e-2, "classifier_dropout": 0.1, "scratch_rate": 5e-3},
    "imdb": {"width": 256, "layers": 1, "tune_epochs": 1.5, "candidates": 1024, "batch_size": 64}
    | {"dropout": 0.05, "weight_dropout": 0.1, "embedding_dropout": 0.02},
}


@dataclass(frozen=True, kw_only=True)
class Config(LabelledConfig, LanguageConfig):
    SOURCES: ClassVar[tuple[str, ...]] = ("data", "corpus", "language_model")
    WHEN_ABSENT: ClassVar[Mapping[str, Any]] = {"corpus_version": 1}

    preset: Literal["wikipedia_topics", "imdb", "none"] | None = None
    """The defaults that --data of that name brings. A file gets the one that suits it, if any."""
    corpus: str = "wikipedia"
    """General text to pretrain on, in the language of --data."""
    corpus_version: Annotated[Literal[1, 2], Suppress] = 2
    """No flag. In version 1 the language model read the classifier's validation texts."""
    language_model: str | None = None
    """A finished language_model or ulmfit run to start from, in place of pretraining."""
    labels: Count | None = None
    """Keep this many labels, those of validation included. Each seed draws its own."""
    validation_share: HeldOut = 0.2
    """The share of each class held out for early stopping, where the data has no such split."""
    pretrain_epochs: Positive = 2
    """Passes over --corpus; it may be a fraction."""
    tune_epochs: NonNegative = 4
    """Passes of the language model over the texts of --data, unlabelled ones included."""
    language_rate: Positive = 6e-3
    """The language model's peak rate."""
    epochs: Count = 8
    """The classifier's passes over the labelled texts; an epoch has at least 20 steps."""
    learning_rate: Positive = 2e-2
    """The classifier's peak rate, in its top layer."""
    classifier_dropout: Share = 0.3
    """--dropout, for the classifier."""
    discriminative: bool = True
    """Whether each layer's rate is that of the layer above, over 2.6."""
    slanted: bool = True
    """Whether the rate climbs briefly and then falls, or stays at its peak."""
    unfreezing: bool = True
    """Whether the classifier trains only its head at first, and one more layer each epoch."""
    scratch: bool = True
    """Whether the same classifier is also trained from random weights, for comparison."""
    scratch_rate: Positive = 1e-3
    """The peak rate of that comparison, in every layer."""

    def suited_preset(self) -> str | None:
        data = traits_of(self.source().streamed())
        return "imdb" if data.words >= 5_000_000 else None

    def tuned(self) -> Mapping[str, Any]:
        return {**super().tuned(), **TUNED.get(self.preset or self.data, {})}


TINY = Config(
    width=4, max_vocabulary=100, candidates=32, pretrain_epochs=0.1, tune_epochs=0.1, epochs=2,
    corpus="wikipedia_topics", labels=14, scratch=False,
)  # fmt: skip


Model = UlmfitModel


def run(config: Config) -> Result:
    """Train, or go on training, and write the run folder."""
    return launch(config, partial(read_inputs, open_run=stored_run), train_ulmfit)
