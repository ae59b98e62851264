"""Choosing a workbook's sheet, and reading its cells with their types."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from wordlab.research.data.io.archives import open_bytes
from wordlab.research.data.io.cells import HEADER_SEARCH, HeaderScore, Row, cell_text, filled, fold
from wordlab.research.data.io.textfiles import require_holdable
from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

_CHOOSE = "with --sheet (for --data or --input), or hide the others"


def sheet_records(path: Path, sheet: str | None, score: HeaderScore, flag: str) -> Iterator[Row]:
    """The named sheet, or else the one visible sheet whose header has the best `score`.

    `flag` is how the user would name another column to look for, if they can.
    """
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    require_holdable(path)
    try:
        with open_bytes(path) as stream:
            book = CalamineWorkbook.from_filelike(stream)
        opened = partial(book.get_sheet_by_name, load_merged_cells=False)
        sheets = [s for s in book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
        names = [s.name for s in sheets if s.visible == SheetVisibleEnum.Visible]
        if sheet is not None:
            names = [_named(path, sheet, [s.name for s in sheets])]
        elif len(names) > 1:
            tops = {n: opened(n).to_python(nrows=HEADER_SEARCH + 1) for n in names}
            names = _fitting(path, tops, score, flag)
        records = opened(names[0]).to_python() if names else []
    except CalamineError as error:
        raise InputError(
            f"{path} is not a whole workbook, or has a password ({error}). Save it again."
        ) from error
    except OverflowError as error:
        raise InputError(
            f"{path} has a cell that is formatted as a date or a time, but is too large for one."
            " It shows as ####: format it as a number."
        ) from error
    for record in records:  # a workbook has no integers
        yield [int(x) if isinstance(x, float) and x.is_integer() else x for x in record]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))


def _named(path: Path, sheet: str, names: list[str]) -> str:
    found = [sheet] if sheet in names else [name for name in names if fold(name) == fold(sheet)]
    if not found:
        raise InputError(f"{path} has no sheet {sheet!r}. Give --sheet one of {_listed(names)}.")
    return found[0]


def _fitting(path: Path, tops: Mapping[str, list[Row]], score: HeaderScore, flag: str) -> list[str]:
    """The sheet to read, or none if all are empty. A header without rows below it is no table."""
    used = [name for name, top in tops.items() if any(map(filled, top))]
    if len(used) < 2:
        return used
    scores = {name: max(map(score, tops[name][:-1]), default=0) for name in used}
    fitting = [name for name in used if scores[name] == max(scores.values())]
    if not scores[fitting[0]]:
        headers = {name: max(tops[name], key=filled) for name in used[:8]}
        described = "; ".join(
            f"{name!r} has {_listed([cell_text(cell)[:30] for cell in header[:8]])}"
            for name, header in headers.items()
        )
        more = f"; and {len(used) - 8} more" if len(used) > 8 else ""
        remedy = f"Name the column with {flag}, or the sheet" if flag else "Name the sheet"
        raise InputError(
            f"No visible sheet of {path} has the expected column: {described}{more}. {remedy}"
            f" {_CHOOSE}."
        )
    if len(fitting) > 1:
        raise InputError(
            f"{path} has several sheets that could be the table: {_listed(fitting)}. Choose one"
            f" {_CHOOSE}."
        )
    message = "%s: of %d sheets, only %r has the expected header, and was read."
    log.warning(message, path, len(used), fitting[0])
    return fitting
