"""Tagged sentences from one file: CoNLL, JSON, or a table with a word or a record in each row."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from wordlab.research.data.datasets.conll import ConllFile
from wordlab.research.data.datasets.conll_layout import TITLES, is_entity_tag, tidy_tag
from wordlab.research.data.io.archives import file_format
from wordlab.research.data.io.cells import (
    HEADER_SEARCH,
    ReaderVersion,
    cell_text,
    cell_value,
    fold,
    header_score,
)
from wordlab.research.data.io.delimited import DelimitedFile
from wordlab.research.data.io.json_tables import JsonFile, Record
from wordlab.research.data.io.tables import JSON, WORKBOOKS, read_table, table_records
from wordlab.research.data.io.textfiles import held
from wordlab.research.data.text.spans import OUTSIDE, is_prefixed
from wordlab.research.errors import InputError
from wordlab.research.tasks.tagging.records import EXAMPLE, TOKENS, from_records
from wordlab.research.tasks.tagging.records import Tagged as Tagged

log = logging.getLogger(__name__)

_RECORD_KEYS = ("text", *TOKENS)
_NUMBER = re.compile(r"-?\d+(\.0)?")
_LIST = re.compile(r"""(^|\t)"?\[( *[\[({]|[^\t]*['"\d],? +['"\d])""")
"""A cell with a list of spans, of words or of tags."""


def read_tagged(
    path: Path,
    column: str | None = None,
    names: Sequence[str] = (),
    encoding: str | None = None,
    version: ReaderVersion = 2,
) -> list[Tagged]:
    """`column` names the tags' column or key, and `names` the tags that are given as numbers."""
    kind = file_format(path)
    if kind == ".spacy":
        raise InputError(
            f"{path} is spaCy's binary format. Save each document's to_json() on a line of a"
            " .jsonl file."
        )
    file = None if kind in (*JSON, ".parquet") else _lines(path, encoding, version)
    top = (
        [line.strip() for line in file.lines[: 20 * HEADER_SEARCH] if line.strip()] if file else []
    )
    if kind in JSON or (top and top[0].startswith('{"')):
        records = JsonFile(path, encoding, example=EXAMPLE, record_keys=_RECORD_KEYS, mend=False)
        where = f"{path}, {'line' if records.is_lines else 'record'}"
        sentences = from_records(where, held(records, path), column, version)
    elif file is None or _has_a_record_a_row(top):
        where = f"{path}, row"
        sentences = from_records(where, _table_records(path, encoding), column, version)
    else:
        where, sentences = f"{path}, line", _from_conll(file, column)
    if not sentences:
        raise InputError(f"{path} is empty: it has no tagged word. Check that it was saved whole.")
    return _checked(sentences, names, where, version)


def _lines(path: Path, encoding: str | None, version: ReaderVersion) -> ConllFile:
    """A workbook's or a CSV's rows become lines with tabs."""
    kind, score = file_format(path), header_score(TITLES)
    if kind == ".csv" and version > 1:
        next(iter(table := DelimitedFile(path, encoding, score)), None)
        is_table = table.separator in (",", ";")
    else:
        is_table = kind in WORKBOOKS
    if not is_table:
        return ConllFile.read(path, encoding, version)
    rows = held(table_records(path, score, encoding), path)
    return ConllFile(path, ["\t".join(map(cell_text, row)) for row in rows])


def _has_a_record_a_row(lines: Sequence[str]) -> bool:
    has_header = any(header_score(_RECORD_KEYS)(line.split("\t")) for line in lines[:5])
    return has_header and any(map(_LIST.search, lines))


def _table_records(path: Path, encoding: str | None) -> Iterator[tuple[int, Record]]:
    """In a table of text, a list is spelt in its cell."""
    table = read_table(path, _RECORD_KEYS, encoding, keep_empty=False)
    for number, row in enumerate(table.rows, 1):
        record = dict(zip(table.columns, row, strict=True))
        for key, cell in record.items():
            if fold(key) == "text":
                record[key] = cell_text(cell)
            elif isinstance(cell, str):
                record[key] = cell_value(cell)
        yield number, record


def _from_conll(file: ConllFile, column: str | None) -> list[Tagged]:
    blocks = list(file.sentences())
    tagged = file.tags(blocks, column) if blocks else []
    sentences = [
        Tagged(file.words(block), tags, [row.line for row in block.rows], block.document)
        for block, tags in zip(blocks, tagged, strict=True)
    ]
    words = [word for sentence in sentences for word in sentence.words]
    if file.version > 1 and 2 * sum(" " in word.strip() for word in words) > len(words):
        raise InputError(
            f"{file.path} has a whole text in each row. Give each word a row with its tag, and"
            f" leave a blank one after each sentence; or write JSON Lines, as in {EXAMPLE}."
        )
    return sentences


def _checked(
    sentences: list[Tagged], names: Sequence[str], where: str, version: ReaderVersion
) -> list[Tagged]:
    """With named and tidied tags, all of one kind."""
    counts = Counter(tag for sentence in sentences for tag in sentence.tags)
    numbers = {f"{number}{end}": name for number, name in enumerate(names) for end in ("", ".0")}
    numbered = all(_NUMBER.fullmatch(x) if version > 1 else x.isdecimal() for x in counts)
    named = {tag: numbers.get(tag, tag) for tag in counts}
    if version > 1 and _has_zero_for_o(counts) and named["0"] == "0":
        log.warning("%s: the tag 0, a zero, was read as the letter O.", where.rpartition(",")[0])
        named["0"] = OUTSIDE
    tidy = {tag: tidy_tag(name) for tag, name in named.items()}
    prefixed = is_prefixed(tidy[tag] for tag in counts.elements())
    if version > 1:  # or all but a mark such as `_`, which stands where O should
        marks = {name for name in tidy.values() if not is_entity_tag(name)}
        prefixed |= len(marks) == 1 and any(name[:2] == "B-" for name in tidy.values())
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
                    " prefix and a type, such as B-PER. Correct it, and write O outside entities."
                )
    spelled = tidy if prefixed else named
    return [one._replace(tags=[spelled[tag] for tag in one.tags]) for one in sentences]


def _has_zero_for_o(counts: Counter[str]) -> bool:
    """Whether `0` is the only number among the tags, beside entities or for most words."""
    if [tag for tag in counts if _NUMBER.fullmatch(tag)] != ["0"] or len(counts) == 1:
        return False
    return 2 * counts["0"] > counts.total() or all(map(is_entity_tag, counts.keys() - {"0"}))
