"""Labels as tables hold them: in one column, in several of 0 and 1, or in a reviewed file."""

import ast
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from wordlab.research.data.datasets.labels import label_key
from wordlab.research.data.io.tables import Table
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.inputs.review_files import read_reviewed

log = logging.getLogger(__name__)

RowLabels = tuple[str, ...] | None
"""A row's labels. None is unknown, and an empty tuple says that no label applies."""
Drawn = Literal["random", "chosen", "unknown"]

NO_LABEL = ";"
_YES, _NO = ("1", "true", "yes", "y", "x", "✓"), ("0", "false", "no", "n", "")


class ReviewedLabel(NamedTuple):
    """A labelled row of a reviewed file, and how it was picked for review."""

    text: str
    labels: tuple[str, ...]
    drawn: Drawn


def parse_cell(cell: str, multi_label: bool) -> RowLabels:
    """Several labels stand between semicolons, or in a list as JSON or pandas writes it."""
    if not label_key(cell := cell.strip()):
        return None
    if not multi_label:
        return (cell,)
    parts = re.split("[;；]", cell)
    if cell.startswith("[") and cell.endswith("]"):
        try:
            parts = list(map(str, ast.literal_eval(re.sub(r"'\s+'", "', '", cell))))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            parts = re.split("[;,]", cell[1:-1])
    return tuple(part.strip() for part in parts if label_key(part))


def _joins_of(cells: Sequence[RowLabels], separators: str) -> dict[str, tuple[str, ...]]:
    """The labels that look like several others with a separator between them, and their parts."""
    names = {name for cell in cells for name in cell or ()}
    parts = {name: [p.strip() for p in re.split(separators, name) if p.strip()] for name in names}
    single = {label_key(name) for name in names if len(parts[name]) == 1}
    joined = {name: tuple(split) for name, split in sorted(parts.items()) if len(split) > 1}
    plain = [name for name, split in joined.items() if single >= set(map(label_key, split))]
    return joined if 2 * len(plain) > len(joined) else {name: joined[name] for name in plain}


def _one_column(texts: Sequence[str], multi_label: bool) -> list[RowLabels]:
    parsed = {text: parse_cell(text, multi_label) for text in set(texts)}
    joins = _joins_of(list(parsed.values()), "[,|]" if multi_label else "[;|]")
    if joins and multi_label and not any(len(cell or ()) > 1 for cell in parsed.values()):
        log.warning("Cells such as %r are read as several labels.", next(iter(joins)))
        for text, cell in parsed.items():
            parsed[text] = cell and joins.get(cell[0], cell)
    elif joins:
        remedy = "put semicolons between them" if multi_label else "add --multi-label"
        log.warning("%r is read as one class. If it is several, %s.", next(iter(joins)), remedy)
    return [parsed[text] for text in texts]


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
    table: Table, columns: Sequence[str], multi_label: bool, flag: str
) -> list[RowLabels]:
    """Each row's labels. Several columns hold 0 or 1, and are named after their classes."""
    if len(columns) > 1:
        return _indicator_columns(table, columns, flag)
    texts = table.texts(columns[0], flag)
    if multi_label and set(map(label_key, set(texts))) - {""} == {"0", "1"}:
        return _indicator_columns(table, columns, flag)
    return _one_column(texts, multi_label)


def read_labels(
    path: Path, texts: Sequence[str], text_column: str = "text", multi_label: bool = False
) -> list[ReviewedLabel]:
    """The labelled rows of a reviewed file, in order. `texts` are those of the data's rows."""
    rows = read_reviewed(path, texts, text_column)
    cells = _one_column([row.label for row in rows], multi_label)
    stated = any(row.drawn for row in rows)
    answers, skipped = [], set()
    for row, cell in zip(rows, cells, strict=True):
        drawn: Drawn = "random" if row.drawn == "random" else "chosen" if stated else "unknown"
        if cell is not None and not row.text.strip():
            raise InputError(f"{row.place} has a label but no text. Restore it, or remove the row.")
        if cell is not None:
            answers.append(ReviewedLabel(row.text, cell, drawn))
        elif drawn == "random":
            skipped.add(row.text)
    if skipped := skipped - {answer.text for answer in answers}:
        log.warning(
            "%d random row(s) of %s have no label. If they are the hard ones, the estimate is"
            " high.",
            *(len(skipped), path.name),
        )
    return answers
