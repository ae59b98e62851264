"""Keyword files: JSON, YAML, TOML, or a table of two columns."""

import json
import logging
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from wordlab.research.data.datasets.labels import unify_labels
from wordlab.research.data.io.tables import cell_text, fold, read_table
from wordlab.research.data.io.textfiles import file_format, read_text
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.matching import Keywords

log = logging.getLogger(__name__)

_CLASS_COLUMNS = ("class", "classes", "label", "labels", "category", "categories", "topic")
_KEYWORD_COLUMNS = ("keyword", "keywords", "word", "words", "term", "terms", "phrase", "phrases")
_BETWEEN = re.compile(r"[;|\n、，；]|(?<!\d),|,(?!\d)")
_FORM = 'Give each class a list of keywords, as in {"billing": ["refund", "credit card"]}.'

Entry = tuple[str, Any, str]
"""A class, what the file gives it, and where."""


class _Pairs(tuple):
    """A mapping as it was typed. A dictionary would drop the first of two equal keys."""


def read_keywords(path: Path) -> Keywords:
    """A class that stands twice gets the keywords of both places."""
    readers = {".json": _json, ".yaml": _yaml, ".yml": _yaml, ".toml": _toml, ".txt": _yaml}
    entries = list(readers.get(file_format(path), _table)(path))
    lists: dict[str, list[str]] = {}
    names = unify_labels([name.strip() for name, _, _ in entries])
    for name, (_, value, place) in zip(names, entries, strict=True):
        if not name:
            raise InputError(f"{place}: a class has no name. {_FORM}")
        if value is None or isinstance(value, str):
            value = [word for word in _BETWEEN.split(value or "") if word.strip()]
        if not isinstance(value, list) or not all(isinstance(word, str) for word in value):
            raise InputError(f"{place}: {name!r} has something else than keywords. {_FORM}")
        if not all(map(str.strip, value)):
            raise InputError(f"{place}: {name!r} has a blank keyword. Remove it, or quote its #.")
        lists.setdefault(name, []).extend(value)
    return Keywords(lists, str(path))


def _place(path: Path, text: str, name: str) -> str:
    """JSON's and TOML's parsers keep no line numbers, so look for where the key stands."""
    key = re.search(rf"""(?m)(^[ \t\[]*|["']){re.escape(name)}["']?\s*[:=\]]""", text)
    return f"{path}, line {len(text[: key.start() + 1].splitlines())}" if key else str(path)


def _json(path: Path) -> Iterator[Entry]:
    text = read_text(path)
    try:
        content = json.loads(text, object_pairs_hook=_Pairs, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno}: not valid JSON ({error.msg})"
        raise InputError(f"{path}, {problem}. {_FORM}") from error
    if not isinstance(content, _Pairs):
        raise InputError(f"{path}, line 1: it does not name its classes. {_FORM}")
    return ((name, value, _place(path, text, name)) for name, value in content)


def _toml(path: Path) -> Iterator[Entry]:
    text = read_text(path)
    try:
        content = tomllib.loads(text, parse_float=str)
    except tomllib.TOMLDecodeError as error:
        problem = str(error).replace("end of document", f"line {len(text.splitlines())}, the end")
        raise InputError(
            f'{path} is not valid TOML: {problem}. Write lines such as billing = ["refund"].'
        ) from error
    for name, value in content.items():
        if isinstance(value, list):
            value = [str(word) if type(word) is int else word for word in value]
        yield name, value, _place(path, text, name)


def _yaml(path: Path) -> Iterator[Entry]:
    """Every scalar stays as it was typed: `no` is a word, and `1.10` is not 1.1."""
    text = read_text(path)
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = text.count("\n", 0, mark.index if mark else getattr(error, "position", 0)) + 1
        raise InputError(
            f"{path}, line {line}: not valid YAML ({getattr(error, 'problem', 'a control code')})."
            " Write lines such as `billing: [refund, credit card]`, and quote a keyword that starts"
            " with a mark."
        ) from error
    if not isinstance(root, yaml.MappingNode):
        raise InputError(
            f"{path}, line {root.start_mark.line + 1 if root else 1}: it does not name its classes."
            " Write lines such as `billing: [refund, credit card]`, or save a table as .csv."
        )
    for key, node in root.value:
        value = None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            value = [item.value for item in node.value]
        name = key.value if isinstance(key, yaml.ScalarNode) else ""
        yield name, value, f"{path}, line {key.start_mark.line + 1}"


def _table(path: Path) -> Iterator[Entry]:
    """A blank class cell belongs to the class above it, as merged cells do."""
    table = read_table(path, (*_CLASS_COLUMNS, *_KEYWORD_COLUMNS))
    rows = [list(map(cell_text, row)) for row in table.rows]
    used = [i for i in range(len(table.columns)) if any(row[i].strip() for row in rows)]
    classes, words = (
        [i for i, column in enumerate(table.columns) if fold(column) in names]
        for names in (_CLASS_COLUMNS, _KEYWORD_COLUMNS)
    )
    if len(used) == 2 and not classes + words:
        if any(fold(row[used[0]]) == fold(table.columns[used[0]]) for row in rows):
            rows, classes, words = [table.columns, *rows], used[:1], used[1:]  # it has no header
    elif len(used) == 2:
        classes = classes or [i for i in used if i not in words]
        words = words or [i for i in used if i not in classes]
    if len(classes) != 1 or not words:
        raise InputError(
            f"{path}: its first row ({', '.join(table.columns[:4])}) does not tell which column"
            " holds the classes and which the keywords. Add the header `class,keyword`."
        )
    if unread := [table.columns[i] for i in used if i not in classes + words]:
        log.warning("%s: no keywords are read from %s.", path, ", ".join(map(repr, unread)))
    name = ""
    for number, row in enumerate(rows, 1):
        name = row[classes[0]].strip() or name
        yield name, "\n".join(row[i] for i in words), f"{path}, row {number} of the keywords"
