"""Classify texts with a TextCNN, an LSTM, a GRU or a Transformer, trained on labels.

    python launch.py --experiment text_classifier --data reviews.csv --out runs/reviews

docs/text_classifier.md has the guide and the method.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from wordlab.experiments.harness.launch import launch
from wordlab.research.runs.presets import traits_of
from wordlab.research.runs.run import Result
from wordlab.research.runs.transformer_checks import warn_of_unused_positions
from wordlab.research.tasks.classification.config import NeuralClassifierConfig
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
class Config(NeuralClassifierConfig):
    preset: Literal["trec", "sst2", "none"] | None = None
    """The defaults that --data of that name brings. A file gets the one that suits it, if any."""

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
