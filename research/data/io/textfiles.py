"""Bytes to text: the one place that knows of compression, encodings and line ends."""

import gzip
import io
import logging
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO, TypeVar, cast

import chardet

from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

SAMPLE_BYTES = 16 << 20
"""How much of a file its encoding is judged by. A later byte that does not fit is an error."""
MOST_BYTES, MOST_ROWS = 4 << 30, 20_000_000
"""Of a file that is kept in memory."""

Item = TypeVar("Item")


def file_format(path: Path) -> str:
    """The extension that tells a file's format: `.csv` for both `a.CSV` and `a.csv.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def require_file(path: Path) -> None:
    if not path.is_file():
        problem = "is a folder, not a file" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}. Check the path.")


def require_holdable(path: Path) -> None:
    if path.is_file() and (size := path.stat().st_size) > MOST_BYTES:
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


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    require_file(path)
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            yield cast(BinaryIO, stream)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file ({error}). Save it again.") from error


def _encoding_of(sample: bytes, path: Path, within: Path) -> str:
    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(sample, encoding_era=era, max_bytes=SAMPLE_BYTES, prefer_superset=True)
    if found["encoding"] is None:
        raise InputError(
            f"{path} does not look like text. Save it as UTF-8, or name its encoding with"
            " --encoding."
        )
    if sample.isascii() and b"\0" not in sample or found["encoding"].lower().startswith("utf-8"):
        return "utf-8-sig"
    log.warning(
        "Text in %s was read as %s, not UTF-8. If it looks garbled, pass --encoding.",
        within,
        found["encoding"],
    )
    return found["encoding"]


@contextmanager
def open_text(
    path: Path, encoding: str | None = None, newline: str | None = None, within: Path | None = None
) -> Iterator[TextIO]:
    """Stream a text file. `within` is the folder that a warning names in place of the file."""
    with open_bytes(path) as stream:
        encoding = encoding or _encoding_of(stream.read(SAMPLE_BYTES), path, within or path)
        stream.seek(0)
        try:
            text = io.TextIOWrapper(stream, encoding, newline=newline)
        except LookupError as error:
            raise InputError(f"Unknown encoding {encoding!r}. Try utf-8 or cp1252.") from error
        try:
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
        except UnicodeError as error:
            raise InputError(
                f"{path} is not all {encoding.removesuffix('-sig')} text. Name its encoding with"
                " --encoding, such as cp1252, or save it as UTF-8."
            ) from error


def read_text(path: Path, encoding: str | None = None, within: Path | None = None) -> str:
    require_holdable(path)
    with open_text(path, encoding, within=within) as text:
        return text.read()


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Stream every line, blank ones too. Only LF, CR and CRLF end one."""
    with open_text(path, encoding) as text:
        for line in text:
            yield line.removesuffix("\n")
