"""Tag entities or parts of speech, with a CRF on a BiLSTM or on a pretrained encoder.

    python launch.py --experiment tagger --data train.conll --out runs/entities

docs/tagger.md has the file formats and the method.
"""

from dataclasses import dataclass

from wordlab.experiments.harness.launch import launch
from wordlab.research.runs.run import Result
from wordlab.research.tasks.tagging.config import TaggerConfig
from wordlab.research.tasks.tagging.model import TaggerModel
from wordlab.research.tasks.tagging.pipeline import read_inputs, train_tagger


@dataclass(frozen=True, kw_only=True)
class Config(TaggerConfig):
    pass


TINY = Config(embedding_size=3, hidden_size=4, max_length=16, batch_tokens=256, epochs=2)

Model = TaggerModel


def run(config: Config) -> Result:
    """Train, or go on training, and write the run folder."""
    return launch(config, read_inputs, train_tagger)
