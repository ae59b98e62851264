"""Tables for a person to label: writing them, and reading them back from a spreadsheet.

Excel opens a CSV in the local code page, splits it at the local separator, and converts cells that
look like numbers, dates or formulas. So each table is written as a workbook too, and the reader
undoes what Excel did to a CSV.
"""

import bisect
import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Sequence, Set
from pathlib import Path
from typing import NamedTuple

import ftfy

from wordlab.research.data.datasets.exports import label_column, label_texts
from wordlab.research.data.datasets.labels import label_key
from wordlab.research.data.io.cells import ReaderVersion
from wordlab.research.data.io.outputs import write_form, write_table
from wordlab.research.data.io.tables import Table, cell_text, fold, read_table
from wordlab.research.data.io.textfiles import detect_encoding, file_format, read_text
from wordlab.research.data.text.spelling import plain
from wordlab.research.errors import EmptyTableError, InputError

_OPENING, _LONG_OPENING = 200, 16_000
"""A spreadsheet may cut a long text short. With its row number, an opening identifies it: one of
the first length if no other text has it, and one of the second in any case."""

_CODE_PAGES = (
    *(f"sloppy-windows-{number}" for number in range(1250, 1259)),
    *("cp874", "cp932", "gbk", "cp949", "cp950", "mac_roman"),
)
_CONVERTED = re.compile(r"#[A-Z/0]+[!?]?|(?=.*\d)[\W\d]*([^\W\d]{1,4}[\W\d]*)?")
"""What a spreadsheet makes of a formula, a number or a date: `#NAME?`, `1.2E+15`, `02-Jan`."""


class ReviewedRow(NamedTuple):
    text: str
    """As the data has it, if it was found there."""
    label: str
    """Without the space around it; blank where none was given."""
    drawn: str
    """The `drawn` cell in lower case; blank where the file has none."""
    position: int
    """Which of the data's rows holds the text, from 0; -1 if none does."""
    place: str
    """The file and the row, for a message."""


class LabelSearch(NamedTuple):
    """Where a reviewed file's labels are, and how to read them."""

    columns: Sequence[str] = ("label",)
    """The first of these that the file has."""
    flag: str = ""
    """How the user would name another column, if they can."""
    multi_label: bool = False
    classes: Set[str] = frozenset()
    """The keys of those that the run has from elsewhere."""
    spelt: Callable[[str], str] = str
    """Gives the class that a label names."""


OWN_FORM = LabelSearch()


def write_review(path: Path, table: Table, classes: Sequence[str] = ()) -> None:
    """Write `NAME.csv` for scripts, and `NAME.xlsx`, which offers the classes, for spreadsheets.

    A file that exists is left alone: its owner may have begun to fill it in.
    """
    workbook = path.with_suffix(".xlsx")
    table = Table(table.source, table.columns, list(table.rows))
    if not path.exists():
        if not workbook.exists():
            write_form(workbook, table, "label", classes)
        write_table(path, table)


