"""Classify from few labels: pretrain a language model, tune it on your texts, then fine-tune.

    python launch.py --experiment ulmfit --data reviews.csv --out runs/reviews

docs/language_model.md has the guide and the method.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from wordlab.experiments.harness.launch import launch
from wordlab.experiments.harness.predict import stored_run
from wordlab.research.runs.presets import traits_of
from wordlab.research.runs.run import Result
from wordlab.research.tasks.language.config import UlmfitConfig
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
class Config(UlmfitConfig):
    preset: Literal["wikipedia_topics", "imdb", "none"] | None = None
    """The defaults that --data of that name brings. A file gets the one that suits it, if any."""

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
