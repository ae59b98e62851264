"""Bytes to text: the one place that knows of encodings and line ends."""

import codecs
import io
import logging
import re
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from heapq import nsmallest
from itertools import islice
from pathlib import Path
from typing import TypeVar

from wordlab.research.data.io.archives import file_format as file_format
from wordlab.research.data.io.archives import file_size, open_bytes
from wordlab.research.data.io.archives import require_file as require_file
from wordlab.research.data.io.cells import encodable
from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

SAMPLE_BYTES = 16 << 20
"""How much of a file its encoding is judged by."""
MOST_BYTES, MOST_ROWS = 4 << 30, 20_000_000
"""Of a file that is kept in memory."""

Item = TypeVar("Item")
Lines = Callable[[], Iterator[str]]
"""Each call reads a file from its start. A line keeps its end: LF, CRLF or CR."""

_UNDECODED = "wordlab.undecoded"
codecs.register_error(_UNDECODED, lambda error: ("\udcff", error.end))


def require_holdable(path: Path) -> None:
    if path.is_file() and (size := file_size(path)) > MOST_BYTES:
        raise InputError(
            f"{path} has {size / 2**30:,.1f} GiB, and the limit for a file held in memory is"
            f" {MOST_BYTES >> 30}. Split it, or use a sample."
        )


def held(rows: Iterable[Item], source: object) -> Iterator[Item]:
    """Rows on their way into memory, which a compressed file's size says little about."""
    for number, row in enumerate(rows):
        if number == MOST_ROWS:
            raise InputError(f"{source} is past the limit of {MOST_ROWS:,} rows. Split it.")
        yield row


def _note(numbers: "array[int]", line: int) -> None:
    """Add a line's number once, however often the file is read."""
    if not numbers or line > numbers[-1]:
        numbers.append(line)


def line_list(numbers: Collection[int]) -> str:
    """`line 3`, or `lines 3, 8, 9, 12, 20 and 4 more`."""
    more = f" and {len(numbers) - 5:,} more" if len(numbers) > 5 else ""
    return f"line{'s' * (len(numbers) > 1)} {', '.join(map(str, nsmallest(5, numbers)))}{more}"


def _is_utf8(sample: bytes) -> bool:
    """Whether it is UTF-8, but for a few bytes. Other encodings seldom form a valid sequence."""
    if sample.startswith(codecs.BOM_UTF8):
        return True
    if sample.count(0) > 1 + len(sample) // 100:  # UTF-16, or no text
        return False
    valid, marked = (
        codecs.getincrementaldecoder("utf-8")(errors).decode(sample, len(sample) < SAMPLE_BYTES)
        for errors in ("ignore", "replace")
    )
    beyond_ascii, bad = len(valid) - len(valid.encode("ascii", "ignore")), len(marked) - len(valid)
    return beyond_ascii >= 2 * bad - 1


def detect_encoding(sample: bytes, path: Path, within: Path | None = None) -> str:
    """`within` is the folder that the warning names in place of the file."""
    if _is_utf8(sample):
        return "utf-8"
    import chardet

    found = chardet.detect(
        re.sub(rb"\x1b\[[0-9;]*[A-Za-z]", b"", sample),  # it takes colour codes for binary data
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=SAMPLE_BYTES,
        prefer_superset=True,
    )["encoding"]
    if found is None:
        raise InputError(
            f"{path} does not look like text. Save it as UTF-8, or name its encoding with"
            " --encoding."
        )
    if found.lower().startswith("utf-8"):
        return "utf-8"
    message = "Text in %s was read as %s, not UTF-8. If it looks garbled, save it as UTF-8, or"
    message += " pass --encoding."
    log.warning(message, within or path, found)
    return found


@contextmanager
def open_lines(
    path: Path, encoding: str | None = None, within: Path | None = None
) -> Iterator[Lines]:
    """A byte that does not fit a detected encoding becomes U+FFFD; in a named one, an error."""
    damaged = array("q")
    with open_bytes(path) as stream:
        chosen = encoding or detect_encoding(stream.read(SAMPLE_BYTES), path, within)
        stream.seek(0)
        try:
            text = io.TextIOWrapper(stream, chosen, _UNDECODED, newline="")
        except LookupError as error:
            raise InputError(f"Unknown encoding {encoding!r}. Try utf-8 or cp1252.") from error

        def misfit(place: str) -> InputError:
            return InputError(
                f"{path} is not all {chosen} text{place}. Name another --encoding, such as cp1252,"
                " or leave it out."
            )

        def lines() -> Iterator[str]:
            text.seek(0)
            for number, line in enumerate(text, 1):
                if not line.isascii():
                    whole = encodable(line := line.removeprefix("\ufeff"))
                    if whole != line:
                        if encoding:
                            raise misfit(f": see line {number}")
                        _note(damaged, number)
                    line = whole
                yield line

        try:
            yield lines
        except UnicodeError as error:  # UTF-16 without its byte-order mark
            raise misfit("") from error
    if damaged:
        message = "%s, %s: bytes that are not %s were read as \ufffd. Mend them if they matter."
        log.warning(message, path, line_list(damaged), chosen)


def across_returns(lines: Iterable[str], mark: str, strays: "array[int]") -> Iterator[str]:
    """Lines that only LF ends. `mark` replaces a CR inside one, whose number goes in `strays`."""
    parts: list[str] = []
    number = 1
    for line in lines:
        if line.endswith("\r"):
            parts.append(line[:-1])
            continue
        if parts:
            parts.append(body := line.rstrip("\r\n"))
            if len(parts := list(filter(None, parts))) > 1:
                _note(strays, number)
            line, parts = mark.join(parts) + line[len(body) :], []
        number += 1
        yield line
    if parts:
        if len(parts) > 1:
            _note(strays, number)
        yield mark.join(parts)


def warn_of_returns(path: Path, strays: Collection[int]) -> None:
    if strays:
        message = "%s, %s: a carriage return was read as part of the text, not as a line's end."
        log.warning(message, path, line_list(strays))


def read_text(path: Path, encoding: str | None = None, within: Path | None = None) -> str:
    require_holdable(path)
    with open_lines(path, encoding, within) as lines:
        return "".join(lines()).replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Stream every line, blank ones too. A lone CR is a space, unless most lines end in one."""
    strays = array("q")
    with open_lines(path, encoding) as lines:
        top = re.findall(r"\r*\n|\r", "".join(islice(lines(), 1000)))
        by_returns = 2 * top.count("\r") > len(top)
        for line in lines() if by_returns else across_returns(lines(), " ", strays):
            yield line.rstrip("\r\n")
    warn_of_returns(path, strays)