def read_reviewed(
    path: Path,
    texts: Sequence[str],
    text_column: str = "text",
    may_be_blank: bool = False,
    version: ReaderVersion = 2,
    search: LabelSearch = OWN_FORM,
) -> list[ReviewedRow]:
    """The rows of a filled-in table, each matched to one of the data's `texts` if it is there.

    Rows are found by their text, so the file may be sorted, cut down or joined with another. The
    `row` column serves to recognise a text that a spreadsheet has changed.
    """
    try:
        table = _read(path, text_column, search.columns)
    except EmptyTableError:
        if may_be_blank:  # a wholly labelled run has no rows to label
            return []
        raise
    column = text_column if table.has(text_column) else "text"
    labelled = label_column(table, next(filter(table.has, search.columns), "label"))
    if not (table.has(column) and table.has(labelled)):
        named = f", or name that of the labels with {search.flag}" if search.flag else ""
        raise InputError(
            f"{path} needs the columns `text` and `label`, as a run's review.csv has them; its own"
            f" are {', '.join(map(repr, table.columns[:12]))}. Rename them{named}."
        )
    cells = table.texts(column, "")
    labels, numbers, drawn = (
        table.texts(name, "") if table.has(name) else [""] * len(cells)
        for name in ("label", "row", "drawn")
    )
    if version > 1:
        labels = label_texts(table, labelled, search.flag, search.multi_label, search.classes)
    if may_be_blank and not any(map(str.strip, labels)):
        return []
    rows = []
    for line, (cell, label, index, how) in enumerate(
        zip(cells, labels, _positions(cells, numbers, texts), drawn, strict=True), 1
    ):
        if (fold(cell), fold(label)) == (fold(column), fold(labelled)):  # a joined file's header
            continue
        text = texts[index] if index >= 0 else _repaired(cell)
        place = f"{path}, row {line} below the header"
        if label.strip() and not plain(text):
            raise InputError(f"{place}: the label has no text. Restore it, or remove the row.")
        rows.append(ReviewedRow(text, _repaired(label.strip()), label_key(how), index, place))
    if not may_be_blank and not any(row.label for row in rows):
        twin = path.with_suffix(".csv" if path.suffix == ".xlsx" else ".xlsx")
        other = f" If you filled in {twin.name}, give that file." if twin.exists() else ""
        raise InputError(
            f"{path} has no label yet. Write each row's class in its `label` column.{other}"
        )
    return rows


def skipped_rows(rows: Sequence[ReviewedRow]) -> set[str]:
    """The random texts that were passed over. Those after the last answer were only not reached,
    unless the file has been sorted by its labels."""
    drawn = [row for row in rows if row.drawn == "random"]
    runs = [label for label, _ in itertools.groupby(row.label for row in drawn if row.label)]
    answered = [place for place, row in enumerate(drawn) if row.label]
    is_sorted = 1 < len(runs) == len(set(runs)) <= len(answered) / 3
    reached = drawn if is_sorted else drawn[: max(answered, default=0)]
    return {row.text for row in reached if not row.label}


def has_column(path: Path, text_column: str, name: str) -> bool:
    return _read(path, text_column, [name]).has(name)


def _read(path: Path, text_column: str, label_columns: Sequence[str]) -> Table:
    """Where the separator is a semicolon, Excel puts all of a CSV's line in the first column."""
    if is_csv := file_format(path) == ".csv":
        content = read_text(path)
        if re.match(r'row,text,label(,\w+)*(;|\n(.*\n)*?"\d+,)', content):
            return _rejoined(path, list(csv.reader(io.StringIO(content), delimiter=";")))
    names = ("text", "label", "row", text_column, *label_columns)
    table = read_table(path, names, wanted=names[:2] + names[3:])
    if table.columns[0].startswith("row,text,label"):
        return _rejoined(path, [table.columns, *table.rows])
    if is_csv and table.has("label") and "\ufffd" in "".join(table.texts("label", "")):
        return _with_local_labels(path, table)
    return table


def _with_local_labels(path: Path, table: Table) -> Table:
    """Saved over a UTF-8 file, Excel keeps the texts' bytes and adds labels in its code page."""
    index = table.index("label", "")
    raw = [row[index].encode("latin-1") for row in read_table(path, ["label"], "latin-1").rows]
    rows = list(table.rows)
    typed = [(row, x) for row, x in zip(rows, raw, strict=False) if "\ufffd" in row[index]]
    encoding = detect_encoding(b" ".join(label for _, label in typed), path)
    for row, label in typed if len(raw) == len(rows) else ():
        row[index] = label.decode(encoding, "replace")
    return table


