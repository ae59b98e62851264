"""Translate with a Transformer.

    python launch.py --experiment transformer --data multi30k --source-lang de --target-lang en

docs/translation.md has the guide and the method.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from wordlab.experiments.harness.launch import launch
from wordlab.research.data.text.subwords import Subwords
from wordlab.research.models.positions import PositionName
from wordlab.research.models.transformer import Transformer
from wordlab.research.runs.config import Count
from wordlab.research.runs.run import Result
from wordlab.research.runs.transformer_checks import require_heads
from wordlab.research.tasks.translation.config import TranslationConfig
from wordlab.research.tasks.translation.model import TranslationModel
from wordlab.research.tasks.translation.pipeline import read_pairs, train_translator

_TINY_SIZES = {"layers": 4, "width": 128, "heads": 4, "feed_forward": 256}
_PAPER = {"norm": "post", "decay": "inverse_sqrt", "weight_decay": 0.0, "average_steps": 500}
_TINY_RECIPE = (
    _TINY_SIZES
    | _PAPER
    | {"vocabulary_size": 10_000, "batch_tokens": 8192, "steps": 8000, "dropout": 0.3}
    | {"learning_rate": 5e-3, "warmup_steps": 2000}
)
_EN_DE = {"data": "multi30k", "source_lang": "en", "target_lang": "de", "split_version": 1}

PRESETS: dict[str, dict[str, Any]] = {
    "tiny": _TINY_SIZES,
    "tiny_full": _TINY_RECIPE,
    "base": {"layers": 6, "width": 512, "heads": 8, "feed_forward": 2048}
    | _PAPER
    | {"dropout": 0.1, "learning_rate": 7e-4, "warmup_steps": 4000},
}
TUNED: dict[str, dict[str, Any]] = {
    "dates": {"layers": 2, "width": 64, "feed_forward": 128, "dropout": 0.0}
    | {"steps": 500, "warmup_steps": 100, "average_steps": 20, "evaluate_every": 100},
    "multi30k": {"epochs": 30, "evaluate_every": 500},
    "multi30k_en_de": _EN_DE | {"epochs": 40, "evaluate_every": 500},
}


@dataclass(frozen=True, kw_only=True)
class Config(TranslationConfig):
    preset: (
        Literal["tiny", "tiny_full", "base", "dates", "multi30k", "multi30k_en_de", "none"] | None
    ) = None
    """A set of other defaults: Transformer-tiny's sizes, its whole recipe, the paper's model, or
    those that --data of that name brings. multi30k_en_de trains on Multi30k from English to
    German. A file gets the one that suits it, if any."""
    layers: Count = 4
    """In the encoder, and in the decoder."""
    width: Count = 128
    """Of the embeddings and of every layer's output."""
    heads: Count = 4
    """Heads of attention, which share the width."""
    feed_forward: Count = 256
    """The hidden units of each feed-forward network."""
    norm: Literal["pre", "post"] = "pre"
    """LayerNorm before each sublayer, or after it as in the paper, which needs a longer warm-up."""
    positions: PositionName = "sinusoidal"
    """How the Transformer learns of word order: added waves, or rotated queries and keys."""

    def tuned(self) -> Mapping[str, Any]:
        name = self.preset if self.preset in (*TUNED, "none") else self.data
        return {**super().tuned(), **TUNED.get(name, {})} | PRESETS.get(self.preset or "", {})

    def network(self, subwords: Subwords) -> Transformer:
        require_heads(self.width, self.heads, self.positions, heads_flag="--heads")
        return Transformer(
            len(subwords),
            self.width,
            self.heads,
            self.layers,
            outputs=subwords.outputs,
            feed_forward=self.feed_forward,
            positions=self.positions,
            pre_norm=self.norm == "pre",
        )


TINY = Config(
    layers=1,
    width=8,
    heads=2,
    feed_forward=8,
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
