"""Keyword files: JSON, YAML, TOML, or a table of two columns."""

import ast
import json
import logging
import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from wordlab.research.data.datasets.labels import unify_spellings
from wordlab.research.data.io.cells import HEADER_SEARCH, HeaderScore, Row, cell_text, filled, fold
from wordlab.research.data.io.tables import table_records
from wordlab.research.data.io.textfiles import file_format, held, read_text, require_file
from wordlab.research.errors import InputError
from wordlab.research.files import user_path
from wordlab.research.tasks.labelling.config import LabellingConfig
from wordlab.research.tasks.labelling.keywords.matching import Keywords

log = logging.getLogger(__name__)

CLASS_COLUMNS = (
    "class",
    "classes",
    "label",
    "labels",
    "category",
    "categories",
    "topic",
    "intent",
)
_KEYWORD_COLUMNS = ("keyword", "keywords", "word", "words", "term", "terms", "phrase", "phrases")
_BETWEEN = re.compile(r"[;|\n、，；]|(?<!\d),|,(?!\d)")
_BRACKETED = re.compile(r"\[(.*)\]|c?[({](.*[,'\"].*)[)}]", re.DOTALL)
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_FENCE = re.compile(r"(?m)^```\w*[ \t]*$")
_FORM = 'Give each class a list of keywords, as in {"billing": ["refund", "credit card"]}.'

Entry = tuple[str, Any, str]
"""A class, what the file gives it, and where."""


class Pairs(tuple):
    """A mapping as it was typed. A dictionary would drop the first of two equal keys."""


def read_keywords(path: Path) -> Keywords:
    return Keywords(read_lists(path), str(path))


def read_lists(path: Path) -> dict[str, list[str]]:
    """A class that stands twice gets the keywords of both places."""
    readers = {".json": _json, ".yaml": _yaml, ".yml": _yaml, ".toml": _toml, ".txt": _yaml}
    require_file(path)
    try:
        entries = list(readers.get(file_format(path), _table)(path))
    except RecursionError:
        raise InputError(f"{path} has lists within lists. {_FORM}") from None
    lists: dict[str, list[str]] = {}
    names = unify_spellings([name.strip() for name, _, _ in entries])
    for name, (_, value, place) in zip(names, entries, strict=True):
        if not name:
            raise InputError(f"{place}: a class has no name. {_FORM}")
        if value is None or isinstance(value, str):
            value = _listed(value or "")
        if not isinstance(value, list) or not all(isinstance(word, str) for word in value):
            raise InputError(f"{place}: {name!r} has something else than keywords. {_FORM}")
        if not all(map(str.strip, value)):
            raise InputError(f"{place}: {name!r} has a blank keyword. Remove it, or quote its #.")
        lists.setdefault(name, []).extend(value)
    return lists


def keywords_of(config: LabellingConfig) -> Keywords | None:
    """The keywords that a run's flags name, if any."""
    return read_keywords(user_path(config.keywords)) if config.keywords else None


def yaml_string(text: str) -> str:
    """A class or a keyword, quoted for a YAML file."""
    return json.dumps(text, ensure_ascii=not text.isprintable())


def unfenced(path: Path) -> str:
    """The file's text, with blank lines for the fences that come with a list copied from a chat."""
    return _FENCE.sub("", read_text(path))


def _listed(cell: str) -> list[str]:
    """The keywords between a cell's commas, or in a list as Python, JSON, R or SQL prints it."""
    if inside := _BRACKETED.fullmatch(cell := cell.strip()):
        cell = inside[1] or inside[2] or ""
    if not _QUOTED.sub("", cell).strip(", ;\n"):
        with suppress(SyntaxError, ValueError):
            return [ast.literal_eval(word) for word in _QUOTED.findall(cell)]
    words = (word.strip() for word in _BETWEEN.split(cell))
    return [word[1:-1] if _QUOTED.fullmatch(word) else word for word in words if word]


def _place(path: Path, text: str, name: str) -> str:
    """JSON's and TOML's parsers keep no line numbers, so look for where the key stands."""
    key = re.search(rf"""(?m)(^[ \t\[]*|["']){re.escape(name)}["']?\s*[:=\]]""", text)
    return f"{path}, line {len(text[: key.start() + 1].splitlines())}" if key else str(path)


def json_content(path: Path, form: str) -> Any:
    """`form` tells how to write the file, as it does for the other formats."""
    try:
        return json.loads(unfenced(path), object_pairs_hook=Pairs, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno}: not valid JSON ({error.msg})"
        raise InputError(f"{path}, {problem}. {form}") from error


def _json(path: Path) -> Iterator[Entry]:
    text, content = unfenced(path), json_content(path, _FORM)
    if isinstance(content, list) and content and isinstance(content[0], Pairs):
        return _table(path)
    if not isinstance(content, Pairs):
        raise InputError(f"{path}, line 1: it does not name its classes. {_FORM}")
    return ((name, value, _place(path, text, name)) for name, value in content)


def toml_content(path: Path, form: str) -> dict[str, Any]:
    text = unfenced(path)
    try:
        return tomllib.loads(text, parse_float=str)
    except tomllib.TOMLDecodeError as error:
        problem = str(error).replace("end of document", f"line {len(text.splitlines())}, the end")
        raise InputError(f"{path} is not valid TOML: {problem}. {form}") from error


