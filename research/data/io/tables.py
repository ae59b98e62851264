"""The one table reader: CSV, TSV, Excel, JSON Lines, Parquet, and text with a document a line."""

import json
import logging
import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from wordlab.research.data.io.delimited import HEADER_SEARCH, delimited_records
from wordlab.research.data.io.textfiles import (
    file_format,
    held,
    open_bytes,
    read_lines,
    require_file,
    require_holdable,
)
from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

DELIMITED = (".csv", ".tsv", ".tab")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
JSON_LINES = (".jsonl", ".ndjson")
PLAIN_TEXT = (".txt", ".text", ".cor", "")

Row = list[Any]
"""Strings from a text format; numbers, dates and None as well from a typed one."""


def cell_text(cell: Any) -> str:
    """A cell as the text that a spreadsheet would show."""
    if isinstance(cell, str):
        return cell
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def fold(name: Any) -> str:
    """A name without its letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", cell_text(name)).casefold().split())


@dataclass(frozen=True)
class Table:
    """A header and its rows, all of one width. From `stream_table`, the rows can be read once."""

    source: str
    columns: list[str]
    rows: Iterable[Row]

    def has(self, name: str) -> bool:
        return fold(name) in map(fold, self.columns)

    def index(self, name: str, flag: str) -> int:
        """Where a column is, in any letter case. `flag` is how the user would name another."""
        found = [i for i, column in enumerate(self.columns) if fold(column) == fold(name)]
        if len(found) > 1:
            raise InputError(f"{self.source} has {len(found)} columns named {name!r}. Rename one.")
        if not found:
            shown = ", ".join(repr(column[:40]) for column in self.columns[:12])
            raise InputError(
                f"{self.source} has no column {name!r}; its columns are {shown}. Name one with"
                f" {flag}, or add a header row."
            )
        return found[0]

    def texts(self, name: str, flag: str) -> list[str]:
        index = self.index(name, flag)
        return [cell_text(row[index]) for row in self.rows]


def is_table(path: Path) -> bool:
    """Whether a file's name says that it has columns."""
    return file_format(path) in (*DELIMITED, *WORKBOOKS, *JSON_LINES, ".parquet")


def read_table(path: Path, expected: Sequence[str] = (), encoding: str | None = None) -> Table:
    """`stream_table`, with the rows in a list."""
    require_holdable(path)
    table = stream_table(path, expected, encoding)
    return Table(table.source, table.columns, list(held(table.rows, path)))


def stream_table(path: Path, expected: Sequence[str] = (), encoding: str | None = None) -> Table:
    """Open a table whose header holds some of the `expected` names, if the caller knows any.

    The names find the header under a title, the separator and the sheet. A plain text file
    becomes one column under the first of them.
    """
    require_file(path)
    kind = file_format(path)
    names = set(map(fold, expected))
    if kind in DELIMITED:
        records = delimited_records(path, encoding, partial(_known, names))
        columns, rows = _below_header(path, records, names)
    elif kind in WORKBOOKS:
        columns, rows = _below_header(path, _sheet(path, names), names)
    elif kind in JSON_LINES:
        columns, rows = _json_lines(path, encoding)
    elif kind == ".parquet":
        columns, rows = _parquet(path)
    elif kind in PLAIN_TEXT:
        columns, rows = [*expected[:1]] or ["text"], ([x] for x in read_lines(path, encoding))
    else:
        raise InputError(
            f"{path} is not in a format that wordlab reads. Save it as .csv, .tsv, .xlsx, .jsonl,"
            " .parquet, or .txt with a document a line."
        )
    rows = _without_blanks(rows, keep_inner=len(columns) == 1)
    if (first := next(rows, None)) is None:
        raise InputError(f"{path} is empty: it has no rows of data. Check that it was saved whole.")
    return Table(str(path), columns, chain([first], rows))


def _blank(record: Sequence[Any]) -> bool:
    return not any(cell_text(cell).strip() for cell in record)


