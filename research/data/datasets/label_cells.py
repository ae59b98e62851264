"""A column of labels, as people type them and as labelling tools write them."""

import ast
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from wordlab.research.data.datasets.labels import label_key
from wordlab.research.data.io.cells import ReaderVersion, cell_value
from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

RowLabels = tuple[str, ...] | None
"""A row's labels. None is unknown, and an empty tuple says that no label applies."""

_HASH = r"(?<=\S)#(?=[^\s,|#])"
"""What parts labels in doccano's CSV, and does not end `C#`."""
_BARE_MARKS = re.compile(r"[01]([ ,;|]+[01]){2,}")
_MARKS = {"0": 0, "1": 1, "false": 0, "true": 1}
_WRITE_NAMES = 'Write the names of each row\'s classes, as in "billing" or ["billing", "login"].'


def parse_labels(
    texts: Sequence[str],
    multi_label: bool,
    version: ReaderVersion = 2,
    for_several: str = "add --multi-label",
) -> list[RowLabels]:
    """Each cell's labels. `for_several` tells the user how to give a text more than one."""
    rows = Counter(texts)
    listed = _listed(rows, multi_label) if version > 1 else {}
    parsed = {text: listed[text] if text in listed else _typed(text, multi_label) for text in rows}
    if empty := sum(rows[text] for text, cell in listed.items() if cell == ()):
        if not multi_label:
            message = "%d row(s) list no class, and count as unlabelled. If none applies, %s."
            log.warning(message, empty, for_several)
        elif listed.get("[]") == ():
            message = "%d row(s) have [], read as: no class applies. If one is not labelled yet,"
            log.warning(message + " leave it blank or null.", rows["[]"])
    if not multi_label:
        several = {text: _as_one(text, x) for text, x in listed.items() if x and len(x) > 1}
        parsed = {
            text: (several[text],) if text in several else x or None for text, x in parsed.items()
        }
        if names := [*several.values()] or _like_several(parsed.values()):
            log.warning("%r is read as one class. If it is several, %s.", names[0], for_several)
    else:
        parsed |= _parted(parsed, version)
    return [parsed[text] for text in texts]


def _as_one(text: str, names: tuple[str, ...]) -> str:
    """One class for several labels, in any order. A range such as `[0, 10]` keeps its spelling."""
    is_numbers = all(re.fullmatch(r"-?[\d.]+", name) for name in names)
    return text.strip() if is_numbers else "; ".join(sorted(set(names)))


def _typed(cell: str, multi_label: bool) -> RowLabels:
    """Several labels stand between semicolons, or in a list."""
    if not label_key(cell := cell.strip()):
        return None
    if not multi_label:
        return (cell,)
    parts = re.split("[;；]", cell)
    if cell.startswith("[") and cell.endswith("]"):
        try:
            parts = list(map(str, ast.literal_eval(re.sub(r"'\s+'", "', '", cell))))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            parts = re.split("[;,]", cell[1:-1])
    return _names(parts)


def _names(parts: Collection[Any]) -> tuple[str, ...]:
    return tuple(str(part).strip() for part in parts if part is not None and label_key(str(part)))


def _joins(cells: Collection[RowLabels], separators: str) -> dict[str, tuple[str, ...]]:
    """The labels that look like several others with a separator between them, and their parts."""
    names = sorted({name for cell in cells for name in cell or ()})
    parts = {name: _names(re.split(separators, name)) for name in names}
    joined = {name: split for name, split in parts.items() if len(split) > 1}
    known = {label_key(name) for name in names if len(parts[name]) == 1}
    if separators == _HASH:  # seldom in a name, so it is enough that the parts recur
        uses = Counter(label_key(part) for split in joined.values() for part in split)
        known |= {key for key, count in uses.items() if count > 1}
    plain = [name for name, split in joined.items() if known >= set(map(label_key, split))]
    return joined if 2 * len(plain) > len(joined) else {name: joined[name] for name in plain}


def _like_several(cells: Collection[RowLabels]) -> list[str]:
    """The labels with a separator, if a part is a label too, or every part is in another label."""
    names = sorted({name for cell in cells for name in cell or ()})
    parts = {x: set(map(label_key, _names(re.split(f"[;|]|{_HASH}", x)))) for x in names}
    alone = {key for keys in parts.values() if len(keys) == 1 for key in keys}
    uses = Counter(key for keys in parts.values() for key in keys)
    joined = {name: keys for name, keys in parts.items() if len(keys) > 1}
    return [x for x, keys in joined.items() if keys & alone or min(map(uses.__getitem__, keys)) > 1]


def _parted(parsed: Mapping[str, RowLabels], version: ReaderVersion) -> dict[str, RowLabels]:
    """The cells that have another separator, if no cell has the usual one."""
    cells = parsed.values()
    joins = (_joins(cells, _HASH) if version > 1 else {}) or _joins(cells, "[,|]")
    doubtful, parted = list(joins), dict[str, RowLabels]()
    if not any(len(cell or ()) > 1 for cell in cells):
        others = {text: cell for text, cell in parsed.items() if not text.endswith(";")}
        parted = {text: cell and joins.get(cell[0], cell) for text, cell in others.items()}
        if split := sorted(joins.keys() & {cell[0] for cell in others.values() if cell}):
            log.warning("Cells such as %r are read as several labels.", split[0])
        left = (name for cell in parted.values() for name in cell or ())
        doubtful = [name for name in left if re.search(_HASH if joins else f"[,|]|{_HASH}", name)]
    if doubtful:
        message = "%r is read as one class. If it is several, put semicolons between them."
        log.warning(message, doubtful[0])
    return parted


