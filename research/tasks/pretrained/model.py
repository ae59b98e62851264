"""A finished `bert` run in use."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import pandas as pd

from wordlab.research.errors import InputError
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.pretrained.checkpoints import DESCRIPTION, Pretrained
from wordlab.research.tasks.pretrained.config import EncoderConfig
from wordlab.research.tasks.pretrained.encoder import EncoderCheckpoint
from wordlab.research.tasks.pretrained.inference import Filled, Reader
from wordlab.research.tasks.pretrained.requests import EncoderRequest
from wordlab.research.tasks.pretrained.scores import ScoreScaler

PRETRAINING, FINE_TUNING = "pretraining", "fine_tuning"
SCALE = "scale.json"


class BertModel(EncoderCheckpoint):
    """A `bert` run, as `load` gives it."""

    Request = EncoderRequest

    def __init__(self, stored: StoredRun[EncoderConfig]) -> None:
        self._stored, self._config = stored, stored.config
        bert = Pretrained.restore(stored.recall(DESCRIPTION), {})
        weights = stored.weights(FINE_TUNING if self._config.fine_tunes else PRETRAINING)
        if self._config.fine_tunes and bert.head and bert.head.kind == "score":
            weights = ScoreScaler(*stored.recall(SCALE)).undone(weights)
        super().__init__(replace(bert, weights=self._config.merged(weights)))

    @cached_property
    def _word_reader(self) -> Reader:
        """A fine-tuned model has no head for words, but the stage before it has."""
        if not (self._config.fine_tunes and self._config.pretrains):
            return self._reader
        weights = self._config.merged(self._stored.weights(PRETRAINING))
        return Reader(replace(self.pretrained, weights=weights, head=None))

    def _fill(self, texts: list[str], top: int) -> list[Filled]:
        return self._word_reader.fill(texts, top)

    def _gives_cosines(self, pairs: Iterable[str] | None) -> bool:
        return self._config.compares or super()._gives_cosines(pairs)

    def _outputs(self, texts: Iterable[str], pairs: Iterable[str] | None) -> pd.DataFrame:
        if self._config.fine_tunes and (pairs is None) == self._config.paired:
            wanted = "pairs: give predict(texts, pairs), or --pair-column"
            raise InputError(
                f"This run was trained on {wanted if pairs is None else 'single texts'}."
            )
        return super()._outputs(texts, pairs)

    @property
    def _longest_input(self) -> int:
        return self._config.max_length or self.max_length

    def answer(self, request: EncoderRequest) -> None:
        request.answer(self, self._config, self._config.pair_column, self._config.compares)
