"""JSON as a table: an object a line, or an array of objects."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from wordlab.research.data.io.archives import file_format
from wordlab.research.data.io.cells import Row, encodable, fold
from wordlab.research.data.io.column_types import ColumnType
from wordlab.research.data.io.textfiles import read_lines, read_text
from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_decode = json.JSONDecoder(strict=False).decode

Record = dict[str, Any]


@dataclass(frozen=True)
class JsonFile:
    """Its records, which can be read again. Programs use both extensions for lines and for arrays,
    so the content decides."""

    path: Path
    encoding: str | None = None
    text_column: str = "text"
    """The key for a text that stands alone, or in a pair with its annotations, as in spaCy."""
    example: str = '{"text": "...", "label": "..."}'
    """Of a record, for messages."""
    record_keys: tuple[str, ...] = ()
    """A file's outermost object with one of these is itself a record, whatever lists it holds."""
    mend: bool = True
    """Whether half of an emoji becomes U+FFFD."""

    @cached_property
    def is_lines(self) -> bool:
        lines = (line.strip() for line in read_lines(self.path, self.encoding) if line.strip())
        first, value = next(lines, ""), None
        with suppress(ValueError, RecursionError):
            value = _decode(first)
        if file_format(self.path) != ".json":
            return not first.startswith("[") or _is_pair(value)
        return not first or (any(lines) and (isinstance(value, dict) or _is_pair(value)))

    def __iter__(self) -> Iterator[tuple[int, Record]]:
        """Each record, with the number of its line or item."""
        for number, item in self._lines() if self.is_lines else self._array:
            record = {**item[1], self.text_column: item[0]} if _is_pair(item) else item
            if not isinstance(record, dict):
                raise InputError(
                    f"{self.path}, line {number}: not a JSON object. Each line must be one whole"
                    f" object, such as {self.example}."
                    if self.is_lines
                    else f"{self.path}, item {number}: not a JSON object. {self._remedy}"
                )
            answers = record.get("annotations", record.get("completions"))
            if type(answers) is list and type(record.get("data")) is dict and "text" not in record:
                raise InputError(
                    f"{self.path} is Label Studio's full JSON, which nests the texts and their"
                    " labels. Export the project as JSON-MIN or CSV instead."
                )
            yield number, record

    @property
    def _remedy(self) -> str:
        return (
            f"Save it as an array of objects, such as [{self.example}], or with one on each line."
        )

    def _parsed(self, text: str) -> Any:
        value = _decode(text)
        if self.mend and _SURROGATE.search(text):
            dumped = json.dumps(value, ensure_ascii=False)
            if (whole := encodable(dumped)) != dumped:
                message = "%s: half of an emoji, cut off from the rest, was read as \ufffd."
                log.warning(message, self.path)
                return json.loads(whole)
        return value

    def _lines(self) -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(read_lines(self.path, self.encoding), 1):
            if line.strip():
                try:
                    item = self._parsed(line)
                except (ValueError, RecursionError):
                    item = None
                yield number, item

    @cached_property
    def _array(self) -> list[tuple[int, Any]]:
        """It may be the one list of records in an object, such as `data`, or hold texts."""
        text = read_text(self.path, self.encoding)
        try:
            content = self._parsed(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{self.path} is not valid JSON ({error}). {self._remedy}") from error
        if isinstance(content, dict):
            lists = [x for x in content.values() if isinstance(x, list) and x]
            lists = [x for x in lists if type(x[0]) is dict or any(map(_is_pair, x))]
            if set(map(fold, content)) & set(self.record_keys):
                content = [content]
            elif len(lists) == 1:
                content = lists[0]
            elif not lists and any(isinstance(value, str) for value in content.values()):
                content = [content]
        if not isinstance(content, list):
            raise InputError(f"{self.path} does not hold one array of records. {self._remedy}")
        if all(item is None or isinstance(item, str) for item in content):
            content = [{self.text_column: item} for item in content]
        return [(number, {} if item is None else item) for number, item in enumerate(content, 1)]


def _is_pair(item: Any) -> bool:
    return type(item) is list and list(map(type, item)) == [str, dict]


class JsonRecords:
    """The header, which is every key that occurs, and then the rows. `types` is known with it."""

    def __init__(self, path: Path, encoding: str | None, text_column: str) -> None:
        self._file = JsonFile(path, encoding, text_column)
        self.types: list[ColumnType] = []

    def __iter__(self) -> Iterator[Row]:
        kinds: defaultdict[str, set[type]] = defaultdict(set)
        for _, record in self._file:
            for key, value in record.items():
                kinds[key].add(type(None if value == "" else value))
        self.types = [ColumnType(frozenset(found - {type(None)})) for found in kinds.values()]
        yield (columns := list(kinds))
        for _, record in self._file:
            yield list(map(record.get, columns))
