"""Files of class names, with or without descriptions, in the formats of keyword files."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from wordlab.research.data.datasets.labels import unify_spellings
from wordlab.research.data.io.cells import HEADER_SEARCH, Row, cell_text, filled, fold
from wordlab.research.data.io.textfiles import file_format, require_file
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.keywords import files

log = logging.getLogger(__name__)

_NAME_COLUMNS = (*files.CLASS_COLUMNS, "class name", "name", "names", "theme", "topics", "code")
_TEXT_COLUMNS = ("description", "descriptions", "definition", "meaning", "about")
_LINE = re.compile(r"(?m)^[ \t]*(?=[^#\s])(?:[-*•] |\d+[.)] )?(.*?)(?:(?:: |:?\t|：)(.*)|:?\s*)$")
_FORM = "List the names, or give each a description, as in"
_FORMS = {
    ".json": f'{_FORM} {{"billing": "charges and refunds"}}.',
    ".toml": f'{_FORM} billing = "charges and refunds".',
    ".yaml": f"{_FORM} `billing: charges and refunds`. Quote one that holds a colon.",
}

Described = tuple[Any, Any]
"""A class, and what is said of it."""


def read_classes(path: Path) -> dict[str, str]:
    """Each class's description, which may be blank."""
    require_file(path)
    kind = {".yml": ".yaml", ".txt": ".yaml"}.get(file_format(path), file_format(path))
    form = _FORMS.get(kind, "Give it the header `class`, or `class,description`.")
    read = {".json": files.json_content, ".toml": files.toml_content, ".yaml": _yaml}.get(kind)
    try:
        return descriptions_in(read(path, form) if read else _table(path), str(path), form)
    except RecursionError:
        raise InputError(f"{path} has lists within lists. {form}") from None


def descriptions_in(content: Any, source: str, form: str) -> dict[str, str]:
    """From a list or a mapping. A class that stands twice gets both descriptions."""
    pairs = _pairs(content)
    if pairs and len(pairs) == 1 and not isinstance(pairs[0][1], str | None):  # under `classes:`
        pairs = _pairs(content := pairs[0][1])
    if pairs is None and not (isinstance(content, Iterable) and not isinstance(content, str)):
        raise InputError(f"{source} does not list its classes. {form}")
    entries = pairs if pairs is not None else [entry for item in content for entry in _item(item)]
    if not entries:
        raise InputError(f"{source} has no class. {form}")
    if any(isinstance(name, list | tuple | dict) for name, _ in entries):
        raise InputError(f"{source} has lists within lists. {form}")
    found: dict[str, list[str]] = {}
    names = unify_spellings([cell_text(name).strip() for name, _ in entries])
    for name, (_, said) in zip(names, entries, strict=True):
        if not name:
            raise InputError(f"{source}: a class has no name. {form}")
        if (fields := _pairs(said)) and len(fields) == 1 and fold(fields[0][0]) in _TEXT_COLUMNS:
            said = fields[0][1]
        parts = said if isinstance(said, list | tuple) else [said]
        if not all(isinstance(part, str | None) for part in parts):
            raise InputError(f"{source}: {name!r} has something else than a description. {form}")
        found.setdefault(name, []).extend(" ".join(part.split()) for part in parts if part)
    return {name: "; ".join(dict.fromkeys(filter(None, parts))) for name, parts in found.items()}


def _pairs(content: Any) -> list[Described] | None:
    """The entries of a mapping; None for anything else."""
    if isinstance(content, files.Pairs):
        return list(content)
    return list(content.items()) if isinstance(content, Mapping) else None


def _item(item: Any) -> list[Described]:
    """An item of a list is a name, a small mapping, or a record with a name and a description."""
    if (pairs := _pairs(item)) is None:
        return [(item, None)]
    names, texts = _columns([key for key, _ in pairs])
    return [(pairs[names[0]][1], [pairs[i][1] for i in texts])] if names else pairs


def _yaml(path: Path, form: str) -> Any:
    """Plain lines of text are a name each, with any description after a colon, a tab or a dash."""

    def content(node: yaml.Node | None) -> Any:
        if isinstance(node, yaml.MappingNode):
            return files.Pairs((content(key) or key.value, content(x)) for key, x in node.value)
        if isinstance(node, yaml.SequenceNode):
            return [content(item) or item.value for item in node.value]
        return None if not node or node.tag.endswith(":null") else node.value

    text = files.unfenced(path)
    plain = file_format(path) == ".txt" and not re.search(r"(?m)^ +\S|^[\[{]", text)
    found = text if plain else content(files.yaml_root(path, form))
    return files.Pairs(_at_dashes(_LINE.findall(text))) if isinstance(found, str) else found


def _at_dashes(lines: list[Described]) -> list[Described]:
    """Dashes belong to the names if few lines have one, or as in `card - lost`, `card - new`."""
    parts = [
        re.sub(r" +(--?|[–—]) +", "\t", name, count=1).partition("\t")[::2] for name, _ in lines
    ]
    usual = 2 * sum(bool(said) for _, said in parts) >= len(parts) == len(dict(parts))
    return parts if usual and not any(said for _, said in lines) else lines


def _columns(record: Sequence[Any]) -> tuple[list[int], list[int]]:
    """Where a record names columns of classes, the likeliest first, and of descriptions."""
    cells = [fold(cell).replace("_", " ") for cell in record]
    names = [cells.index(name) for name in _NAME_COLUMNS if name in cells]
    return names, [i for i, cell in enumerate(cells) if cell in _TEXT_COLUMNS]


def _table(path: Path) -> files.Pairs:
    records = files.filled_records(path, lambda record: sum(map(bool, _columns(record))))
    width = max(map(len, records), default=0)
    rows = [[cell_text(cell) for cell in row] + [""] * (width - len(row)) for row in records]
    return files.Pairs(_described_rows(path, rows) if rows else ())


def _described_rows(path: Path, rows: list[Row]) -> Iterator[Described]:
    """Without a header, the first column has the names. A blank name is that of the row above."""
    top = rows[:HEADER_SEARCH]
    start = next((i for i, row in enumerate(top) if all(_columns(row))), None)
    if start is None:
        start = next((i for i, row in enumerate(top[:3]) if filled(row) > 1), 0)
        start *= any(_columns(top[start]))
    (names, texts), header = _columns(rows[start]), rows[start]
    if start:
        log.warning("%s: %d row(s) above the classes were taken for a title.", path, start)
    if names or texts:
        rows = [row for row in rows[start + 1 :] if row != header]
    else:
        message = "%s has no header such as `class,description`, so %r is read as a class."
        log.warning(message, path, next(filter(str.strip, header))[:40])
    used = [i for i in range(len(header)) if any(row[i].strip() for row in rows)]
    worded = [i for i in used if any(re.search(r"[^\W\d]", row[i]) for row in rows)]
    column = [*names, *(i for i in worded + used if i not in texts), 0][0]
    others = [i for i in worded if i != column and i not in texts]
    if len(others) > 1 and not texts:
        raise InputError(
            f"{path} does not tell which column holds the classes and which the descriptions. Add"
            " the header `class,description`, and put quotes around a cell with a comma."
        )
    texts = texts or others
    if any(not header[i].strip() for i in others if i not in texts):
        raise InputError(f"{path} has more cells than its header. Quote a cell with a comma.")
    if unread := [repr(header[i]) for i in others if i not in texts]:
        log.warning("%s: no description is read from %s.", path, ", ".join(unread))
    name = ""
    for row in rows:
        yield (name := row[column].strip() or name), [row[i] for i in texts]
