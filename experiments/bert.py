"""Fine-tune an encoder for classes, scores or vectors, after loading it, pretraining it, or both.

    python launch.py --experiment bert --checkpoint google-bert/bert-base-uncased --data sst2

docs/bert.md has the guide.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from wordlab.experiments.harness.launch import launch
from wordlab.research.runs.presets import traits_of
from wordlab.research.runs.run import Result
from wordlab.research.tasks.loading.checkpoints import load_checkpoint
from wordlab.research.tasks.pretrained.config import EncoderConfig
from wordlab.research.tasks.pretrained.inputs import read_inputs
from wordlab.research.tasks.pretrained.model import BertModel
from wordlab.research.tasks.pretrained.training import train

__all__ = ["TINY", "Config", "Model", "load_checkpoint", "run"]


@dataclass(frozen=True, kw_only=True)
class Config(EncoderConfig):
    preset: Literal["sst2", "wikipedia_topics", "none"] | None = None
    """The defaults that --data of that name brings. A file gets the one that suits it, if any."""

    def suited_preset(self) -> str | None:
        if not self.checkpoint or self.paired:
            return None
        data = traits_of(self.source().streamed())
        return "sst2" if data.texts >= 5000 and data.classes == 2 and data.length <= 40 else None

    def tuned(self) -> Mapping[str, Any]:
        return {**super().tuned(), **self._for_data()}

    def _for_data(self) -> Mapping[str, Any]:
        if self.data == EncoderConfig.data and self.corpus:
            return {"epochs": 0}
        name = self.preset or self.data
        if self.checkpoint:
            return {"epochs": 2} if name == "sst2" else {}
        built_in = {"learning_rate": 2e-3} if name == EncoderConfig.data else {}
        return {"max_length": 128, **built_in}


TINY = Config(
    width=8, layers=1, vocabulary_size=200, max_length=16, pretrain_length=16, pretrain_steps=8,
    epochs=2, batch_size=32, learning_rate=0.03,
)  # fmt: skip

Model = BertModel


def run(config: Config) -> Result:
    """Train, or go on training, and write the run folder."""
    return launch(config, read_inputs, train)
