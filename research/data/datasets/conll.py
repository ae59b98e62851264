"""CoNLL files: a word a line, with its tags in columns, and a blank line after each sentence."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from wordlab.research.data.io.textfiles import held, read_lines, require_holdable
from wordlab.research.data.text.spans import OUTSIDE, PREFIXED
from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

_CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_WORD_TITLES = {"word", "words", "token", "tokens", "form", "text"}
_TAG_TITLES = {"tag", "tags", "label", "labels", "ner", "ner_tag", "ner_tags", "pos", "upos", "ne"}
_DOCUMENT = re.compile(r"\s*(-DOCSTART-|# *newdoc\b|#begin document)", re.IGNORECASE)
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")
"""In CoNLL-U, the number of a contraction whose words follow, or of an empty node."""
_SUFFIXED = re.compile(r"(.{2,})-([BIES])")
_SAMPLE = 20_000


class ConllRow(NamedTuple):
    line: int
    """Counted from 1."""
    cells: list[str]


class Block(NamedTuple):
    """The rows of one sentence."""

    document: int
    rows: list[ConllRow]


def tidy_tag(tag: str) -> str:
    """One spelling for `B-PER`, `b-PER`, `B_PER` and `PER-B`, and for `O` and `o`."""
    if tag == "o":
        return OUTSIDE
    if (match := PREFIXED.fullmatch(tag[:1].upper() + tag[1:])) and match[2]:
        return f"{match[1]}-{match[2]}"
    return f"{match[2]}-{match[1]}" if (match := _SUFFIXED.fullmatch(tag)) else tag


def is_entity_tag(tag: str) -> bool:
    return (tag := tidy_tag(tag)) == OUTSIDE or bool(PREFIXED.fullmatch(tag))


def _unquoted(cells: list[str]) -> list[str]:
    """Quotation marks are part of a word, unless a program has put them around every cell."""
    if len(cells) > 1 and all(len(cell) > 2 and cell[0] == cell[-1] == '"' for cell in cells):
        return [cell[1:-1].replace('""', '"') for cell in cells]
    return cells


def _by_spaces(line: str) -> list[str]:
    return _unquoted(re.split(r"[ \t]+", line.strip(" \t")))


def _by_tabs(line: str) -> list[str]:
    return _unquoted([cell.strip(" ") or cell for cell in line.rstrip(" \t").split("\t")])


@dataclass(frozen=True)
class ConllFile:
    """The lines of a file, whose separator and columns are found from the first of them."""

    path: Path
    lines: list[str]

    @classmethod
    def read(cls, path: Path, encoding: str | None = None) -> "ConllFile":
        require_holdable(path)
        return cls(path, list(held(read_lines(path, encoding), path)))

    @cached_property
    def _sampled_lines(self) -> list[str]:
        lines = (line for line in self.lines[:_SAMPLE] if not _DOCUMENT.match(line))
        return [line for line in lines if line.strip() and not line.lstrip().startswith("#")]

    @cached_property
    def _sample(self) -> list[list[str]]:
        """Rows of the usual width. Tabs alone part the columns if some words hold spaces."""
        found = []
        for split in (_by_spaces, _by_tabs):
            rows = list(map(split, self._sampled_lines))
            for width, _ in Counter(map(len, rows)).most_common(1):
                if width > 1 or split is _by_spaces:
                    found.append([row for row in rows if len(row) == width])
        return max(found, key=len, default=[])

    @property
    def width(self) -> int:
        return len(self._sample[0]) if self._sample else 0

    @cached_property
    def numbered(self) -> bool:
        """Whether the first column counts the words."""
        numbers = sum(bool(re.fullmatch(r"\d+([-.]\d+)?", row[0])) for row in self._sample)
        return self.width > 1 and 3 * numbers > 2 * len(self._sample)

    @property
    def is_conllu(self) -> bool:
        return self.numbered and self.width == len(_CONLLU)

    @cached_property
    def entity_columns(self) -> list[int]:
        """The columns that mostly hold tags such as `O` and `B-PER`."""
        found = []
        for index, cells in enumerate(zip(*self._sample, strict=True)):
            tags = [tidy_tag(cell) for cell in cells if is_entity_tag(cell)]
            if 2 * len(tags) > len(cells) and any(x == OUTSIDE or "-" in x for x in tags):
                found.append(index)
        return found if self.width > 1 else []

    def has_a_word_a_line(self) -> bool:
        """For a file whose name does not tell: whether it is not a text a line."""
        top = "\n".join(line.strip() for line in self.lines[:_SAMPLE]).strip()
        blocks, rows = len(re.split(r"\n\n+", top)), len(self._sample)
        words = sum(" " not in row[self.word_column] for row in self._sample)
        if rows < 2 or words < 0.9 * len(self._sampled_lines):
            return False
        return bool(self.entity_columns) or self.is_conllu or 1 < blocks <= rows / 2

    @cached_property
    def word_column(self) -> int:
        """The first but for the words' numbers, or for tags that stand before the words."""
        return int(self.numbered or self.entity_columns == [0])

    @cached_property
    def _usual_tag_column(self) -> int:
        if found := self.entity_columns:
            # CoNLL-2003 has chunks before its entities, and GermEval nested ones after them.
            return found[0] if self.numbered else found[-1]
        return _CONLLU.index("upos") if self.is_conllu else self.width - 1

    @cached_property
    def _usual_tags(self) -> set[str]:
        return {row[self._usual_tag_column] for row in self._sample}

    def _cells(self, line: str) -> list[str]:
        cells = _by_tabs(line)
        return cells if len(cells) == self.width else _by_spaces(line)

    def _is_comment(self, line: str, in_sentence: bool) -> bool:
        """`# sent_id = 1` is a comment, but `# O` and `#monday O` are words."""
        if not line.lstrip().startswith("#"):
            return False
        if self.numbered or self.word_column:
            return True
        cells = self._cells(line)
        if len(cells) != self.width:
            return not in_sentence or (cells[0] == "#" and len(cells) > 1)
        tag = cells[self._usual_tag_column]
        tabbed = self.width > 1 and len(_by_tabs(line)) == self.width and " " not in cells[0]
        if tabbed or tag in self._usual_tags or tag == "#" or (tag[1:] and is_entity_tag(tag)):
            return False
        return self.width > 1 and (cells[0] == "#" or not in_sentence)

    def _is_header(self, cells: Sequence[str]) -> bool:
        titles = {cell.lower() for cell in cells}
        return bool(titles & _WORD_TITLES and titles & _TAG_TITLES)

    def sentences(self) -> Iterator[Block]:
        document, rows, started = 0, list[ConllRow](), False
        for number, line in enumerate([*self.lines, ""], 1):
            if (starts_document := bool(_DOCUMENT.match(line))) or not line.strip():
                if rows:
                    yield Block(document, rows)
                document, rows = document + starts_document, []
                continue
            if self._is_comment(line, bool(rows)):
                continue
            cells = self._cells(line)
            if not started and self._is_header(cells):
                log.warning("%s: line %d was taken for a header.", self.path, number)
            elif len(cells) != self.width or not cells[self.word_column]:
                raise InputError(
                    f"{self.path}, line {number}: {line[:60]!r} has {sum(map(bool, cells))}"
                    f" column(s), and the other lines have {self.width}. Give each word a line"
                    " with every column, and begin a comment with #."
                )
            elif not (self.is_conllu and _NOT_A_WORD.fullmatch(cells[0])):
                rows.append(ConllRow(number, cells))
            started = True

    def words(self, block: Block) -> list[str]:
        return [row.cells[self.word_column] for row in block.rows]

    def tags(self, blocks: Sequence[Block], column: str | None = None) -> list[list[str]]:
        """`column` is a number from 1, or in CoNLL-U a column's name or a key in its last one."""
        if self.width < 2 or self._usual_tag_column == self.word_column:
            raise InputError(
                f"{self.path}, line {blocks[0].rows[0].line}: a word without a tag. Each line needs"
                " a word and its tag, with a tab or a space between them."
            )
        index, key = self._usual_tag_column, None
        if column is None:
            if len(self.entity_columns) > 1:
                message = "%s has several columns of tags. Column %d is used (--tag-column)."
                log.info(message, self.path, index + 1)
        elif column.isdecimal() and 0 < int(column) <= self.width:
            index = int(column) - 1
        elif self.is_conllu and column.lower() in _CONLLU:
            index = _CONLLU.index(column.lower())
        elif self.is_conllu and any(_value(r.cells[-1], column) for b in blocks for r in b.rows):
            index, key = -1, column
        else:
            names = ", a name such as upos or xpos, or a key in MISC" if self.is_conllu else ""
            raise InputError(
                f"{self.path} has no column {column!r}. --tag-column takes a number from 1 to"
                f" {self.width}{names}."
            )
        if index == self.word_column:
            raise InputError(
                f"Column {index + 1} of {self.path} has the words. Check --tag-column."
            )
        cells = [[row.cells[index] for row in block.rows] for block in blocks]
        return [[_value(cell, key) or OUTSIDE for cell in x] for x in cells] if key else cells

    def with_tags(self, blocks: Sequence[Block], tags: Sequence[Sequence[str]]) -> Iterator[str]:
        """Every line, with one more column. CoNLL-U allows none, so there it is a key in MISC."""
        added = {
            row.line: tag
            for block, sentence in zip(blocks, tags, strict=True)
            for row, tag in zip(block.rows, sentence, strict=True)
        }
        for number, line in enumerate(self.lines, 1):
            if number not in added:
                yield line
            elif self.is_conllu:
                *cells, misc = self._cells(line)
                before = "" if misc == "_" else f"{misc}|"
                yield "\t".join([*cells, f"{before}PredictedTag={added[number]}"])
            else:
                separator = "\t" if "\t" in line or self.width == 1 else " "
                yield line.rstrip(" \t") + separator + added[number]


def _value(misc: str, key: str) -> str:
    """`B-PER`, from `SpaceAfter=No|NER=B-PER` and `ner`."""
    pairs = (pair.partition("=") for pair in misc.split("|"))
    return next((value for name, _, value in pairs if name.lower() == key.lower()), "")
