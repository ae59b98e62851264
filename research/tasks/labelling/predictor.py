"""A finished `classifier` run, opened for prediction."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from wordlab.research.data.datasets.exports import label_column
from wordlab.research.data.datasets.sources import TextSource
from wordlab.research.data.io.cells import chunked
from wordlab.research.data.io.frames import as_texts, score_frame
from wordlab.research.data.io.outputs import unguarded
from wordlab.research.data.io.parts import TablePart
from wordlab.research.data.io.tables import Table, fold, stream_table
from wordlab.research.errors import InputError
from wordlab.research.files import user_path
from wordlab.research.runs.config import RunConfig, Texts
from wordlab.research.runs.requests import Request
from wordlab.research.runs.stored import StoredRun
from wordlab.research.runs.streaming import StreamRequest, stream_predictions
from wordlab.research.runs.workers import Predict
from wordlab.research.tasks.labelling.config import ClassifierConfig
from wordlab.research.tasks.labelling.export import export_run
from wordlab.research.tasks.labelling.features.encoder import without_vector_cache
from wordlab.research.tasks.labelling.inputs.dataset import joined_texts
from wordlab.research.tasks.labelling.model.classifier import Classifier
from wordlab.research.tasks.labelling.model.reasons import QUOTE, Reasons

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ColumnsRequest(StreamRequest):
    text_column: Texts = ()
    """The columns that hold the texts; by default those that the run was trained on."""
    reasons: Reasons = "examples"
    """With examples, a run's reasons also quote its training texts. With words, they name only
    the row's own words. None is the fastest."""
    min_confidence: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Hold back the rows of lower confidence, beside those that --min-precision holds back."""
    truth_column: Texts = ()
    """True labels to score the predictions against, in either form of --label-column."""
    report: str | None = None
    """An HTML page to write: subjects that training lacked, and shifts in shares and confidence."""

    INCIDENTAL: ClassVar[tuple[str, ...]] = (*StreamRequest.INCIDENTAL, "truth_column", "report")

    def protect(self, config: RunConfig, folder: Path) -> None:
        super().protect(config, folder)
        if self.report is not None:
            if user_path(self.report).suffix.lower() not in (".html", ".htm"):
                raise InputError(f"--report {self.report} is a page. End its name in .html.")
            try:
                Request(input=self.input, output=self.report).protect(config, folder)
            except InputError as error:
                raise InputError(str(error).replace("--output", "--report", 1)) from None


class OutputRows(NamedTuple):
    """Some rows of a finished output."""

    table: Table
    texts: list[str]
    added: pd.DataFrame


class StoredClassifier:
    """A finished run or an export, as `load` gives it."""

    Request = ColumnsRequest

    def __init__(self, stored: StoredRun[ClassifierConfig]) -> None:
        self._stored = stored
        self._config, self._classifier = stored.config, Classifier.restore(stored)
        self.classes: list[str] = self._classifier.classes

    def predict(
        self, texts: Iterable[str], reasons: Reasons = "examples", min_confidence: float = 0.0
    ) -> pd.DataFrame:
        """`predicted_label`, `confidence` and `reason` for each text, in order.

        A run's reasons quote its training texts, unless `reasons` is "words" or "none". A text
        below `min_confidence` is held back.
        """
        return self._classifier.frame(texts, reasons, min_confidence)

    def new_subjects(self, texts: Iterable[str]) -> pd.DataFrame:
        """`name`, `size` and `rows` of each subject that training lacked, the largest first.

        `rows` lists its positions among the texts, from 0. It needs a run, and not an export.
        """
        from wordlab.research.tasks.labelling.monitoring.baseline import Baseline  # slow to import

        found = Baseline(self._stored, self._classifier).subjects(as_texts(texts))
        cells = [(subject.name, len(subject.rows), subject.rows.tolist()) for subject in found]
        return pd.DataFrame(cells, columns=["name", "size", "rows"]).astype({"size": int})

    def predict_proba(self, texts: Iterable[str]) -> pd.DataFrame:
        """The model's probability of each class, also for a text whose label it was given."""
        rows = as_texts(texts)
        scores, text_of_row = np.zeros((1, len(self.classes))), np.full(len(rows), -1)
        if featurized := self._classifier.featurize(rows):
            scores = self._classifier.probabilities(featurized)
            text_of_row = featurized.bags.text_of_row
        return score_frame(scores[text_of_row], self.classes, (text_of_row < 0).tolist(), texts)

    def export(
        self, folder: str | PathLike[str], fast: bool = False, exclude_words: Iterable[str] = ()
    ) -> str:
        """Write a model without the training texts to a new folder, and say what it holds.

        With `fast`, it needs no encoder. `exclude_words` stay out of its vocabulary.
        """
        words = [exclude_words] if isinstance(exclude_words, str) else list(exclude_words)
        return export_run(self._stored, self._classifier, user_path(folder), fast, words)

    def answer(self, request: ColumnsRequest) -> None:
        stored = replace(self._stored, folder=self._stored.folder.absolute())
        read, load = partial(self._read, request), partial(self._loaded, stored, request)
        with without_vector_cache():
            predict = partial(self._added, request)
            parts = stream_predictions(request, read, predict, load, stored.folder)
            self._summarize(request, partial(self._labelled, request, parts))

    @classmethod
    def _loaded(cls, stored: StoredRun[ClassifierConfig], request: ColumnsRequest) -> Predict:
        return without_vector_cache()(partial(cls(stored)._added, request))

    def _text_columns(self, request: ColumnsRequest, table: Table) -> Sequence[str]:
        columns = request.text_column or self._config.text_column
        if len(table.columns) == 1 or user_path(table.source).is_dir():
            columns = columns[:1]
        if not (request.text_column or any(map(table.has, columns))) and table.has("text"):
            return ("text",)
        return columns

    def _read(
        self, request: ColumnsRequest, name: str
    ) -> tuple[Table, Callable[[Table], list[str]]]:
        columns, label = request.text_column or self._config.text_column, self._config.label_column
        source = TextSource(name, columns[0], label[0], request.encoding, sheet=request.sheet)
        read = partial(stream_table, may_be_empty=request.in_parts)
        table = source.table(*columns[1:], *["text"] * (not request.text_column), read=read)
        if table.columns:
            self._check(request, table)
        else:  # a part that is empty even of a header
            table = Table(name, list(columns), [])
        return table, partial(joined_texts, columns=self._text_columns(request, table))

    def _labelled(
        self, request: ColumnsRequest, parts: Sequence[TablePart]
    ) -> Iterator[OutputRows]:
        added = list(self._added(request, []))
        for source, output, kind in parts:
            table = stream_table(output, added, "utf-8", keep_empty=True, may_be_empty=True)
            own = Table(source, table.columns[: -len(added)], [])
            for rows in chunked(table.rows):
                if kind in (".csv", ".tsv"):
                    rows = [list(map(unguarded, row)) for row in rows]
                cells = [[None if x == "" else x for x in row[-len(added) :]] for row in rows]
                frame = pd.DataFrame(cells, columns=added).astype({"confidence": float})
                chunk = replace(table, source=source, rows=rows)
                texts = joined_texts(chunk, self._text_columns(request, own))
                yield OutputRows(chunk, texts, frame)

    def _check(self, request: ColumnsRequest, table: Table) -> None:
        """Refuse an input by its header, before the work."""
        for name in request.truth_column:
            column = table.index(label_column(table, name), "--truth-column")
            if fold(table.columns[column]) in map(fold, self._text_columns(request, table)):
                raise InputError(f"{name!r} holds the texts. Name another --truth-column.")

    def _added(self, request: ColumnsRequest, texts: list[str]) -> pd.DataFrame:
        """The columns that a chunk of rows gains. It may run on a worker."""
        frame = self.predict(texts, request.reasons, request.min_confidence)
        if unsure := int(np.sum(frame["confidence"] < request.min_confidence)):
            log.warning("%d row(s) are below --min-confidence, and are held back.", unsure)
        if quoting := sum(QUOTE in reason for reason in frame["reason"]):
            log.warning(
                "%d row(s) quote a training text in their reason. If the output's readers may not"
                " see those texts, add --reasons words.",
                quoting,
            )
        return frame

    def _summarize(
        self, request: ColumnsRequest, chunks: Callable[[], Iterator[OutputRows]]
    ) -> None:
        """Tell of the finished outputs, which `chunks` reads from their start."""
        if request.report or request.truth_column:
            from wordlab.research.tasks.labelling.monitoring import report, tally, truth

            counts = tally.Tally(self._classifier, request.truth_column)
            for chunk in chunks():
                counts.add(*chunk)
            scores = [truth.truth_section(counts)] if request.truth_column else []
            if request.report:
                sections = report.comparison(counts, self._stored, request.min_confidence)
                report.write(user_path(request.report), request.input, counts, sections + scores)
