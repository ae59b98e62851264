"""A finished `classifier` run, opened for prediction."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd

from wordlab.research.data.datasets.sources import TextSource
from wordlab.research.data.io.frames import as_texts, score_frame
from wordlab.research.data.io.outputs import (
    check_addable,
    check_output,
    check_room,
    with_columns,
    write_table,
)
from wordlab.research.data.io.tables import Table
from wordlab.research.files import user_path
from wordlab.research.runs.config import Texts
from wordlab.research.runs.requests import Request
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.labelling.config import ClassifierConfig
from wordlab.research.tasks.labelling.inputs.dataset import joined_texts
from wordlab.research.tasks.labelling.model.classifier import Classifier
from wordlab.research.tasks.labelling.model.reasons import QUOTE, Reasons

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ColumnsRequest(Request):
    text_column: Texts = ()
    """The columns that hold the texts; by default those that the run was trained on."""
    reasons: Reasons = "examples"
    """With examples, a run's reasons also quote its training texts. With words, they name only
    the row's own words. None is the fastest."""

    INCIDENTAL: ClassVar = ("input", "output", "device", "parallel")
    """The flags that change nothing in an output."""


class LabelledRows(NamedTuple):
    """Some rows of a finished output."""

    table: Table
    texts: list[str]
    added: pd.DataFrame


class StoredClassifier:
    """A finished run, as `load` gives it."""

    Request = ColumnsRequest

    def __init__(self, stored: StoredRun[ClassifierConfig]) -> None:
        self._stored = stored
        self._config, self._classifier = stored.config, Classifier.restore(stored)
        self.classes: list[str] = self._classifier.classes

    def predict(self, texts: Iterable[str], reasons: Reasons = "examples") -> pd.DataFrame:
        """`predicted_label`, `confidence` and `reason` for each text, in order.

        A run's reasons quote its training texts, unless `reasons` is "words" or "none".
        """
        return self._classifier.frame(texts, reasons)

    def predict_proba(self, texts: Iterable[str]) -> pd.DataFrame:
        """The model's probability of each class, also for a text whose label it was given."""
        rows = as_texts(texts)
        scores, text_of_row = np.zeros((1, len(self.classes))), np.full(len(rows), -1)
        if featurized := self._classifier.featurize(rows):
            scores = self._classifier.probabilities(featurized)
            text_of_row = featurized.bags.text_of_row
        return score_frame(scores[text_of_row], self.classes, (text_of_row < 0).tolist(), texts)

    def answer(self, request: ColumnsRequest) -> None:
        check_output(output := user_path(request.output))
        columns, label = request.text_column or self._config.text_column, self._config.label_column
        source = TextSource(
            request.input, columns[0], label[0], request.encoding, sheet=request.sheet
        )
        table = source.table(*columns[1:], *["text"] * (not request.text_column))
        if len(table.columns) == 1 or user_path(request.input).is_dir():
            columns = columns[:1]
        if not (request.text_column or any(map(table.has, columns))) and table.has("text"):
            columns = ("text",)
        check_addable(table, self._added(request, []))
        check_room(output, table)
        self._check(request, table)
        frame = self._added(request, texts := joined_texts(table, columns))
        table = with_columns(table, dict(frame.items()))
        write_table(output, table := replace(table, rows=list(table.rows)))
        self._summarize(request, lambda: iter([LabelledRows(table, texts, frame)]))

    def _check(self, request: ColumnsRequest, table: Table) -> None:
        """Refuse an input by its header, before the work."""

    def _added(self, request: ColumnsRequest, texts: list[str]) -> pd.DataFrame:
        """The columns that a chunk of rows gains. It may run on a worker."""
        frame = self.predict(texts, request.reasons)
        if quoting := sum(QUOTE in reason for reason in frame["reason"]):
            log.warning(
                "%d row(s) quote a training text in their reason. If the output's readers may not"
                " see those texts, add --reasons words.",
                quoting,
            )
        return frame

    def _summarize(
        self, request: ColumnsRequest, chunks: Callable[[], Iterator[LabelledRows]]
    ) -> None:
        """Tell of the finished outputs, which `chunks` reads from their start."""