def _known(names: set[str], record: Sequence[Any]) -> Any:
    """How many of the expected names a record holds."""
    return len(names.intersection(map(fold, record)))


def _filled(record: Sequence[Any]) -> int:
    return sum(1 for cell in record if cell_text(cell).strip())


def _without_blanks(rows: Iterator[Row], keep_inner: bool) -> Iterator[Row]:
    """Skip blank rows, but for those between the texts of a single column: they are empty texts."""
    waiting: list[Row] = []
    started = False
    for row in rows:
        if not _blank(row):
            yield from waiting
            yield row
            waiting, started = [], True
        elif keep_inner and started:
            waiting.append(row)


def _below_header(
    path: Path, records: Iterator[Row], names: set[str]
) -> tuple[list[str], Iterator[Row]]:
    top = list(islice(records, HEADER_SEARCH))
    filled = [index for index, record in enumerate(top) if not _blank(record)]
    if not filled:
        return [], iter(())
    # The first record with the most expected names, or else the first as full as a usual one.
    usual = Counter(_filled(top[index]) for index in reversed(filled)).most_common(1)[0][0]
    header = max(filled, key=lambda i: (_known(names, top[i]), _filled(top[i]) >= usual))
    if above := filled.index(header):
        log.warning("%s: %d row(s) above the header were taken for a title.", path, above)
    columns = [cell_text(cell) for cell in top[header]]

    def rows() -> Iterator[Row]:
        for number, record in enumerate(chain(top[header + 1 :], records), header + 2):
            if len(record) > len(columns) and not _blank(record[len(columns) :]):
                raise InputError(
                    f"{path}, row {number}: {len(record)} cells under a header of {len(columns)}."
                    " Put quotes around a cell that holds the separator."
                )
            yield record[: len(columns)] + [""] * (len(columns) - len(record))

    return columns, rows()


def _sheet(path: Path, names: set[str]) -> Iterator[Row]:
    """The one sheet that has the expected header."""
    from python_calamine import CalamineError, CalamineWorkbook

    require_holdable(path)
    try:
        with open_bytes(path) as stream:
            book = CalamineWorkbook.from_filelike(stream)
        sheets = {name: book.get_sheet_by_name(name).to_python() for name in book.sheet_names}
    except CalamineError as error:
        raise InputError(f"{path} is not a whole workbook ({error}). Save it again.") from error
    known = {
        name: max(_known(names, record) for record in records[:HEADER_SEARCH])
        for name, records in sheets.items()
        if records
    }
    fitting = [name for name in known if known[name] == max(known.values())]
    if len(fitting) > 1:
        raise InputError(
            f"{path} has several sheets that could be the table: {', '.join(fitting)}. Save the"
            " one you mean as a file of its own."
        )
    for record in sheets[fitting[0]] if fitting else []:  # a workbook has no integers
        yield [int(x) if isinstance(x, float) and x.is_integer() else x for x in record]


def _json_lines(path: Path, encoding: str | None) -> tuple[list[str], Iterator[Row]]:
    def records() -> Iterator[dict[str, Any]]:
        for number, line in enumerate(read_lines(path, encoding), 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except json.JSONDecodeError:
                record = None
            if not isinstance(record, dict):
                raise InputError(
                    f"{path}, line {number}: not a JSON object. Each line must be one whole"
                    ' object, such as {"text": "...", "label": "..."}.'
                )
            yield record

    columns = list(dict.fromkeys(key for record in records() for key in record))
    return columns, ([record.get(column) for column in columns] for record in records())


def _parquet(path: Path) -> tuple[list[str], Iterator[Row]]:
    import pyarrow
    import pyarrow.parquet

    def records() -> Iterator[Row]:
        try:
            with open_bytes(path) as stream:
                file = pyarrow.parquet.ParquetFile(stream)
                yield file.schema_arrow.names
                for batch in file.iter_batches(4096):
                    yield from map(list, zip(*(c.to_pylist() for c in batch.columns), strict=True))
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"{path} is not a whole Parquet file ({error}).") from error

    rows = records()
    return next(rows), rows
