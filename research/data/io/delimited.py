"""CSV and TSV records, with the separator taken from the header that the caller expects.

General sniffers judge by the data rows. Free text is full of commas and semicolons, so they can
take a data row for the header and drop the rows above it without a word.
"""

import csv
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from wordlab.research.data.io.textfiles import open_text
from wordlab.research.errors import InputError

HEADER_SEARCH = 50
"""The header lies within this many records of the top."""

_SEPARATORS = ("\t", ";", ",", "|")
_ONE_COLUMN = "\x1f"

csv.field_size_limit(2**31 - 1)


def _separator(lines: list[str], is_header: Callable[[Sequence[Any]], bool]) -> str:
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


def _quotes_are_marks(text: Iterator[str], separator: str) -> bool:
    """Programs write tab-separated and one-column files without quoting as often as with it."""
    if separator in ("\t", _ONE_COLUMN):
        with suppress(csv.Error):
            for _ in csv.reader(text, delimiter=separator, strict=True):
                pass
            return True
        return False
    return True


def delimited_records(
    path: Path, encoding: str | None, is_header: Callable[[Sequence[Any]], bool]
) -> Iterator[list[str]]:
    with open_text(path, encoding, newline="") as text:

        def lines() -> Iterator[str]:
            text.seek(0)
            yield text.readline().removeprefix("\ufeff")
            yield from iter(text.readline, "")

        top = list(islice(lines(), HEADER_SEARCH))
        separator = _separator(top, is_header)
        # `a, "b"` is typed with a space after each separator if its header is.
        spaced = any(
            is_header(record) and all(cell.startswith(" ") for cell in record[1:])
            for record in csv.reader(top, delimiter=separator)
            if len(record) > 1
        )
        quote = '"' if _quotes_are_marks(lines(), separator) else None
        reader = csv.reader(
            lines(), delimiter=separator, quotechar=quote, skipinitialspace=spaced, strict=True
        )
        start = 1
        try:
            for record in reader:
                yield record
                start = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{path}, line {start}: a quotation mark does not close its cell ({error}). Put"
                " the cell in quotes, and double the quotation marks inside it."
            ) from error
