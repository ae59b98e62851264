"""A table's cells as text."""

import ast
import datetime
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from operator import length_hint
from typing import Any, Literal

ReaderVersion = Literal[1, 2]
"""Stored runs of version 1 go on reading their files as they did."""

Row = list[Any]
"""Strings from a text format; numbers, dates and None as well from a typed one."""

HeaderScore = Callable[[Sequence[Any]], int]
"""How many of the expected column names a record holds."""

HEADER_SEARCH = 50
"""The header lies within this many records of the top."""

CHUNK_ROWS, CHUNK_SIZE = 10_000, 3_000_000
"""The most rows in a chunk, and about its most characters."""

_ITEM = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[\w.-]+)"""
_KINDS: dict[str, Callable[[str], Any]] = {
    r"0|-?[1-9][0-9]{0,14}": int,
    r"(?=.{1,16}$)-?(0|[1-9][0-9]*)(\.[0-9]+)?": float,
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}": datetime.date.fromisoformat,
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9]{2}(:[0-9]{2}){1,2})?": datetime.datetime.fromisoformat,
}
"""The forms of numbers and dates that can be read in only one way. `007` is a code."""


def cell_text(cell: Any) -> str:
    """A cell as the text that a spreadsheet would show."""
    if isinstance(cell, str):
        return cell
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def cell_value(text: str) -> Any:
    """The list or object that a cell spells, as JSON, Python or NumPy does; or else its text."""
    bare = text.strip()
    if bare[:1] + bare[-1:] not in ("[]", "{}") and not bare.startswith("('"):
        return text
    with suppress(ValueError, RecursionError):
        return json.loads(bare)
    if re.fullmatch(rf"\[\s*{_ITEM}(?:\s+{_ITEM})*\s*]", bare):  # NumPy writes no commas
        bare = f"[{','.join(re.findall(_ITEM, bare))}]"
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        match ast.literal_eval(bare):
            case dict(value):
                return value
            case set(items):
                return sorted(items)
            case list(items) | tuple(items):
                return list(items)
    return text


def inferred(column: Sequence[str]) -> Sequence[Any]:
    """Numbers or dates, if every filled cell is one."""
    for form, kind in _KINDS.items():
        if all(map(re.compile(form).fullmatch, filter(None, column))):
            with suppress(ValueError):
                return [kind(cell) if cell else None for cell in column]
    return column


def fold(name: Any) -> str:
    """A name without its letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", cell_text(name)).casefold().split())


def header_score(names: Sequence[str]) -> HeaderScore:
    expected = set(map(fold, names))
    return lambda record: len(expected.intersection(map(fold, record)))


def filled(record: Sequence[Any]) -> int:
    """How many cells are not blank."""
    return sum(1 for cell in record if cell_text(cell).strip())


def is_blank(record: Sequence[Any]) -> bool:
    return not any(map(str.strip, map(cell_text, record)))


def chunked(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Lists of rows, with fewer where the rows are long or wide."""
    chunk, size = [], 0
    for row in rows:
        chunk.append(row)
        size += sum(map(length_hint, row)) + 8 * len(row)
        if size >= CHUNK_SIZE or len(chunk) == CHUNK_ROWS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def encodable(text: str) -> str:
    """With U+FFFD for each lone surrogate: half of an emoji, or a byte that was not decoded."""
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return re.sub("[\ud800-\udfff]", "\ufffd", text)
    return text
