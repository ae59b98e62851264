"""Writing tables, whole or not at all, with users' text kept as text."""

import csv
import datetime
import io
import json
import logging
import math
import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np

from wordlab.research.data.io.cells import Row, cell_text, chunked, encodable
from wordlab.research.data.io.column_types import ColumnType, for_parquet
from wordlab.research.data.io.tables import Table
from wordlab.research.errors import InputError
from wordlab.research.files import replacing

log = logging.getLogger(__name__)

_FORMATS = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet")
_FORMULA = ("=", "+", "-", "@")
_NUMBER = re.compile(r"[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_TIMES = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 2**20, 2**14, 2**15 - 1


def check_output(path: Path) -> None:
    """Refuse, before the work is done, a table that could not be written."""
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"Cannot write {path}: end its name in one of {', '.join(_FORMATS)}.")
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Give the name of a file.")


def check_room(path: Path, table: Table) -> None:
    """Refuse, before the work is done, a workbook too small for these rows and one more column."""
    if path.suffix.lower() == ".xlsx":
        for number, row in enumerate(table.rows, 2):
            too_long = any(len(cell_text(cell)) > _CELL_LENGTH for cell in row)
            if too_long or number > _SHEET_ROWS or len(row) >= _SHEET_COLUMNS:
                raise _no_room(number)


def _no_room(row: int) -> InputError:
    return InputError(
        f"Row {row} does not fit in a workbook, which holds {_SHEET_ROWS:,} rows,"
        f" {_SHEET_COLUMNS:,} columns and {_CELL_LENGTH:,} characters a cell. Write a .csv instead."
    )


def check_addable(table: Table, names: Iterable[str]) -> None:
    for name in names:
        if table.has(name):
            raise InputError(
                f"{table.source} already has a column {name!r}, which the output adds. Rename it"
                f" in that file, for example to 'given_{name}', or remove it."
            )


def with_columns(table: Table, added: Mapping[str, Iterable[Any]]) -> Table:
    """The table, with more columns on its right. None and NaN are written as blank cells."""
    check_addable(table, added)
    columns = zip(table.rows, *added.values(), strict=True)
    rows = ([*row, *map(_plain, cells)] for row, *cells in columns)
    return Table(table.source, [*table.columns, *added], rows)


def output_types(kind: str, table: Table, rows: Callable[[], Iterable[Row]]) -> list[ColumnType]:
    """What a format must know of the columns beforehand. `rows` reads them from the start."""
    if kind not in (".json", ".jsonl", ".parquet"):
        return []
    if len(set(table.columns)) < len(table.columns):
        raise InputError(f"{table.source} repeats a column name. Write a .csv or .xlsx instead.")
    types = list(table.types or map(ColumnType.of, zip(*rows(), strict=True)))
    types = types or [ColumnType()] * len(table.columns)
    return for_parquet(types, rows) if kind == ".parquet" else types


def write_table(
    path: Path,
    table: Table,
    types: Sequence[ColumnType] | None = None,
    kind: str = "",
    within: Path | None = None,
) -> None:
    """Write in the format that `kind` names, or else the path's extension.

    Given the `output_types`, it holds only a chunk of the rows. `within` is as for `replacing`.
    """
    check_output(path)
    kind = kind or path.suffix.lower()
    if types is None and kind in (".json", ".jsonl", ".parquet"):
        table = replace(table, rows=(rows := list(table.rows)), types=())
        types = output_types(kind, table, lambda: rows)
    with replacing(path, within) as scratch:
        if kind == ".xlsx":
            _write_workbook(scratch, table)
        elif kind == ".parquet":
            _write_parquet(scratch, table, types or ())
        elif types and kind in (".json", ".jsonl"):
            _write_json(scratch, table, types, as_lines=kind == ".jsonl")
        elif guarded := _write_delimited(scratch, table, "\t" if kind == ".tsv" else ","):
            message = "In %s, %d cell(s) that a spreadsheet would run as a formula gained a leading"
            log.warning(message + " apostrophe.", path.name, guarded)


def unguarded(cell: str) -> str:
    """A cell of a CSV or TSV output, without the apostrophe that a formula gained."""
    return cell[1:] if cell.startswith("'") and cell.startswith(_FORMULA, 1) else cell