def _toml(path: Path) -> Iterator[Entry]:
    text, content = unfenced(path), toml_content(path, 'Write lines such as billing = ["refund"].')
    for name, value in content.items():
        if isinstance(value, list):
            value = [str(word) if type(word) is int else word for word in value]
        yield name, value, _place(path, text, name)


def yaml_root(path: Path, form: str) -> yaml.Node | None:
    """Every scalar stays as it was typed: `no` is a word, and `1.10` is not 1.1."""
    text = unfenced(path)
    try:
        return yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = text.count("\n", 0, mark.index if mark else getattr(error, "position", 0)) + 1
        raise InputError(
            f"{path}, line {line}: not valid YAML ({getattr(error, 'problem', 'a control code')})."
            f" {form}"
        ) from error


def _yaml(path: Path) -> Iterator[Entry]:
    form = "Write lines such as `billing: [refund, credit card]`"
    root = yaml_root(path, f"{form}, and quote a keyword that starts with a mark.")
    if not isinstance(root, yaml.MappingNode):
        raise InputError(
            f"{path}, line {root.start_mark.line + 1 if root else 1}: it does not name its classes."
            f" {form}, or save a table as .csv."
        )
    for key, node in root.value:
        value = None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            value = [item.value for item in node.value]
        name = key.value if isinstance(key, yaml.ScalarNode) else ""
        yield name, value, f"{path}, line {key.start_mark.line + 1}"


def _header_columns(record: Sequence[Any]) -> tuple[list[int], list[int]]:
    """Where a record names a column of classes, and where one of keywords."""
    names = list(map(fold, record))
    return (
        [i for i, name in enumerate(names) if name in CLASS_COLUMNS],
        [i for i, name in enumerate(names) if name in _KEYWORD_COLUMNS],
    )


def _is_header(record: Sequence[Any]) -> bool:
    """One such name is not enough: `terms` and `label` are keywords too."""
    classes, words = _header_columns(record)
    return bool(classes and words) or bool({"keyword", "keywords"} & set(map(fold, record)))


def _columns(path: Path, header: Row, rows: list[Row]) -> tuple[list[int], list[int], bool]:
    """The columns of classes and of keywords, and whether the header is really the first row."""
    used = [i for i in range(len(header)) if any(cell_text(row[i]).strip() for row in rows)]
    classes, words = _header_columns(header)
    if len(used) == 2 and not (classes and words):
        if fold(header[used[0]]) in {fold(row[used[0]]) for row in rows}:
            return used[:1], used[1:], True
        if classes or words:
            classes = classes or [i for i in used if i not in words]
            words = words or [i for i in used if i not in classes]
            if not _is_header(header):
                log.warning("%s: its first row, %s, was taken for a header.", path, _shown(header))
    if len(classes) != 1 or not words:
        raise InputError(
            f"{path}: its first row ({_shown(header)}) does not tell which column holds the classes"
            " and which the keywords. Add the header `class,keyword`."
        )
    if unread := [header[i] for i in used if i not in classes + words]:
        log.warning("%s: no keywords are read from %s.", path, _shown(unread))
    return classes, words, False


def _shown(cells: Row) -> str:
    return ", ".join(repr(cell_text(cell)[:30]) for cell in cells[:4])


def filled_records(path: Path, score: HeaderScore) -> list[Row]:
    found = held(table_records(path, score), path)
    return [row for row in found if filled(row) and not _FENCE.match(cell_text(row[0]))]


def _table(path: Path) -> Iterator[Entry]:
    """A blank class cell belongs to the class above it, as merged cells do."""
    records = filled_records(path, _is_header)
    if len(records) < 2:
        raise InputError(
            f"{path} has no rows of keywords below a header `class,keyword`. Add some."
        )
    top = [i for i, record in enumerate(records[:HEADER_SEARCH]) if filled(record) > 1] or [0]
    start = max(top, key=lambda i: all(_header_columns(records[i])))
    if not _is_header(records[start]):
        start = next((i for i in top[:3] if _is_header(records[i])), start)
    if start:
        log.warning("%s: %d row(s) above the keywords were taken for a title.", path, start)
    header, *rows = records[start:]
    for number, row in enumerate(rows, 1):
        if filled(row[len(header) :]):
            raise InputError(
                f"{path}, row {number} of the keywords: {len(row)} cells, where the first row has"
                f" {len(header)}. Put quotes around a cell that lists several keywords."
            )
        row += [""] * (len(header) - len(row))
    classes, words, headless = _columns(path, header, rows)
    name = ""
    for number, row in enumerate([header, *rows] if headless else rows, 1):
        name = cell_text(row[classes[0]]).strip() or name
        if not headless and list(map(fold, row)) == list(map(fold, header)):  # of a joined file
            continue
        cells = (row[i] if isinstance(row[i], list) else _listed(cell_text(row[i])) for i in words)
        keywords = [
            x if isinstance(x, list | dict) else cell_text(x) for cell in cells for x in cell
        ]
        yield name, keywords, f"{path}, row {number} of the keywords"
