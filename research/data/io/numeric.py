"""Columns of a table as numbers, however its author's spreadsheet writes them."""

import logging
import math
import re
from array import array
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
from jaxtyping import Float

from wordlab.research.data.io.tables import Table, cell_text
from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

_BLOCK = 2**16
"""Cells converted at a time."""

_GROUPING = {".": ",", ",": "."}
"""For each decimal mark, the mark that goes between thousands."""

_FORMS = {
    mark: re.compile(
        rf"[+-]?(([1-9]\d{{0,2}}([{other} '\u00a0\u202f]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][+-]?\d+)?"
    )
    for mark, other in _GROUPING.items()
}

_PLAIN_MARKS = str.maketrans("\u2212－＋．，’", "--+.,'")
_DOTTED_THOUSANDS = re.compile(r"\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*")


def _readings(text: str) -> dict[str, float]:
    """The value of a text under each decimal mark that it can be read with."""
    text = text.strip().translate(_PLAIN_MARKS)
    return {
        mark: float(re.sub(rf"[{_GROUPING[mark]}\s']", "", text).replace(",", "."))
        for mark, form in _FORMS.items()
        if form.fullmatch(text)
    }


def require_header(table: Table) -> None:
    """Refuse a table whose first row is data. Names that count up from 0 or 1 are a header."""
    names = [name.strip() for name in table.columns if name.strip()]
    counting = any(names == [str(first + i) for i in range(len(names))] for first in (0, 1))
    if not counting and all(map(_readings, names)):
        raise InputError(
            f"{table.source} starts with numbers ({', '.join(names[:3])}) where its column names"
            " belong. Add a header row."
        )


def numbers(table: Table, columns: Sequence[int]) -> Float[np.ndarray, "rows columns"]:
    """The columns at these positions as finite float64 values. The rows are read once.

    `1,234` and `1.234` are read by the decimal mark that the table's other cells use.
    """
    require_header(table)
    reader, rows = _NumberParser(table, columns), iter(table.rows)
    while block := list(islice(rows, 1 + _BLOCK // len(columns))):
        reader.add([row[column] for row in block for column in columns])
    return reader.result().reshape(-1, len(columns))


class _NumberParser:
    def __init__(self, table: Table, columns: Sequence[int]) -> None:
        self.source, self.names = table.source, [table.columns[column] for column in columns]
        self.separator = table.separator
        self.values = array("d")
        self.marks: dict[str, str] = {}
        """Each decimal mark that some cell is sure to use, and that cell."""
        self.doubtful = {mark: array("q") for mark in _GROUPING}
        """Where the cells are whose one mark could be either kind. They are held as decimals."""

    def place(self, index: int) -> str:
        row, column = divmod(index, len(self.names))
        return f"row {row + 1} below the header ({row + 2} with it), column {self.names[column]!r}"

    def add(self, cells: list[Any]) -> None:
        if not self._add_plain(cells):
            for cell in cells:
                self.values.append(self._value(cell, len(self.values)))

    def _add_plain(self, cells: list[Any]) -> bool:
        """The quick way, for cells that Python reads as they stand."""
        with suppress(ValueError, TypeError, OverflowError):
            values = array("d", map(float, cells))
            text = "".join([cell for cell in cells if isinstance(cell, str)])
            if "_" in text or "," in self.marks or not np.isfinite(values).all():
                return False
            if "." in text and "." not in self.marks:
                for at, cell in enumerate(cells, len(self.values)):
                    if isinstance(cell, str) and "." in cell:
                        if not _DOTTED_THOUSANDS.fullmatch(cell):
                            self.marks["."] = f"{cell} in {self.place(at)}"
                            break
                        self.doubtful["."].append(at)
            self.values += values
            return True
        return False

    def _value(self, cell: Any, index: int) -> float:
        text = cell_text(int(cell) if isinstance(cell, bool) else cell)
        readings = _readings(text)
        if not readings or not all(map(math.isfinite, readings.values())):
            found = f"{text[:40]!r} is not a finite number" if text.strip() else "it is blank"
            found = "it is NaN" if isinstance(cell, float) and math.isnan(cell) else found
            raise InputError(
                f"{self.source}, {self.place(index)}: {found}. Put a number there, or remove the"
                " row or the column."
            )
        if not isinstance(cell, str):
            return readings["."]
        if len(set(readings.values())) == 2:
            mark = "," if "," in text else "."
            self.doubtful[mark].append(index)
            return readings[mark]
        mark, value = next(iter(readings.items()))
        if len(readings) == 1 and mark not in self.marks:
            self.marks[mark] = f"{text} in {self.place(index)}"
        return value

    def result(self) -> Float[np.ndarray, "cells"]:
        remedy = "Write every number with a decimal point, and no mark between thousands."
        if len(self.marks) == 2:
            raise InputError(
                f"{self.source} mixes decimal points ({self.marks['.']}) with decimal commas"
                f" ({self.marks[',']}). {remedy}"
            )
        values = np.frombuffer(self.values)
        if not self.marks:
            self._settle_doubts(values, remedy)
        thousands = np.asarray(self.doubtful[_GROUPING[next(iter(self.marks), ".")]])
        values[thousands] = np.round(1000 * values[thousands])
        return values

    def _settle_doubts(self, values: Float[np.ndarray, "cells"], remedy: str) -> None:
        """No cell shows the decimal mark. A dot is taken for it, unless the table looks otherwise.

        It does with semicolons, which go with decimal commas, or if 1.250 stands among hundreds.
        """
        commas, dots = (np.asarray(self.doubtful[mark]) for mark in ",.")
        if not len(doubtful := commas if len(commas) else dots):
            return
        value, width = values[index := int(doubtful[0])], len(self.names)
        doubt = (
            f"{self.source}, {self.place(index)}: its {'comma' if len(commas) else 'dot'} could"
            f" make it {value:.3f} or {1000 * value:.0f}."
        )
        hundreds = np.setdiff1d(np.flatnonzero(np.abs(values) >= 100), dots)
        if len(commas) or self.separator == ";" or np.isin(dots % width, hundreds % width).any():
            raise InputError(f"{doubt} {remedy} For a decimal, add a fourth digit: {value:.4f}.")
        if self.separator != ",":
            log.warning("%s It was read as the first.", doubt)
