"""JSON as a table: an object a line, or an array of objects."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from wordlab.research.data.io.archives import file_format
from wordlab.research.data.io.cells import Row, encodable
from wordlab.research.data.io.textfiles import read_lines, read_text
from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

_RECORD = '{"text": "...", "label": "..."}'
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")

Record = dict[str, Any]


def json_records(path: Path, encoding: str | None, text_column: str) -> Iterator[Row]:
    """The header, which is every key that occurs, and then the rows.

    The content decides between lines and an array, as programs use both extensions for both.
    """
    records: Callable[[], Iterable[Record]]
    if _is_lines(path, encoding):
        records = lambda: _lines(path, encoding)  # noqa: E731
    else:
        records = _array(path, encoding, text_column).__iter__
    yield (columns := list(dict.fromkeys(key for record in records() for key in record)))
    for record in records():
        yield [record.get(column) for column in columns]


def _is_lines(path: Path, encoding: str | None) -> bool:
    lines = (line.strip() for line in read_lines(path, encoding) if line.strip())
    first = next(lines, "")
    if file_format(path) != ".json":
        return not first.startswith("[")
    with suppress(ValueError, RecursionError):
        return not first or (any(lines) and isinstance(json.loads(first, strict=False), dict))
    return False


def _parsed(path: Path, text: str) -> Any:
    value = json.loads(text, strict=False)
    if _SURROGATE.search(text):
        dumped = json.dumps(value, ensure_ascii=False)
        if (whole := encodable(dumped)) != dumped:
            log.warning("%s: half of an emoji, cut off from the rest, was read as \ufffd.", path)
            return json.loads(whole)
    return value


def _lines(path: Path, encoding: str | None) -> Iterator[Record]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not line.strip():
            continue
        try:
            record = _parsed(path, line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(
                f"{path}, line {number}: not a JSON object. Each line must be one whole object,"
                f" such as {_RECORD}."
            )
        yield record


def _array(path: Path, encoding: str | None, text_column: str) -> list[Record]:
    """It may be the one list of records in an object, as in `{"data": [...]}`, or hold texts."""
    remedy = f"Save it as an array of objects, such as [{_RECORD}], or with one on each line."
    text = read_text(path, encoding)
    try:
        content = _parsed(path, text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). {remedy}") from error
    if isinstance(content, dict):
        lists = [x for x in content.values() if isinstance(x, list) and x and type(x[0]) is dict]
        if len(lists) == 1:
            content = lists[0]
        elif not lists and any(isinstance(value, str) for value in content.values()):
            content = [content]
    if not isinstance(content, list):
        raise InputError(f"{path} does not hold one array of records. {remedy}")
    if all(isinstance(item, str) for item in content):
        return [{text_column: item} for item in content]
    for number, item in enumerate(content, 1):
        if not isinstance(item, dict):
            raise InputError(f"{path}, item {number}: not a JSON object. {remedy}")
    return content
