"""The settings that the translation experiments share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from wordlab.research.data.text.subwords import Subwords
from wordlab.research.models.translator import Translator
from wordlab.research.runs.config import (
    Count,
    NonNegative,
    OptimizerName,
    Positive,
    Share,
    SplitConfig,
    Whole,
)
from wordlab.research.runs.presets import traits_of
from wordlab.research.tasks.translation.corpus import ParallelSource
from wordlab.research.tasks.translation.inference.decoding import BeamSettings

Beams = Annotated[int, Field(ge=1, le=256)]


@dataclass(frozen=True, kw_only=True)
class TranslationConfig(SplitConfig):
    SOURCES: ClassVar[tuple[str, ...]] = ("data", "target_data")
    WHEN_ABSENT: ClassVar[Mapping[str, Any]] = {"split_sentences": False, "copy_unseen": False}

    data: str = "dates"
    """A table, a file of source lines, a name or folder of files that end in their language,
    multi30k, tfds:NAME, or dates, which is synthetic."""
    target_data: str | None = None
    """The file whose lines translate those of --data."""
    source_lang: str | None = None
    """The language to translate from, such as de."""
    target_lang: str | None = None
    """The language to translate into."""
    source_column: str | None = None
    """The column of a table that holds the sources; by default --source-lang, else source."""
    target_column: str | None = None
    """The column that holds the targets; by default --target-lang, else target."""
    encoding: str | None = None
    """The files' text encoding; by default it is detected."""
    sheet: str | None = None
    """The sheet of a workbook; by default the visible one that has the columns."""
    held_out: Count = 1000
    """Pairs drawn for validation, and for the test, where the data has no such split."""
    vocabulary_size: Count = 8000
    """Subwords, for both languages together."""
    max_length: Annotated[int, Field(ge=2, le=2048)] = 128
    """A training pair with more subwords on either side is skipped, and counted."""
    batch_tokens: Count = 1024
    """Tokens on each side of a batch, with padding."""
    epochs: Count = 20
    """Passes over the training pairs, or as many more as make 1,000 steps."""
    steps: Count | None = None
    """The number of steps, in place of --epochs."""
    evaluate_every: Count = 250
    """Steps between validations and checkpoints."""
    patience: Count = 10
    """Stop after this many validations without a better result."""
    learning_rate: Positive = 3e-3
    """The peak rate."""
    warmup_steps: Whole = 400
    """Steps in which the rate climbs to its peak."""
    decay: Literal["linear", "inverse_sqrt"] = "linear"
    """How the rate falls: in a line to zero, or as in the Transformer paper."""
    optimizer: OptimizerName = "adamw"
    """One of optax's by name, such as adamw, lion, muon, adafactor or sgd."""
    weight_decay: NonNegative = 0.05
    """For an optimiser that has one."""
    dropout: Share = 0.2
    """The share of features dropped in training."""
    label_smoothing: Share = 0.1
    """The share of each target that is spread over all subwords."""
    average_steps: Count = 200
    """The weights that translate are a moving average over about this many steps; 1 is none."""
    beam_size: Beams = 5
    """1 is greedy."""
    length_penalty: NonNegative = 1.0
    """Higher favours longer translations."""
    split_sentences: bool = True
    """Whether a text with more sentences than the training sources have is translated in parts."""
    copy_unseen: bool = True
    """Whether a number, or a name that training never saw, is copied to a translation that lacks
    it. Placeholders, web addresses, and words with unknown characters always are."""

    def source(self) -> ParallelSource:
        files = self.data, self.target_data, self.source_lang, self.target_lang
        return ParallelSource(*files, *self.columns(), self.encoding, self.data_dir, self.sheet)

    def suited_preset(self) -> str | None:
        data = traits_of(self.source().pairs())
        return "multi30k" if data.texts >= 20_000 and data.length >= 8 else None

    def tuned(self) -> Mapping[str, Any]:
        return {**super().tuned(), **self.languages()}

    def network(self, subwords: Subwords) -> Translator:
        raise NotImplementedError

    def languages(self) -> dict[str, str]:
        """Multi30k's default direction, as a part of `tuned()`."""
        if self.data != "multi30k":
            return {}
        backwards = self.source_lang == "en" or self.target_lang == "de"
        source, target = ("en", "de") if backwards else ("de", "en")
        return {"source_lang": source, "target_lang": target}

    def chosen(self) -> dict[str, object]:
        """The languages decide their own defaults, so they are always named."""
        return super().chosen() | {name: getattr(self, name) for name in self.languages()}

    def columns(self) -> tuple[str, str]:
        return (
            self.source_column or self.source_lang or "source",
            self.target_column or self.target_lang or "target",
        )

    def search(self, stretch: float) -> BeamSettings:
        return BeamSettings(self.beam_size, self.length_penalty, stretch, self.max_length + 1)
