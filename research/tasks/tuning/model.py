"""A finished language_model run in use, whichever way it began."""

from typing import Any

from wordlab.research.data.io.hub import EXPORT
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.decoders.model import DecoderCheckpoint
from wordlab.research.tasks.decoders.pretrained import PretrainedDecoder
from wordlab.research.tasks.language.model import TrainedLanguageModel
from wordlab.research.tasks.tuning.config import TuningConfig


class LanguageRun(TrainedLanguageModel):
    """A tuned checkpoint is read from the run's export, so it needs nothing of its base."""

    def __new__(cls, stored: StoredRun[TuningConfig] | None = None) -> Any:
        if not (stored and stored.config.checkpoint):
            return super().__new__(cls)
        model = DecoderCheckpoint(PretrainedDecoder.read(str(stored.folder / EXPORT)))
        model._text_column = stored.config.text_column
        return model
