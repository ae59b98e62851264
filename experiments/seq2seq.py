"""Translate with an LSTM or GRU encoder and decoder, and any of fifteen kinds of attention.

    python launch.py --experiment seq2seq --data multi30k --source-lang de --target-lang en

docs/translation.md has the guide and the method.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from wordlab.experiments.harness.launch import launch
from wordlab.research.data.text.subwords import Subwords
from wordlab.research.models.attention import SCORES, WINDOWS, Attention
from wordlab.research.models.seq2seq import Seq2Seq
from wordlab.research.runs.config import Count
from wordlab.research.runs.run import Result
from wordlab.research.tasks.translation.config import TranslationConfig
from wordlab.research.tasks.translation.model import TranslationModel
from wordlab.research.tasks.translation.pipeline import read_pairs, train_translator

TUNED: dict[str, dict[str, Any]] = {
    "dates": {"width": 96, "dropout": 0.0, "learning_rate": 1e-2}
    | {"steps": 500, "warmup_steps": 50, "average_steps": 20, "evaluate_every": 100},
    "multi30k": {"epochs": 12, "evaluate_every": 500},
}


@dataclass(frozen=True, kw_only=True)
class Config(TranslationConfig):
    preset: Literal["dates", "multi30k", "none"] | None = None
    """The defaults that --data of that name brings. A file gets the one that suits it, if any."""
    model: Literal["lstm", "gru"] = "lstm"
    """The cell of the encoder and the decoder."""
    attention: Literal["dot", "scaled_dot", "general", "concat", "location", "none"] = "general"
    """How a source position is scored."""
    window: Literal["global", "monotonic", "predictive"] = "global"
    """Which positions attention sees: all, those near the target's own, or near a predicted one."""
    window_size: Count = 5
    """A local window reaches this far to either side."""
    input_feeding: bool = True
    """Whether each step of the decoder also reads the output of the step before."""
    layers: Count = 1
    """In the encoder, and in the decoder."""
    width: Annotated[int, Field(ge=2, multiple_of=2)] = 256
    """Of the embeddings and the decoder. The encoder has half of it in each direction."""

    def tuned(self) -> Mapping[str, Any]:
        return {**super().tuned(), **TUNED.get(self.preset or self.data, {})}

    def network(self, subwords: Subwords) -> Seq2Seq:
        attention = None
        if self.attention != "none":
            score = SCORES[self.attention](self.width, self.max_length + 1)
            attention = Attention(score, WINDOWS[self.window](self.window_size))
        parts = attention, self.model, self.layers, self.input_feeding
        return Seq2Seq(len(subwords), self.width, *parts, outputs=subwords.outputs)


TINY = Config(
    width=8,
    steps=60,
    warmup_steps=5,
    learning_rate=2e-2,
    evaluate_every=50,
    held_out=10,
    beam_size=2,
)

Model = TranslationModel


def run(config: Config) -> Result:
    """Train, or go on training, and write the run folder."""
    return launch(config, read_pairs, train_translator)
