"""Tagged sentences from records of tokens and tags, or of text and spans."""

import logging
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

from wordlab.research.data.datasets.exports import declined
from wordlab.research.data.io.cells import ReaderVersion, fold
from wordlab.research.data.io.json_tables import Record
from wordlab.research.data.text.spans import Entity, word_offsets
from wordlab.research.errors import InputError
from wordlab.research.tasks.tagging.offsets import Annotated, GivenSpan, in_characters
from wordlab.research.tasks.tagging.schemes import write_tags

log = logging.getLogger(__name__)

TOKENS = ("tokens", "words")
EXAMPLE = (
    '{"tokens": ["Hi", "Ann"], "tags": ["O", "B-PER"]} or'
    ' {"text": "Hi Ann", "spans": [{"start": 3, "end": 6, "label": "PER"}]}'
)
_TEXT = ("text", "data")
_TAGS = ("ner_tags", "tags", "labels", "ner", "label", "upos", "pos_tags")
_SPANS = ("spans", "entities", "labels", "label", "ents")
_SPAN_FIELDS = (
    ("start", "start_offset", "start_char", "begin"),
    ("end", "end_offset", "end_char"),
    ("label", "type", "entity_group", "entity", "tag", "labels"),
)
_OFFSETS = re.compile(r"(\d{1,18})(?:\.0)? (\d{1,18})(?:\.0)?")


class Tagged(NamedTuple):
    words: list[str]
    tags: list[str]
    lines: list[int]
    """Where each word stands in the file."""
    document: int = 0


def from_records(
    where: str, numbered: Iterable[tuple[int, Record]], column: str | None, version: ReaderVersion
) -> list[Tagged]:
    """`where` is the file and its unit, such as `a.jsonl, line`. `column` is the tags' key."""
    records = {number: _folded(record) for number, record in numbered}
    tag_keys, span_keys = ([fold(column)],) * 2 if column else (_TAGS, _SPANS)
    if version > 1:
        records = _accepted(records, where)
    # Where a record fills two keys they are layers, and an empty first one means what it says.
    by_filled = version > 1 and all(len(_filled(x, span_keys)) < 2 for x in records.values())
    used = {key for key in span_keys if any(type(x.get(key)) is list for x in records.values())}
    found, annotated, bare = dict[int, Tagged](), [], []
    for number, record in records.items():
        words, tags = _field(record, TOKENS), _field(record, tag_keys)
        text, spans = _field(record, _TEXT, str), _field(record, span_keys)
        if by_filled and not spans:
            spans = next(iter(_filled(record, span_keys)), spans)
        with _at(where, number):
            if words is not None and tags is not None and _plain(words) and _plain(tags):
                if len(words) != len(tags):
                    raise InputError(f"{len(words)} tokens and {len(tags)} tags. Give each a tag.")
                tags = [str(tag).strip() for tag in tags]
                found[number] = Tagged(list(map(str, words)), tags, [number] * len(words))
            elif text is not None and (spans is not None or _lacks_spans(record, used)):
                given = [x for x in spans or () if version == 1 or not _is_declined(x)]
                annotated.append(Annotated(number, text, list(map(_span, given))))
                bare += [number] * (spans is None and "answer" not in record)
            else:
                raise InputError(
                    "no tokens with tags, and no text with spans, among"
                    f" {', '.join(map(repr, list(record)[:12]))}. Write {EXAMPLE}, or name the key"
                    " of the tags or spans with --tag-column."
                )
    if bare:
        message = "%s %d: a text without spans was read as having no entity (%d in all)."
        log.warning(message, where, bare[0], len(bare))
    found |= _from_annotated(in_characters(annotated, where) if version > 1 else annotated, where)
    if empty := sum(not sentence.words for sentence in found.values()):
        log.warning("%d record(s) without a word were left out.", empty)
    return [found[number] for number in records if found[number].words]


@contextmanager
def _at(where: str, number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where} {number}: {error}") from None


def _folded(record: Mapping[str, Any]) -> Record:
    return {fold(key): value for key, value in record.items()}