def write_array(path: Path, array: np.ndarray) -> None:
    """As .npy. Given a real file, NumPy would not notice that its last bytes found no room."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.save(SimpleNamespace(write=file.write), array)


def write_form(path: Path, table: Table, answer: str, choices: Sequence[str]) -> None:
    """Write a workbook to fill in, with a list of choices in each cell of the `answer` column.

    A text that is too long for a cell is cut short.
    """
    rows = [table.columns, *islice(table.rows, _SHEET_ROWS - 1)]
    with replacing(path) as scratch, _workbook(scratch) as book:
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
                    sheet.write_string(y, x, encodable(text[: _CELL_LENGTH // 2]))
        if choices and last:
            listed = book.add_worksheet("choices")
            listed.hide()
            for y, choice in enumerate(choices):
                listed.write_string(y, 0, encodable(choice))
            x, source = table.columns.index(answer), f"=choices!$A$1:$A${len(choices)}"
            rule = {"validate": "list", "source": source, "show_error": False}
            sheet.data_validation(1, x, last, x, rule)


def _plain(cell: Any) -> Any:
    cell = cell.item() if hasattr(cell, "item") else cell
    if isinstance(cell, Decimal) and Decimal(str(float(cell))) == cell:
        return float(cell)
    return None if isinstance(cell, float) and math.isnan(cell) else cell


def _write_delimited(path: Path, table: Table, separator: str) -> int:
    """It gives the number of cells that it kept from being formulas."""
    guarded = 0
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        for row in chain([table.columns], table.rows):
            cells = []
            for cell in row:
                text = cell if type(cell) is str else cell_text(cell)
                if text and text[0] in _FORMULA and not _NUMBER.fullmatch(text):
                    text, guarded = "'" + text, guarded + 1
                cells.append(text)
            writer.writerow(cells)
    return guarded


def _json_objects(table: Table, types: Sequence[ColumnType]) -> Iterator[str]:
    def value(cell: Any) -> Any:
        cell = _plain(cell)
        return str(cell) if isinstance(cell, float) and math.isinf(cell) else cell

    encode = json.JSONEncoder(ensure_ascii=False, default=cell_text).encode
    for chunk in chunked(table.rows):
        columns = [
            [cell if type(cell) in (str, int) else value(cell) for cell in column.restored(cells)]
            for column, cells in zip(types, zip(*chunk, strict=True), strict=True)
        ]
        for row in zip(*columns, strict=True):
            yield encode(dict(zip(table.columns, row, strict=True)))


def _write_json(path: Path, table: Table, types: Sequence[ColumnType], as_lines: bool) -> None:
    objects = _json_objects(table, types)
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        if as_lines:
            file.writelines(f"{line}\n" for line in objects)
        else:
            first = f"[\n{next(objects, '')}"
            file.writelines(chain([first], (f",\n{line}" for line in objects), ["\n]\n"]))


def _write_parquet(path: Path, table: Table, types: Sequence[ColumnType]) -> None:
    import pyarrow
    import pyarrow.parquet

    def group(columns: Iterable[Sequence[Any]]) -> pyarrow.Table:
        arrays = [column.array(cells) for column, cells in zip(types, columns, strict=True)]
        return pyarrow.table(arrays, names=list(map(encodable, table.columns)))

    schema = group([()] * len(types)).schema
    # pyarrow would take a path such as `run:1/a` for an address.
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for chunk in chunked(table.rows):
            writer.write_table(group(zip(*chunk, strict=True)))


@contextmanager
def _workbook(path: Path, **options: bool) -> Iterator[Any]:
    """It is zipped in memory, since XlsxWriter leaves its archive open when a write fails."""
    import xlsxwriter

    content = io.BytesIO()
    with TemporaryDirectory(ignore_cleanup_errors=True) as parts:
        try:
            with xlsxwriter.Workbook(content, {**options, "tmpdir": parts}) as book:
                yield book
        except xlsxwriter.exceptions.FileCreateError as error:
            cause = error.args[0]
            traceback.clear_frames(cause.__traceback__)  # closes the archive, while it still can
            raise OSError(cause.errno, cause.strerror, str(Path(parts).parent)) from None
    path.write_bytes(content.getbuffer())


def _write_workbook(path: Path, table: Table) -> None:
    with _workbook(path, constant_memory=True, remove_timezone=True) as book:
        sheet = book.add_worksheet()
        times = [(kind, book.add_format({"num_format": form})) for kind, form in _TIMES.items()]
        for y, row in enumerate(chain([table.columns], table.rows)):
            for x, cell in enumerate(map(_plain, row)):
                if isinstance(cell, tuple(_TIMES)) and getattr(cell, "year", 1900) >= 1900:
                    form = next(form for kind, form in times if isinstance(cell, kind))
                    refused = sheet.write_datetime(y, x, cell, form)
                elif isinstance(cell, int | float) and _fits_in_excel(cell):
                    refused = sheet.write(y, x, cell)
                else:
                    text = encodable(cell_text(cell))
                    refused = text and sheet.write_string(y, x, text)
                if refused:
                    raise _no_room(y + 1)


def _fits_in_excel(number: float) -> bool:
    """Excel keeps 15 digits, so a longer id is written as text."""
    return abs(number) < 1e15 if isinstance(number, int) else math.isfinite(number)
