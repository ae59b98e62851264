"""CSV and TSV records, with the separator taken from the header that the caller expects.

General sniffers judge by the data rows. Free text is full of commas and semicolons, so they can
take a data row for the header and drop the rows above it without a word.
"""

import csv
import logging
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from wordlab.research.data.io.cells import HEADER_SEARCH, HeaderScore
from wordlab.research.data.io.textfiles import (
    across_returns,
    line_list,
    open_lines,
    warn_of_returns,
)
from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

_SEPARATORS = ("\t", ";", ",", "|")
_ONE_COLUMN = "\udc1f"
_RETURN = "\udc0d"
"""Stands for a CR inside a line while it is parsed. No decoded text holds a surrogate."""
_LONGEST_SPAN = 2**25
"""The most characters in a record's further lines. An open quote would take in the whole file."""

csv.field_size_limit(2**31 - 1)


def _separator(lines: list[str], is_header: HeaderScore) -> str:
    """The separator that splits the header widest, or else the one that splits most lines alike."""
    tops = {mark: list(csv.reader(lines, delimiter=mark)) for mark in _SEPARATORS}
    widths = {
        mark: max((len(record) for record in top if is_header(record)), default=0)
        for mark, top in tops.items()
    }
    if any(widths.values()):
        widest = max(widths, key=widths.__getitem__)
        return widest if widths[widest] > 1 else _ONE_COLUMN

    def alike(mark: str) -> int:
        return max(Counter(len(r) for r in tops[mark] if len(r) > 1).values(), default=0)

    best = max(_SEPARATORS, key=alike)
    return best if 2 * alike(best) > sum(1 for line in lines if line.strip()) else _ONE_COLUMN


def _noted(lines: Iterator[str], span: list[str]) -> Iterator[str]:
    """Each line is also added to `span`, which the caller clears after each record."""
    size = 0
    for line in lines:
        if (size := size + len(line) if span else 0) > _LONGEST_SPAN:
            raise csv.Error(f"it runs on for {len(span):,} lines")
        span.append(line)
        yield line


def _quotes_are_marks(text: Iterator[str], separator: str) -> bool:
    """Programs write tab-separated and one-column files without quoting as often as with it."""
    if separator in ("\t", _ONE_COLUMN):
        with suppress(csv.Error):
            span: list[str] = []
            for _ in csv.reader(_noted(text, span), delimiter=separator, strict=True):
                span.clear()
            return True
        return False
    return True


class DelimitedFile:
    """Its records, to be read once. `separator` is known from the first of them on."""

    def __init__(self, path: Path, encoding: str | None, is_header: HeaderScore) -> None:
        self._path, self._encoding, self._is_header = path, encoding, is_header
        self.separator = ""

    def __iter__(self) -> Iterator[list[str]]:
        strays = array("q")
        with open_lines(self._path, self._encoding) as raw:
            by_returns = next(raw(), "").endswith("\r")

            def lines() -> Iterator[str]:
                return raw() if by_returns else across_returns(raw(), _RETURN, strays)

            top = list(islice(lines(), HEADER_SEARCH))
            self.separator = _separator(top, self._is_header)
            # `a, "b"` is typed with a space after each separator if its header is.
            spaced = any(
                self._is_header(record) and all(cell.startswith(" ") for cell in record[1:])
                for record in csv.reader(top, delimiter=self.separator)
                if len(record) > 1
            )
            quoted = _quotes_are_marks(lines(), self.separator)
            for record in self._parsed(lines(), quoted, spaced):
                yield [cell.replace(_RETURN, "\r") for cell in record] if strays else record
        warn_of_returns(self._path, strays)

    def _parsed(self, lines: Iterator[str], quoted: bool, spaced: bool) -> Iterator[list[str]]:
        span: list[str] = []  # the lines of the current record
        reader = csv.reader(
            _noted(lines, span),
            delimiter=self.separator,
            quotechar='"' if quoted else None,
            skipinitialspace=spaced,
            strict=True,
        )
        start, width, sound = 1, 1, 0
        like_rows: dict[tuple[int, tuple[str, ...]], array[int]] = defaultdict(lambda: array("q"))
        usual = {"", " ", "\n"} if self.separator == "\t" else {"", " " * spaced}
        try:
            for record in reader:
                if len(span) == 1:
                    width = max(width, len(record))
                    if '"' not in span[0]:
                        usual.add(_gap(span[0], self.separator))
                elif rows := _lines_like_rows(span, self.separator, width):
                    gaps = sorted(_gap(line, self.separator) for line in span if line.strip())
                    like_rows[rows, tuple(gaps)].append(start)
                else:
                    sound += 1
                yield record
                start = reader.line_num + 1
                span.clear()
        except csv.Error as error:
            raise InputError(
                f"{self._path}, line {start}: a quotation mark does not close its cell ({error})."
                " Put the cell in quotes, and double the quotation marks inside it."
            ) from error
        suspect, longest = array("q"), 0
        for (rows, found), starts in like_rows.items():
            if 2 * sum(gap in usual for gap in found) > len(found):
                suspect, longest = suspect + starts, max(longest, rows)
            else:
                sound += len(starts)
        # Among many cells with line breaks and commas, a few look like two or three rows by chance.
        by_chance = self.separator == "," and sound > 10 * len(suspect) and longest <= 3
        if suspect and not by_chance:
            log.warning(
                "%s, %s: a quotation mark opens a cell that takes in the next lines, though they"
                " look like rows. If they are, remove the mark.",
                self._path,
                line_list(suspect),
            )


def _gap(line: str, separator: str) -> str:
    """The space or line break after a separator, as prose has them and most tables do not."""
    return " " if f"{separator} " in line else "\n" * line.rstrip("\r\n").endswith(separator)


def _lines_like_rows(lines: list[str], separator: str, width: int) -> int:
    """How many of a record's lines are whole rows without quoting; 0 if prose could explain it."""
    if re.match(r'[\s.!?]*"(,|$)', lines[-1]):  # only the end of a text that ends in a line break
        lines = lines[:-1]
    if lines[0].strip() == '"':  # only the start of a text that begins with a line break
        lines = lines[1:]
    widths = [line.count(separator) + 1 for line in lines if line.strip()]
    rows = widths.count(width)
    return rows if rows > 1 and (separator == "\t" or 4 * rows >= 3 * len(widths)) else 0
