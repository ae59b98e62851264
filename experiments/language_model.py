"""Predict the next word with an AWD-LSTM, a Transformer or a tuned checkpoint.

    python launch.py --experiment language_model --data ptb
    python launch.py --experiment language_model --checkpoint distilbert/distilgpt2 --lora-rank 8

docs/language_model.md has the guide and the method.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from wordlab.experiments.harness.launch import launch
from wordlab.research.data.datasets.corpus_files import corpus_documents
from wordlab.research.data.datasets.sampled_corpus import SAMPLE
from wordlab.research.runs.presets import traits_of
from wordlab.research.runs.run import Result
from wordlab.research.runs.transformer_checks import warn_of_unused_positions
from wordlab.research.tasks.language.pipeline import read_corpus, train_language_model
from wordlab.research.tasks.tuning.config import TuningConfig
from wordlab.research.tasks.tuning.inputs import read_tuning_inputs
from wordlab.research.tasks.tuning.model import LanguageRun
from wordlab.research.tasks.tuning.training import tune

TUNED: dict[str, dict[str, Any]] = {
    "wikipedia": {"width": 64, "layers": 1, "max_vocabulary": 8000, "candidates": 1024}
    | {"epochs": 2, "learning_rate": 1e-2},
    "ptb": {"tokenizer": "whitespace", "lowercase": False, "min_count": 1}
    | {"width": 256, "layers": 1, "epochs": 8, "dropout": 0.25},
}
PAPER = (
    {"width": 400, "hidden_size": 1150, "layers": 3, "batch_size": 20, "window": 70}
    | {"dropout": 0.4, "embedding_dropout": 0.1, "weight_dropout": 0.5, "candidates": 0}
    | {"epochs": 100, "learning_rate": 2e-3, "weight_decay": 0.1, "average_steps": 2000}
)


@dataclass(frozen=True, kw_only=True)
class Config(TuningConfig):
    preset: Literal["paper", "wikipedia", "ptb", "none"] | None = None
    """The AWD-LSTM paper's sizes and dropout, for an accelerator; or the defaults that --data of
    that name brings. A file gets the one that suits it, if any."""

    def suited_preset(self) -> str | None:
        if self.checkpoint:
            return None
        data = traits_of(corpus_documents(self.source(), SAMPLE))
        return "ptb" if data.marks_unknown and data.words >= 500_000 else None

    def tuned(self) -> Mapping[str, Any]:
        if self.checkpoint:
            return {**super().tuned(), **self.checkpoint_defaults()}
        deeper = {"layers": 2, "dropout": 0.1, "learning_rate": 3e-3}
        name = self.preset if self.preset in (*TUNED, "none") else self.data
        settings = TUNED.get(name, {}) | (deeper if self.model == "transformer" else {})
        return {**super().tuned(), **settings} | (PAPER if self.preset == "paper" else {})


TINY = Config(
    data="wikipedia_topics", width=4, layers=1, max_vocabulary=100, candidates=32, epochs=0.2
)


Model = LanguageRun


def run(config: Config) -> Result:
    """Train, or go on training, and write the run folder."""
    config.check()
    if config.checkpoint:
        return launch(config, read_tuning_inputs, tune)
    warn_of_unused_positions(config.model, config.positions)
    return launch(config, read_corpus, train_language_model)
