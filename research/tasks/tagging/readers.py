"""Tagged sentences from one file: CoNLL, or records of tokens and tags or of text and spans."""

import json
import logging
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from wordlab.research.data.datasets.conll import ConllFile, is_entity_tag, tidy_tag
from wordlab.research.data.io.archives import file_format
from wordlab.research.data.io.cells import fold
from wordlab.research.data.io.tables import JSON, WORKBOOKS, read_table
from wordlab.research.data.text.spans import Entity, is_prefixed, word_offsets
from wordlab.research.errors import InputError
from wordlab.research.tasks.tagging.schemes import write_tags

log = logging.getLogger(__name__)

_TOKENS = ("tokens", "words")
_TAGS = ("ner_tags", "tags", "labels", "ner", "label", "upos", "pos_tags")
_SPANS = ("spans", "entities", "labels", "label")
_SPAN_FIELDS = (
    ("start", "start_offset", "start_char", "begin"),
    ("end", "end_offset", "end_char"),
    ("label", "type", "entity_group", "entity", "tag", "labels"),
)
_OFFSETS = re.compile(r"(\d{1,18})(?:\.0)? (\d{1,18})(?:\.0)?")
_EXAMPLE = (
    '{"tokens": ["Hi", "Ann"], "tags": ["O", "B-PER"]} or'
    ' {"text": "Hi Ann", "spans": [{"start": 3, "end": 6, "label": "PER"}]}'
)


class Tagged(NamedTuple):
    words: list[str]
    tags: list[str]
    lines: list[int]
    """Where each word stands in the file."""
    document: int = 0


def read_tagged(
    path: Path, column: str | None = None, names: Sequence[str] = (), encoding: str | None = None
) -> list[Tagged]:
    """`column` names the tags' column or key, and `names` the tags that are given as numbers."""
    unit = "line"
    if file_format(path) == ".parquet":
        table, unit = read_table(path), "row"
        rows = (dict(zip(table.columns, row, strict=True)) for row in table.rows)
        sentences = _from_records(f"{path}, row", enumerate(rows, 1), column)
    elif file_format(path) in WORKBOOKS:
        raise InputError(f"{path} is a workbook. Save it as text, with tabs between the columns.")
    else:
        file = ConllFile.read(path, encoding)
        first = next((line.lstrip() for line in file.lines if line.strip()), "")
        if file_format(path) in JSON and (array := _json_array(file)):
            unit, sentences = (
                "record",
                _from_records(f"{path}, record", enumerate(array, 1), column),
            )
        elif file_format(path) in JSON or first.startswith('{"'):
            sentences = _from_records(f"{path}, line", _json_lines(file), column)
        else:
            blocks = list(file.sentences())
            tagged = file.tags(blocks, column) if blocks else []
            sentences = [
                Tagged(file.words(block), tags, [row.line for row in block.rows], block.document)
                for block, tags in zip(blocks, tagged, strict=True)
            ]
    if not sentences:
        raise InputError(f"{path} is empty: it has no tagged word. Check that it was saved whole.")
    return _checked(sentences, names, f"{path}, {unit}")


def _checked(sentences: list[Tagged], names: Sequence[str], where: str) -> list[Tagged]:
    """With named and tidied tags, all of one kind."""
    distinct = {tag for sentence in sentences for tag in sentence.tags}
    numbers = {str(number): name for number, name in enumerate(names)}
    numbered = all(tag.isdecimal() for tag in distinct)
    named = {tag: numbers.get(tag, tag) for tag in distinct}
    tidy = {tag: tidy_tag(name) for tag, name in named.items()}
    prefixed = is_prefixed(tidy[tag] for sentence in sentences for tag in sentence.tags)
    for sentence in sentences:
        for tag, line in zip(sentence.tags, sentence.lines, strict=True):
            if numbered and tag not in numbers:
                raise InputError(
                    f"{where} {line}: the tag {tag} is a number without a name. Name the tags from"
                    " 0 up, as in --tag-names O B-PER I-PER, or check --tag-column."
                )
            if not tag or (prefixed and not is_entity_tag(named[tag])):
                raise InputError(
                    f"{where} {line}: {tag[:40]!r} is not a tag like the others, which are O or a"
                    " prefix and a type, such as B-PER. Correct it."
                )
    spelled = tidy if prefixed else named
    return [one._replace(tags=[spelled[tag] for tag in one.tags]) for one in sentences]


