"""The labelled table that the page offers for download."""

import datetime
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from wordlab.experiments.review.state import FIRST
from wordlab.experiments.review.workspace import Workspace
from wordlab.research.data.datasets.exports import label_column
from wordlab.research.data.datasets.sources import is_named
from wordlab.research.data.io.tables import DELIMITED, Row, Table, cell_text, fold, read_table
from wordlab.research.data.io.textfiles import file_format
from wordlab.research.errors import InputError
from wordlab.research.files import user_path
from wordlab.research.tasks.labelling.columns import ADDED
from wordlab.research.tasks.labelling.config import ClassifierConfig
from wordlab.research.tasks.labelling.inputs.label_files import RowLabels, column_labels
from wordlab.research.tasks.labelling.inputs.review_files import unguarded

_TAKEN_BACK = "your label was taken back after the model had learnt it; retrain"
_HELD_BACK = "held back, probably "
_KINDS: dict[str, Callable[[str], Any]] = {
    r"0|-?[1-9][0-9]{0,14}": int,
    r"(?=.{1,16}$)-?(0|[1-9][0-9]*)(\.[0-9]+)?": float,
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}": datetime.date.fromisoformat,
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9]{2}(:[0-9]{2}){1,2})?": datetime.datetime.fromisoformat,
}
"""The forms of numbers and dates that can be read in only one way. `007` is a code."""


def labelled_table(workspace: Workspace, typed: bool = False) -> Table:
    """The latest predictions, with the present class names and every answer since.

    With `typed`, the data's numbers and dates are not text, as a workbook needs them.
    """
    table = read_table(workspace.latest.folder / "predictions.csv", ADDED, "utf-8")
    rows = [list(map(unguarded, row)) for row in table.rows]
    columns: Sequence[Sequence[Any]] = list(zip(*rows, strict=True))[: -len(ADDED)]
    names = list(map(unguarded, table.columns))
    config = ClassifierConfig.restored(workspace.first.config["settings"])
    if typed:
        columns = _typed(config, names, columns)
    added = list(_predictions(workspace, [row[-len(ADDED) :] for row in rows]))
    if blank := [place for place, row in enumerate(rows) if row[-1] == "empty text"]:
        own = _own_labels(config, Table(table.source, names, rows), workspace.multi_label)
        for place in blank:
            if (labels := own[place]) is not None:
                added[place] = [";".join(workspace.renamed(labels, FIRST)) or ";", 1, "given label"]
    return Table(table.source, names, [[*a, *b] for *a, b in zip(*columns, added, strict=True)])


def _own_labels(config: ClassifierConfig, table: Table, multi_label: bool) -> list[RowLabels]:
    """Each row's labels in the data. A run keeps none for a row without a text."""
    with suppress(InputError):  # the table has no such column
        columns, truth = (
            [label_column(table, name) for name in names]
            for names in (config.label_column, config.truth_column)
        )
        if set(map(fold, columns)).isdisjoint(map(fold, truth)):
            return column_labels(table, columns, multi_label, "", config.reader_version)
    return [None for _ in table.rows]


def _predictions(workspace: Workspace, stored: Sequence[Row]) -> Iterator[Row]:
    """Each row's label, confidence and reason, from those that the latest run stored."""
    run, multi_label = workspace.latest, workspace.multi_label
    ids, reworded = run.by_row("id"), _rewording(workspace)
    ids += [""] * (len(stored) - len(ids))
    for key, (label, confidence, reason) in zip(ids, stored, strict=True):
        names: Sequence[str] = label.split(";") if multi_label else [label]
        decided = bool(key) and not reason.startswith(_HELD_BACK)
        if (labels := workspace.labels(key)) is None and key in run.given:
            record = run.record(key)
            names, confidence = record["predicted"], round(record["confidence"], 6)
            decided, reason = confidence >= run.threshold, _TAKEN_BACK
        if key in workspace.answers:
            decided, confidence, reason = True, 1, "reviewed"
        guess = workspace.renamed(filter(None, names), workspace.latest_name)
        names = guess if labels is None else labels
        label = ";".join(names) or ";" * (multi_label and decided)
        yield [label, float(confidence) if confidence != "" else None, reworded(reason)]


def _rewording(workspace: Workspace) -> Callable[[str], str]:
    """A function that puts the present class names in a reason."""
    run = workspace.latest_name
    classes = sorted(workspace.latest.summary["classes"], key=len, reverse=True)
    if all(workspace.renamed([name], run) == (name,) for name in classes):
        return lambda reason: reason
    name = f"(?:{'|'.join(map(re.escape, classes))})"
    places = [rf"(?<=^{_HELD_BACK}){name}(?:;{name})*(?=; )"]
    if workspace.multi_label:  # each part of a reason begins with its class
        places.append(rf"(?:^|(?<=; )){name}(?= \()")
    pattern = re.compile("|".join(places))

    def present(found: re.Match[str]) -> str:
        names = found[0].split(";") if workspace.multi_label else [found[0]]
        return ";".join(workspace.renamed(names, run))

    return lambda reason: pattern.sub(present, reason)


def _typed(
    config: ClassifierConfig, names: Sequence[str], columns: Sequence[Sequence[str]]
) -> list[Sequence[Any]]:
    """Each column as the data file holds it, if that has types and has not changed."""
    originals: list[Sequence[Any]] = []
    with suppress(InputError, OSError):
        if not (is_named(config.data) or file_format(user_path(config.data)) in DELIMITED):
            originals = list(zip(*config.source().table(*config.text_column[1:]).rows, strict=True))
    originals += [()] * len(columns)
    texts = {name.casefold() for name in config.text_column}
    return [
        original
        if tuple(unguarded(cell_text(cell)) for cell in original) == column
        else column
        if name.casefold() in texts
        else _inferred(column)
        for name, column, original in zip(names, columns, originals, strict=False)
    ]


def _inferred(column: Sequence[str]) -> Sequence[Any]:
    """Numbers or dates, if every filled cell is one."""
    for form, kind in _KINDS.items():
        if all(map(re.compile(form).fullmatch, filter(None, column))):
            with suppress(ValueError):
                return [kind(cell) if cell else None for cell in column]
    return column
