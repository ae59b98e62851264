"""Writing tables, whole or not at all, with users' text kept as text."""

import csv
import datetime
import json
import logging
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from wordlab.research.data.io.tables import Table, cell_text
from wordlab.research.errors import InputError
from wordlab.research.files import replacing

log = logging.getLogger(__name__)

_NUMBER = re.compile(r"[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_SHEET_ROWS, _CELL_LENGTH = 2**20, 2**15 - 1
_EXCEL_LIMITS = "1,048,576 rows, 16,384 columns and 32,767 characters a cell"


def check_output(path: Path) -> None:
    """Refuse, before the work is done, a table that could not be written."""
    if path.suffix.lower() not in _WRITERS:
        raise InputError(f"Cannot write {path}: end its name in one of {', '.join(_WRITERS)}.")


def check_addable(table: Table, names: Iterable[str]) -> None:
    for name in names:
        if table.has(name):
            raise InputError(
                f"{table.source} already has a column {name!r}, which the output adds. Rename or"
                " remove it."
            )


def with_columns(table: Table, added: Mapping[str, Iterable[Any]]) -> Table:
    """The table, with more columns on its right. None and NaN are written as blank cells."""
    check_addable(table, added)
    columns = zip(table.rows, *added.values(), strict=True)
    rows = ([*row, *map(_plain, cells)] for row, *cells in columns)
    return Table(table.source, [*table.columns, *added], rows)


def write_table(path: Path, table: Table) -> None:
    """Write in the format that the path's extension names."""
    check_output(path)
    with replacing(path) as scratch:
        _WRITERS[path.suffix.lower()](scratch, table)


def write_form(path: Path, table: Table, answer: str, choices: Sequence[str]) -> None:
    """Write a workbook to fill in, with a list of choices in each cell of the `answer` column.

    A text that is too long for a cell is cut short.
    """
    import xlsxwriter

    rows = [table.columns, *islice(table.rows, _SHEET_ROWS - 1)]
    with replacing(path) as scratch, xlsxwriter.Workbook(scratch) as book:
        book.set_properties({"created": datetime.datetime(2000, 1, 1)})  # so that reruns are equal
        sheet, last = book.add_worksheet(path.stem[:31]), len(rows) - 1
        wrapped = book.add_format({"text_wrap": True, "valign": "top"})
        as_typed = book.add_format({"num_format": "@", "valign": "top"})  # `1/2` is no date
        sheet.freeze_panes(1, 0)
        for x, cells in enumerate(zip(*rows, strict=True)):
            if cells[0] == answer:
                sheet.set_column(x, x, 24, as_typed)
            else:
                sheet.set_column(x, x, min(100, 4 + max(len(cell_text(c)) for c in cells)), wrapped)
            for y, cell in enumerate(map(_plain, cells)):
                if isinstance(cell, int):
                    sheet.write_number(y, x, cell)
                elif text := cell_text(cell):
                    sheet.write_string(y, x, _encodable(text[: _CELL_LENGTH // 2]))
        if choices and last:
            listed = book.add_worksheet("choices")
            listed.hide()
            for y, choice in enumerate(choices):
                listed.write_string(y, 0, _encodable(choice))
            x, source = table.columns.index(answer), f"=choices!$A$1:$A${len(choices)}"
            rule = {"validate": "list", "source": source, "show_error": False}
            sheet.data_validation(1, x, last, x, rule)


def _encodable(text: str) -> str:
    """With U+FFFD for half of a surrogate pair, which no encoding can store."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)


def _plain(cell: Any) -> Any:
    cell = cell.item() if hasattr(cell, "item") else cell
    return None if isinstance(cell, float) and math.isnan(cell) else cell


def _write_delimited(path: Path, table: Table) -> None:
    guarded = 0
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
        for row in chain([table.columns], table.rows):
            cells = list(map(cell_text, row))
            for index, cell in enumerate(cells):
                if cell.startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell):
                    cells[index] = "'" + cell
                    guarded += 1
            writer.writerow(cells)
    if guarded:
        log.warning(
            "%d cell(s) that a spreadsheet would run as a formula gained a leading apostrophe.",
            guarded,
        )


def _require_distinct(table: Table) -> None:
    if len(set(table.columns)) < len(table.columns):
        raise InputError(f"{table.source} repeats a column name. Write a .csv or .xlsx instead.")


def _write_json_lines(path: Path, table: Table) -> None:
    _require_distinct(table)
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        for row in table.rows:
            record = dict(zip(table.columns, map(_plain, row), strict=True))
            file.write(json.dumps(record, ensure_ascii=False, default=cell_text) + "\n")


def _write_parquet(path: Path, table: Table) -> None:
    import pyarrow
    import pyarrow.parquet

    def column(cells: Sequence[Any]) -> pyarrow.Array:
        try:
            return pyarrow.array(cells)
        except (pyarrow.ArrowException, OverflowError):  # a Parquet column has one type
            return pyarrow.array(map(cell_text, cells))

    _require_distinct(table)
    columns = [column(cells) for cells in zip(*table.rows, strict=True)]
    pyarrow.parquet.write_table(pyarrow.table(columns, names=table.columns), path)


def _write_workbook(path: Path, table: Table) -> None:
    import xlsxwriter

    with xlsxwriter.Workbook(path, {"constant_memory": True, "remove_timezone": True}) as book:
        sheet = book.add_worksheet()
        dates = {
            datetime.date: book.add_format({"num_format": "yyyy-mm-dd"}),
            datetime.datetime: book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
        }
        for y, row in enumerate(chain([table.columns], table.rows)):
            for x, cell in enumerate(row):
                if type(cell) in dates:
                    refused = sheet.write_datetime(y, x, cell, dates[type(cell)])
                elif isinstance(cell, int | float) and abs(cell) < 1e15:  # Excel keeps 15 digits
                    refused = sheet.write(y, x, cell)
                else:
                    refused = (text := cell_text(cell)) and sheet.write_string(y, x, text)
                if refused:
                    raise InputError(
                        f"Row {y + 1} does not fit in a workbook, which holds {_EXCEL_LIMITS}."
                        " Write a .csv instead."
                    )


_WRITERS: dict[str, Callable[[Path, Table], None]] = {
    ".csv": _write_delimited,
    ".tsv": _write_delimited,
    ".xlsx": _write_workbook,
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
}