def _json_array(file: ConllFile) -> list[dict[str, Any]]:
    """The records of a file that is one list of them, or else none."""
    try:
        array = json.loads("\n".join(file.lines))
    except (ValueError, RecursionError):
        return []
    return array if isinstance(array, list) and all(type(x) is dict for x in array) else []


def _json_lines(file: ConllFile) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(file.lines, 1):
        if line.strip():
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise InputError(
                    f"{file.path}, line {number}: not a JSON object. Each line must be one whole"
                    f" object, such as {_EXAMPLE}."
                )
            yield number, record


def _field(record: Mapping[str, Any], names: Sequence[str], kind: Any = list) -> Any:
    folded = {fold(key): value for key, value in record.items()}
    return next((x for name in names if isinstance(x := folded.get(fold(name)), kind)), None)


def _from_records(
    where: str, records: Iterator[tuple[int, dict[str, Any]]], column: str | None
) -> list[Tagged]:
    sentences, cut, empty = [], [], 0
    for number, record in records:
        words, tags = _field(record, _TOKENS), _field(record, [column] if column else _TAGS)
        text = _field(record, ["text"], str)
        spans = _field(record, [column] if column else _SPANS)
        try:
            if words is not None and tags is not None and _plain(words) and _plain(tags):
                if len(words) != len(tags):
                    raise InputError(f"{len(words)} tokens and {len(tags)} tags. Give each a tag.")
                words, tags = list(map(str, words)), [str(tag).strip() for tag in tags]
            elif text is not None and spans is not None:
                words, tags, inside_word = _from_spans(text, [_span(text, x) for x in spans])
                cut += [number] * inside_word
            else:
                raise InputError(
                    f"no tokens with tags, and no text with spans. Write {_EXAMPLE}, with [] for no"
                    " spans, or name their key with --tag-column."
                )
        except InputError as error:
            raise InputError(f"{where} {number}: {error}") from None
        empty += not words
        sentences += [Tagged(words, tags, [number] * len(words))] if words else []
    if empty:
        log.warning("%d record(s) without a word were left out.", empty)
    if cut:
        log.warning(
            "%s %d, and %d more: a span begins or ends inside a word. The word was cut there,"
            " which is not done to new texts.",
            *(where, cut[0], len(cut) - 1),
        )
    return sentences


def _plain(values: Sequence[Any]) -> bool:
    return all(isinstance(value, str | int | float) for value in values)


def _span(text: str, given: Any) -> tuple[int, int, str]:
    """From `[start, end, label]`, or from an object with those keys."""
    parts = (
        [_field(given, x, int | float | str | list) for x in _SPAN_FIELDS]
        if type(given) is dict
        else given
    )
    match parts:
        case [first, last, str(label) | [str(label)]] if label.strip() and (
            offsets := _OFFSETS.fullmatch(f"{first} {last}")
        ):
            start, end = map(int, offsets.groups())
            if not 0 <= start < end <= len(text) or not word_offsets(text[start:end]):
                raise InputError(
                    f"the span from {start} to {end} holds no word of its text, which has"
                    f" {len(text)} characters. Count from 0, and end after the last character."
                )
            quoted = _field(given, ["text"], str) if type(given) is dict else None
            if quoted is not None and quoted.strip() != text[start:end].strip():
                raise InputError(
                    f"the span {quoted[:40]!r} has the offsets of {text[start:end][:40]!r}. Count"
                    " characters as Python does, not bytes or UTF-16 units."
                )
            return start, end, " ".join(label.split())
    raise InputError(f"{str(given)[:60]} is not a span. Give its start, its end and its label.")


def _from_spans(text: str, spans: list[tuple[int, int, str]]) -> tuple[list[str], list[str], bool]:
    """The words, their IOB2 tags, and whether a span's edge cut a word."""
    spans = sorted(set(spans))
    for first, second in pairwise(spans):
        if second[0] < first[1]:
            raise InputError(
                f"the spans {first} and {second} overlap. Keep one: a word has one tag."
            )
    edges = sorted({edge for start, end, _ in spans for edge in (start, end)})
    whole = word_offsets(text)
    offsets = [
        part
        for start, end in whole
        for part in pairwise(
            [start, *edges[bisect_right(edges, start) : bisect_left(edges, end)], end]
        )
    ]
    starts = [start for start, _ in offsets]
    found = [Entity(bisect_left(starts, a), bisect_left(starts, b), label) for a, b, label in spans]
    words = [text[start:end] for start, end in offsets]
    return words, write_tags(found, len(words), "IOB2"), len(offsets) > len(whole)
