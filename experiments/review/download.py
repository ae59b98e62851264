"""The labelled table that the page offers for download."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from wordlab.experiments.review.state import FIRST
from wordlab.experiments.review.workspace import Workspace
from wordlab.research.data.datasets.sources import is_named
from wordlab.research.data.io.cells import inferred
from wordlab.research.data.io.tables import DELIMITED, Row, Table, cell_text
from wordlab.research.data.io.textfiles import file_format
from wordlab.research.errors import InputError
from wordlab.research.files import user_path
from wordlab.research.tasks.labelling.columns import ADDED
from wordlab.research.tasks.labelling.config import ClassifierConfig
from wordlab.research.tasks.labelling.inputs.review_files import unguarded
from wordlab.research.tasks.labelling.shares.stored import own_labels, stored_table

_TAKEN_BACK = "your label was taken back after the model had learnt it; retrain"
_HELD_BACK = "held back, probably "


def labelled_table(workspace: Workspace, typed: bool = False) -> Table:
    """The latest predictions, with the present class names and every answer since.

    With `typed`, the data's numbers and dates are not text, as a workbook needs them.
    """
    table = stored_table(workspace.latest.stored)
    names, rows = table.columns, list(table.rows)
    columns: Sequence[Sequence[Any]] = list(zip(*rows, strict=True))[: -len(ADDED)]
    config = ClassifierConfig.restored(workspace.first.config["settings"])
    if typed:
        columns = _typed(config, names, columns)
    added = list(_predictions(workspace, [row[-len(ADDED) :] for row in rows]))
    if blank := [place for place, row in enumerate(rows) if row[-1] == "empty text"]:
        own = own_labels(config, table, workspace.multi_label)
        for place in blank:
            if (labels := own[place]) is not None:
                added[place] = [";".join(workspace.renamed(labels, FIRST)) or ";", 1, "given label"]
    return Table(table.source, names, [[*a, *b] for *a, b in zip(*columns, added, strict=True)])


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
        else inferred(column)
        for name, column, original in zip(names, columns, originals, strict=False)
    ]
