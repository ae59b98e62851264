"""The one table reader: CSV, TSV, workbooks, JSON, Parquet, and text with a document a line."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from wordlab.research.data.io.archives import file_format, open_bytes, require_file
from wordlab.research.data.io.cells import (
    HEADER_SEARCH,
    HeaderScore,
    Row,
    cell_text,
    filled,
    fold,
    header_score,
    is_blank,
)
from wordlab.research.data.io.column_types import ColumnType
from wordlab.research.data.io.delimited import DelimitedFile
from wordlab.research.data.io.json_tables import JsonRecords
from wordlab.research.data.io.text_lines import line_records, starts_with_header
from wordlab.research.data.io.textfiles import held, require_holdable
from wordlab.research.data.io.workbooks import sheet_records
from wordlab.research.errors import EmptyTableError, InputError

log = logging.getLogger(__name__)

DELIMITED = (".csv", ".tsv", ".tab")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON = (".json", ".jsonl", ".ndjson")
PLAIN_TEXT = (".txt", ".text", ".log", ".cor", ".train", ".valid", ".test", "")


@dataclass(frozen=True)
class Table:
    """A header and its rows, all of one width. From `stream_table`, the rows can be read once."""

    source: str
    columns: list[str]
    rows: Iterable[Row]
    separator: str = ""
    """Of a CSV or TSV file. It hints at how numbers are written."""
    class_names: Mapping[str, list[str]] = field(default_factory=dict)
    """What the numbers in a column stand for, by its folded name, where the file says so."""
    types: Sequence[ColumnType] = ()
    """Those of the columns of a file, where they are known without reading the rows."""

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
    return file_format(path) in (*DELIMITED, *WORKBOOKS, *JSON, ".parquet")


def refuse_sheet(sheet: str | None, source: object) -> None:
    if sheet is not None:
        raise InputError(f"{source} is not a workbook, so it has no sheets. Leave out --sheet.")


def read_table(
    path: Path,
    expected: Sequence[str] = (),
    encoding: str | None = None,
    sheet: str | None = None,
    *,
    wanted: Sequence[str] = (),
    flag: str = "",
    keep_empty: bool = True,
) -> Table:
    """`stream_table`, with the rows in a list."""
    require_holdable(path)
    table = stream_table(
        path, expected, encoding, sheet, wanted=wanted, flag=flag, keep_empty=keep_empty
    )
    return replace(table, rows=list(held(table.rows, path)))


def stream_table(
    path: Path,
    expected: Sequence[str] = (),
    encoding: str | None = None,
    sheet: str | None = None,
    *,
    wanted: Sequence[str] = (),
    flag: str = "",
    keep_empty: bool = False,
    may_be_empty: bool = False,
) -> Table:
    """Open a table whose header holds some of the `expected` names, if the caller knows any.

    The names find the separator, and the header under a title. In a text file, the first names the
    texts and the second any labels. Without a `sheet`, a workbook's is chosen by the `wanted`
    columns, by default all the expected ones; `flag` is how the user would name another.

    With `keep_empty`, every record of JSON or Parquet is a row, and so is a blank first cell under
    a lone header. An output's rows then match the input's.
    """
    require_file(path)
    kind, score = file_format(path), header_score(expected)
    typed = kind in (*JSON, ".parquet")
    if as_lines := kind in PLAIN_TEXT and not starts_with_header(path, encoding, score):
        refuse_sheet(sheet, path)
        source: Iterable[Row] = line_records(path, encoding, expected)
        rows = iter(source)
        columns = next(rows)
    else:
        name = expected[0] if expected else "text"
        by_sheet = header_score(wanted) if wanted else score
        source = table_records(
            path, by_sheet if kind in WORKBOOKS else score, encoding, sheet, flag, name
        )
        rows = iter(source)
        if typed:
            columns = next(rows)
        else:
            columns, rows = _below_header(path, rows, score)
    if not (keep_empty and typed and columns):
        rows = _without_blanks(rows, len(columns) == 1, keep_first=keep_empty and not as_lines)
    if (first := next(rows, None)) is None and not may_be_empty:
        raise EmptyTableError(
            f"{path} is empty: it has no rows of data. Check that it was saved whole."
        )
    separator = source.separator if isinstance(source, DelimitedFile) else ""
    names, types = {}, [ColumnType()] * len(columns) * (kind not in WORKBOOKS)
    if isinstance(source, JsonRecords):
        types = source.types
    elif kind == ".parquet":
        import pyarrow.parquet

        with open_bytes(path) as stream:
            schema = pyarrow.parquet.read_schema(stream)
        names, types = _class_names(schema.metadata or {}), list(map(_declared, schema.types))
    rows = rows if first is None else chain([first], rows)
    return Table(str(path), columns, rows, separator, names, types)


def table_records(
    path: Path,
    score: HeaderScore,
    encoding: str | None = None,
    sheet: str | None = None,
    flag: str = "",
    text_column: str = "text",
) -> Iterable[Row]:
    """All of a table's records as they stand: any title, the header if it has one, and the rows."""
    kind = file_format(path)
    if kind in WORKBOOKS:
        return sheet_records(path, sheet, score, flag)
    refuse_sheet(sheet, path)
    if kind in (*DELIMITED, *PLAIN_TEXT):
        return DelimitedFile(path, encoding, score)
    if kind in JSON:
        return JsonRecords(path, encoding, text_column)
    if kind == ".parquet":
        return _parquet_records(path)
    raise InputError(
        f"{path} is not in a format that wordlab reads. Save it as .csv, .tsv, .xlsx, .json,"
        " .jsonl, .parquet, or .txt with a document a line."
    )


