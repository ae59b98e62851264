"""Learn a vector for each document, and infer vectors for new ones.

    python launch.py --experiment doc2vec --data reviews.csv --out runs/documents

docs/doc2vec.md has the guide and the method.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from wordlab.experiments.harness.launch import launch
from wordlab.research.runs.presets import traits_of
from wordlab.research.runs.run import Result
from wordlab.research.tasks.embeddings.doc2vec.config import Doc2VecConfig
from wordlab.research.tasks.embeddings.doc2vec.model import Doc2VecModel
from wordlab.research.tasks.embeddings.doc2vec.pipeline import read, train

TUNED: dict[str, dict[str, Any]] = {
    "imdb": {"sample": 0.0, "alpha": 0.035, "epochs": 10},
}


@dataclass(frozen=True, kw_only=True)
class Config(Doc2VecConfig):
    preset: Literal["imdb", "none"] | None = None
    """The defaults that --data of that name brings. A file gets the one that suits it, if any."""

    def suited_preset(self) -> str | None:
        data = traits_of(self.source().streamed())
        return "imdb" if data.words >= 5_000_000 and data.length >= 100 else None

    def tuned(self) -> Mapping[str, Any]:
        return {**super().tuned(), **TUNED.get(self.preset or self.data, {})}


TINY = Config(vector_size=4, min_count=20, epochs=2)

Model = Doc2VecModel


def run(config: Config) -> Result:
    """Train, or go on training, and write the run folder."""
    return launch(config, read, train)
