"""Labels as tables hold them: in one column, in several of 0 and 1, or in a reviewed file."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from wordlab.research.data.datasets.exports import label_texts
from wordlab.research.data.datasets.label_cells import RowLabels as RowLabels
from wordlab.research.data.datasets.label_cells import joined_by_text, parse_labels
from wordlab.research.data.datasets.labels import label_key
from wordlab.research.data.io.cells import ReaderVersion
from wordlab.research.data.io.tables import Table
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.inputs.review_files import (
    OWN_FORM,
    LabelSearch,
    read_reviewed,
    skipped_rows,
)

log = logging.getLogger(__name__)

Drawn = Literal["random", "chosen", "unknown"]

NO_LABEL = ";"
_YES, _NO = ("1", "true", "yes", "y", "x", "✓"), ("0", "false", "no", "n", "")


class ReviewedLabel(NamedTuple):
    """A labelled row of a reviewed file, and how it was picked for review."""

    text: str
    labels: tuple[str, ...]
    drawn: Drawn


def _indicator_columns(table: Table, columns: Sequence[str], flag: str) -> list[RowLabels]:
    """Labels from a column of 0 and 1 for each class. A wholly blank row is unknown."""
    names = [table.columns[table.index(column, flag)].strip() for column in columns]
    values = [list(map(label_key, table.texts(column, flag))) for column in columns]
    for name, column in zip(names, values, strict=True):
        if unknown := set(column) - {*_YES, *_NO}:
            raise InputError(
                f"The column {name!r} of {table.source} holds {min(unknown)[:40]!r}. Several"
                f" columns after {flag} must hold 0 or 1; or give one column, with the labels"
                " between semicolons, and --multi-label."
            )
        if any(column) and not set(column) & set(_YES):
            log.warning("No row has a 1 in the column %r, so it is never predicted.", name)
    return [
        tuple(name for name, value in zip(names, row, strict=True) if value in _YES)
        if any(row)
        else None
        for row in zip(*values, strict=True)
    ]


def column_labels(
    table: Table, columns: Sequence[str], multi_label: bool, flag: str, version: ReaderVersion = 2
) -> list[RowLabels]:
    """Each row's labels. Several columns hold 0 or 1, and are named after their classes."""
    if len(columns) > 1:
        return _indicator_columns(table, columns, flag)
    if version > 1:
        texts = label_texts(table, columns[0], flag, multi_label)
    else:
        texts = table.texts(columns[0], flag)
    if multi_label and set(map(label_key, set(texts))) - {""} == {"0", "1"}:
        return _indicator_columns(table, columns, flag)
    return parse_labels(texts, multi_label, version)


def read_labels(
    path: Path,
    texts: Sequence[str],
    text_column: str = "text",
    search: LabelSearch = OWN_FORM,
    version: ReaderVersion = 2,
) -> tuple[list[ReviewedLabel], set[str]]:
    """The labelled rows of a reviewed file, in order, and the random texts that were skipped.
    `texts` are those of the data's rows."""
    rows = read_reviewed(path, texts, text_column, version=version, search=search)
    cells = parse_labels([row.label for row in rows], search.multi_label, version)
    stated = any(row.drawn for row in rows)
    if search.multi_label and version > 1 and not stated:  # in a run's own, a later row overrules
        cells = joined_by_text([row.text for row in rows], cells)
    answers, skipped = [], set()
    for row, cell in zip(rows, cells, strict=True):
        drawn: Drawn = "random" if row.drawn == "random" else "chosen" if stated else "unknown"
        if cell is not None and not row.text.strip():
            raise InputError(f"{row.place} has a label but no text. Restore it, or remove the row.")
        if cell is not None:
            answers.append(ReviewedLabel(row.text, tuple(map(search.spelt, cell)), drawn))
        elif drawn == "random":
            skipped.add(row.text)
    if skipped := skipped - {answer.text for answer in answers}:
        log.warning(
            "%d random row(s) of %s have no label. If they are the hard ones, the estimate is"
            " high.",
            *(len(skipped), path.name),
        )
    new = {label_key(name): name for answer in answers for name in answer.labels}
    if search.classes and len(new) > stated and search.classes.isdisjoint(new):
        log.warning(
            "No class of %s, such as %r, is among the earlier ones, such as %r, and its labels"
            " overrule those. If they mean the same classes, name them alike.",
            *(path, new[min(new)][:40], min(search.classes)[:40]),
        )
    return answers, skipped_rows(rows) | {row.text for row in rows if row.drawn == "skipped"}