def _without_blanks(rows: Iterator[Row], keep_inner: bool, keep_first: bool) -> Iterator[Row]:
    """Skip blank rows, but for those between the texts of a single column: they are empty texts."""
    waiting: list[Row] = []
    started = keep_first
    for row in rows:
        if not is_blank(row):
            if waiting:
                yield from map(list, waiting)
                waiting = []
            yield row
            started = True
        elif keep_inner and started:
            waiting.append(waiting[-1] if waiting[-1:] == [row] else row)  # they may be millions


def _header_position(top: list[Row], score: HeaderScore) -> int:
    """The first record with the most expected names, or else the first as full as a usual one."""
    used = [index for index, record in enumerate(top) if not is_blank(record)]
    usual = Counter(filled(top[index]) for index in reversed(used)).most_common(1)[0][0]
    first_full = next(index for index in used if filled(top[index]) >= usual)
    best = max(used, key=lambda i: (score(top[i]), filled(top[i]) >= usual))
    # In a column of kinds, `text` is a value: it recurs, beside other cells.
    alike = {tuple(map(fold, top[i])) for i in used if score(top[i]) == score(top[best])}
    return first_full if first_full < best and score(top[best]) == 1 < len(alike) else best


def _below_header(
    path: Path, records: Iterator[Row], score: HeaderScore
) -> tuple[list[str], Iterator[Row]]:
    top = list(islice(records, HEADER_SEARCH))
    if all(map(is_blank, top)):
        return [], iter(())
    header = _header_position(top, score)
    if above := sum(not is_blank(record) for record in top[:header]):
        log.warning("%s: %d row(s) above the header were taken for a title.", path, above)
    columns = [cell_text(cell) for cell in top[header]]

    def rows() -> Iterator[Row]:
        for number, record in enumerate(chain(top[header + 1 :], records), header + 2):
            if len(record) == len(columns):
                yield record
                continue
            if not is_blank(record[len(columns) :]):
                raise InputError(
                    f"{path}, row {number}: {len(record)} cells under a header of {len(columns)}."
                    " Put quotes around a cell that holds the separator."
                )
            yield record[: len(columns)] + [""] * (len(columns) - len(record))

    return columns, rows()


def _declared(arrow: Any) -> ColumnType:
    """Parquet's own type, unless the cells alone cannot be made into it again."""
    lost = any(f"{name}<" in str(arrow) for name in ("dictionary", "extension"))
    return ColumnType(frozenset([object])) if lost else ColumnType(arrow=arrow)


def _class_names(metadata: Mapping[bytes, bytes]) -> dict[str, list[str]]:
    """Those of each `ClassLabel`, or list of them, in a Parquet file from Hugging Face."""
    found = {}
    with suppress(KeyError, ValueError, TypeError, AttributeError):
        for column, kind in json.loads(metadata[b"huggingface"])["info"]["features"].items():
            match kind:
                case {"names": [*x]} | {"feature": {"names": [*x]}} | [{"names": [*x]}]:
                    found[fold(column)] = list(map(str, x))
    return found


def _parquet_records(path: Path) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    with open_bytes(path) as stream:
        try:
            # Without a buffer of its own, it would read a whole row group at once.
            file = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
            yield file.schema_arrow.names
            for batch in file.iter_batches(256, use_threads=False):
                yield from map(list, zip(*(c.to_pylist() for c in batch.columns), strict=True))
        except (pyarrow.ArrowException, OSError, OverflowError, ValueError) as error:
            raise InputError(
                f"{path} is not a whole Parquet file ({error}). Save it again."
            ) from error