def _rejoined(path: Path, records: Sequence[Sequence[object]]) -> Table:
    """The table whose lines these cells hold. A label may stand in a cell right of its line."""
    lines = (";".join(map(cell_text, record)).rstrip(";") + "\n" for record in records)
    columns, *rows = filter(None, csv.reader(lines))
    columns[-1] = columns[-1].partition(";")[0]
    for number, row in enumerate(rows, 1):
        if len(row) != len(columns):
            raise InputError(
                f"{path}, row {number} below the header: a spreadsheet has put each line in one"
                " cell, and this one cannot be taken apart. Fill in the run's review.xlsx instead."
            )
        if len(columns) > 3:
            row[-1], _, beside = row[-1].partition(";")
            row[2] = row[2] or beside
        row[2] = row[2].lstrip(";")
    return Table(str(path), columns, rows)


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def _repaired(cell: str) -> str:
    return unguarded(ftfy.fix_encoding(cell))


def _positions(cells: Sequence[str], numbers: Sequence[str], texts: Sequence[str]) -> list[int]:
    """Which of the `texts` each cell holds, or -1. `numbers` are the rows that the file states."""
    indexes = {plain(texts[index]): index for index in reversed(range(len(texts)))}
    indexes.pop("", None)
    ordered, positions, by_number, confirmed = sorted(indexes), [], {}, False
    for line, (cell, number) in enumerate(zip(cells, numbers, strict=True)):
        digits = re.fullmatch(r"\s*([0-9]{1,9})([.,]0+)?\s*", number)
        stated = int(digits[1]) - 1 if digits and int(digits[1]) <= len(texts) else -1
        original = texts[stated] if stated >= 0 else ""
        keys = map(plain, (cell, unguarded(cell), _repaired(cell)))
        key = next((key for key in keys if key in indexes), None)
        confirmed |= (as_stated := key == plain(original))
        positions.append(-1 if key is None else stated if as_stated else indexes[key])
        if key is None and plain(original):
            by_number[line] = stated if _could_become(original, unguarded(cell), ordered) else -1
    # The numbers of a file that was made from other data say nothing about this data's rows.
    if confirmed or 2 * sum(index >= 0 for index in by_number.values()) >= len(by_number):
        return [by_number.get(line, index) for line, index in enumerate(positions)]
    return positions


def _could_become(original: str, cell: str, ordered: Sequence[str]) -> bool:
    """Whether a spreadsheet could have turned a text into this cell. `ordered` is all the texts."""
    if _CONVERTED.fullmatch(cell):
        formula = original.lstrip().startswith(("=", "+", "-", "@"))
        if formula or _CONVERTED.fullmatch(original.strip()):
            return True
    forms = [original]
    for page in _CODE_PAGES:
        forms.append(original.encode(errors="replace").decode(page, "replace"))  # opened in it
        forms.append(original.encode(page, "replace").decode(page))  # saved in it
    outline, outlines = _outline(cell), set(map(_outline, forms))
    wide = re.sub("[\U00010000-\U0010ffff]", "\ufffd\ufffd", original)  # Windows counts two
    if outline in outlines or _same_in_ascii(original, cell) or _same_in_ascii(wide, cell):
        return True
    opening = outline.rstrip(".?! ")
    cut = len(cell) >= _OPENING and any(whole.startswith(opening) for whole in outlines)
    return cut and (len(cell) >= _LONG_OPENING or _is_unique(plain(original)[: len(cell)], ordered))


def _is_unique(opening: str, ordered: Sequence[str]) -> bool:
    """Whether only one of the sorted texts begins so."""
    first = bisect.bisect_left(ordered, opening)
    return sum(text.startswith(opening) for text in ordered[first : first + 2]) == 1


def _outline(text: str) -> str:
    """A text with one `?` for each run of characters that were lost."""
    return re.sub(r"[?\ufffd\x80-\x9f]+", "?", plain(text))


def _same_in_ascii(original: str, cell: str) -> bool:
    """Windows saves `ł` as `l` and `ż` as `z` or `?`, and a code page may be guessed wrongly."""
    original, cell = (" ".join(unicodedata.normalize("NFC", x).split()) for x in (original, cell))
    if len(original) != len(cell) or 2 * sum(c.isascii() for c in original) < len(original):
        return False
    return all(a == b or not a.isascii() for a, b in zip(original, cell, strict=True))
