"""Telling tagged sentences and parallel text from documents, by the top of their files."""

import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from wordlab.research.data.io.archives import file_format, is_clutter
from wordlab.research.data.io.cells import cell_value, fold
from wordlab.research.data.io.tables import is_table, stream_table
from wordlab.research.data.io.textfiles import read_lines
from wordlab.research.errors import InputError

SourceKind = Literal["texts", "labels", "scores", "tags", "parallel"]

_TAGGED_FORMATS = re.compile(r"\.(conll.*|iob2?|bio(es)?|bmes)")
_TAGGED_LINE = re.compile(r"\S+\s(.*\s)?(O|[BIESLUM]-\S+)|-DOCSTART-.*")
_SPAN_COLUMNS = ("spans", "entities", "ents")
_SAMPLE = 200
_FILES = 8


def kind_of_path(path: Path, encoding: str | None, sheet: str | None) -> SourceKind | None:
    """None for documents, and for what cannot be read, as the reader will say why."""
    with suppress(InputError, OSError):
        if not path.is_dir():
            return _kind_of_file(path, encoding, sheet)
        found = (x for x in path.rglob("*") if x.is_file() and not is_clutter(x.name))
        files = list(islice(found, _FILES))
        kinds = {_kind_of_file(file, encoding, None) for file in files}
        if kinds - {None}:
            return "tags" if "tags" in kinds else "parallel"
        stems = [
            Path(x).stem for x in (f.name.removesuffix(".gz") for f in files) if x[-3:-2] == "."
        ]
        if len(set(stems)) < len(stems):  # such as train.de and train.en
            return "parallel"
    return None


def _kind_of_file(path: Path, encoding: str | None, sheet: str | None) -> SourceKind | None:
    if _TAGGED_FORMATS.fullmatch(file_format(path)):
        return "tags"
    if is_table(path):
        with suppress(InputError):
            expected = "text", "label", "source", "target", "tokens"
            table = stream_table(path, expected, encoding, sheet)
            filled = {
                fold(column): cell_value(cell) if isinstance(cell, str) else cell
                for row in islice(table.rows, _SAMPLE)
                for column, cell in zip(table.columns, row, strict=True)
                if cell and cell != "[]"
            }
            if _has_spans(filled) or _has_words(filled):
                return "tags"
            if table.has("text"):
                return None
            if table.has("source") and table.has("target"):
                return "parallel"
        if file_format(path) != ".tsv":
            return None
    lines = [line.strip() for line in islice(read_lines(path, encoding), _SAMPLE) if line.strip()]
    return "tags" if 2 * sum(bool(_TAGGED_LINE.fullmatch(x)) for x in lines) > len(lines) else None


def _has_words(cells: Mapping[str, Any]) -> bool:
    is_tagged = "text" not in cells or cells.keys() & {"tags", "ner_tags", "pos_tags", "upos"}
    return bool(is_tagged and cells.keys() & {"tokens", "words", "token", "word"})


def _has_spans(cells: Mapping[str, Any]) -> bool:
    """Lists of lists or of objects, where no column holds plain labels."""
    names = ("label",) if "label" in cells else ("labels", *_SPAN_COLUMNS)
    lists = (cells[name] for name in names if isinstance(cells.get(name), list))
    return any(isinstance(item, list | tuple | dict) for found in lists for item in found)