def _listed(texts: Collection[str], multi_label: bool) -> dict[str, RowLabels]:
    """The labels of the cells that hold a list or an object."""
    lists: dict[str, list[Any]] = {}
    objects: dict[str, dict[Any, Any]] = {}
    for text in texts:
        match cell_value(text):
            case str():
                if multi_label and _BARE_MARKS.fullmatch(text.strip()):
                    lists[text] = re.findall("[01]", text)
            case {"choices": list(items)} | {"cats": list(items)} | list(items):
                lists[text] = items
            case {"cats": dict(marks)} | dict(marks):
                objects[text] = marks
    for text, items in lists.items():
        if any(isinstance(item, list | tuple | dict) for item in items):
            raise InputError(
                f"The label {text[:60]} is not a list of classes. {_WRITE_NAMES} Spans are for"
                " --experiment tagger."
            )
    return _from_lists(lists, multi_label) | _from_marks(objects, multi_label)


def _mark(value: Any) -> Any:
    """0 or 1, also where it is written as text; or else the value."""
    return _MARKS.get(label_key(value), value) if isinstance(value, str) else value


def _from_lists(lists: Mapping[str, list[Any]], multi_label: bool) -> dict[str, RowLabels]:
    """Names, or the numbers of classes; or else a 0 or a 1 for each class, as in SetFit."""
    read = {text: list(map(_mark, items)) for text, items in lists.items() if items}
    numeric = {text: x for text, x in read.items() if all(isinstance(y, int | float) for y in x)}
    lengths = set(map(len, numeric.values()))
    values = {item for items in numeric.values() for item in items}
    if len(lengths) == 1 and lengths != {1} and values <= {0, 1} and len(numeric) > 1:
        message = "The labels are lists of 0 and 1, so each class is named by its place, from 0."
        log.warning("%s To name them, write lists of names.", message)
        places = {text: [n for n, x in enumerate(row) if x] for text, row in numeric.items()}
        return {text: _names(places.get(text, x)) if x else None for text, x in lists.items()}
    long = [text for text, items in numeric.items() if len(items) > 1]
    odd = [x for x in long if len(set(y := numeric[x])) < len(y) or any(0 < v < 1 for v in y)]
    if 2 * len(odd) > len(long) and (multi_label or values <= {0, 1}):
        raise InputError(
            f"The label {odd[0][:60]} is not a list of classes, and the lists are not all of 0 and"
            f" 1 and of one length. {_WRITE_NAMES}"
        )
    return {text: _names(items) for text, items in lists.items()}


def _from_marks(objects: Mapping[str, dict[Any, Any]], multi_label: bool) -> dict[str, RowLabels]:
    """A 0 or a 1 under each class's name, as in spaCy's `cats`, where an absent one is unknown."""
    stated = {
        text: {name: _mark(mark) for name, mark in marks.items() if mark is not None}
        for text, marks in objects.items()
    }
    every = {name for marks in stated.values() for name in marks}
    has_zeros = any(0 in marks.values() for marks in stated.values())
    for text, marks in stated.items():
        if any(mark not in (0, 1) for mark in marks.values()):
            raise InputError(f"The label {text[:60]} has more than 0 and 1. {_WRITE_NAMES}")
        if multi_label and has_zeros and marks and (absent := every - set(marks)):
            raise InputError(
                f"The label {text[:60]} does not say whether {min(map(str, absent))!r} applies."
                " Give each labelled row a 0 or a 1 for every class."
            )
    return {
        text: _names([name for name, mark in marks.items() if mark]) if marks else None
        for text, marks in stated.items()
    }


def joined_by_text(texts: Sequence[str], cells: Sequence[RowLabels]) -> list[RowLabels]:
    """Where a text has a row for each of its labels, each of those rows gets them all.

    In a table with several labels in a row, rows of one text are votes, and only a tie is joined.
    """
    are_votes = any(len(cell or ()) > 1 for cell in cells)
    votes: defaultdict[str, Counter[frozenset[str]]] = defaultdict(Counter)
    names: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for text, cell in zip(texts, cells, strict=True):
        if cell is not None and text:
            keyed = {label_key(name): name for name in cell}
            votes[text][frozenset(keyed)] += 1
            names[text] |= keyed
    joined = {}
    for text, counts in votes.items():
        least = max(counts.values()) if are_votes else 1
        if len(kept := [keys for keys, count in counts.items() if count >= least]) > 1:
            joined[text] = tuple(names[text][key] for key in sorted(frozenset().union(*kept)))
    if joined:
        log.warning("%d text(s) have different labels in different rows, and get all.", len(joined))
    pairs = zip(texts, cells, strict=True)
    return [None if cell is None else joined.get(text, cell) for text, cell in pairs]