def _field(record: Record, names: Sequence[str], kind: Any = list) -> Any:
    return next((x for name in names if isinstance(x := record.get(name), kind)), None)


def _plain(values: Sequence[Any]) -> bool:
    return all(isinstance(value, str | int | float) for value in values)


def _filled(record: Record, keys: Iterable[str]) -> list[list[Any]]:
    """The lists under these keys that may hold spans."""
    return [x for key in keys if type(x := record.get(key)) is list and not _plain(x)]


def _lacks_spans(record: Record, used: set[str]) -> bool:
    """Tools leave out the key that other records use, where nothing was marked."""
    elsewhere = _filled(record, record.keys() - {*TOKENS, "sents", "comments", "options"})
    return bool(used) and not elsewhere and not any(map(record.get, used))


def _is_declined(span: Any) -> bool:
    return type(span) is dict and span.get("answer") in ("reject", "ignore")


def _accepted(records: dict[int, Record], where: str) -> dict[int, Record]:
    """Without Prodigy's rejected and ignored tasks, and Label Studio's unanswered ones."""
    source = where.rpartition(",")[0]
    unsure = declined((record.get("answer") for record in records.values()), source)
    kept = {n: x for (n, x), out in zip(records.items(), unsure, strict=True) if not out}
    if records and not kept:
        raise InputError(f"{source} has no accepted answer. Export the accepted ones too.")
    if any(record.get("_view_id") == "ner" for record in kept.values()):
        log.warning(
            "%s has Prodigy's yes-or-no answers, each about one span. A text's other entities are"
            " learnt as none: mark them all, as with ner.correct.",
            source,
        )
    answered = {n: x for n, x in kept.items() if x.get("annotation_id") not in (None, "")}
    if 0 < len(answered) < len(kept) and any("annotator" in x for x in answered.values()):
        log.warning("%d task(s) without an annotation were left out.", len(kept) - len(answered))
        return answered
    return kept


def _span(given: Any) -> GivenSpan:
    """From `[start, end, label]`, or from an object with those keys."""
    parts, quoted = given, None
    if type(given) is dict:
        fields = _folded(given)
        parts = [_field(fields, x, int | float | str | list) for x in _SPAN_FIELDS]
        quoted = _field(fields, ["text"], str)
    match parts:
        case [first, last, str(label) | [str(label)]] if label.strip() and (
            offsets := _OFFSETS.fullmatch(f"{first} {last}")
        ):
            return GivenSpan(int(offsets[1]), int(offsets[2]), " ".join(label.split()), quoted)
    raise InputError(
        f"{str(given)[:60]} is not a span. Give its start, its end and one label. Classes of whole"
        " texts are for --experiment classifier."
    )


def _from_annotated(records: Sequence[Annotated], where: str) -> dict[int, Tagged]:
    found, cut = {}, []
    for number, text, spans in records:
        with _at(where, number):
            words, tags, inside_word = _from_spans(text, [_checked(text, x) for x in spans])
        found[number] = Tagged(words, tags, [number] * len(words))
        cut += [number] * inside_word
    if cut:
        log.warning(
            "%s %d: a span begins or ends inside a word (%d in all). The word was cut there,"
            " which is not done to new texts.",
            *(where, cut[0], len(cut)),
        )
    return found


def _checked(text: str, span: GivenSpan) -> tuple[int, int, str]:
    start, end, label, quoted = span
    if not 0 <= start < end <= len(text) or not word_offsets(text[start:end]):
        raise InputError(
            f"the span from {start} to {end} holds no word, or passes the end of its text, which"
            f" has {len(text)} characters. Count characters from 0, not bytes or UTF-16 units, and"
            " end after the last one."
        )
    if not span.is_quoted_rightly(text):
        raise InputError(
            f"the span {str(quoted)[:40]!r} has the offsets of {text[start:end][:40]!r}. Count"
            " characters as Python does, not bytes or UTF-16 units."
        )
    return start, end, label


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
