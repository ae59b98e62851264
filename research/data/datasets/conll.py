"""CoNLL files: a word a line, with its tags in columns, and a blank line after each sentence."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from wordlab.research.data.datasets.conll_layout import (
    CONLLU,
    DOCUMENT,
    ONTONOTES_WIDTH,
    ConllLayout,
)
from wordlab.research.data.io.cells import ReaderVersion
from wordlab.research.data.io.textfiles import held, read_lines, require_holdable
from wordlab.research.data.text.spans import OUTSIDE
from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

_NOT_A_WORD = re.compile(r"\d+[-.]\d+")
"""In CoNLL-U, the number of a contraction whose words follow, or of an empty node."""


class ConllRow(NamedTuple):
    line: int
    """Counted from 1."""
    cells: list[str]


class Block(NamedTuple):
    """The rows of one sentence."""

    document: int
    rows: list[ConllRow]


class ConllFile(ConllLayout):
    """The sentences of a file, with their words and tags."""

    @classmethod
    def read(
        cls, path: Path, encoding: str | None = None, version: ReaderVersion = 2
    ) -> "ConllFile":
        require_holdable(path)
        return cls(path, list(held(read_lines(path, encoding), path)), version)

    def sentences(self) -> Iterator[Block]:
        document, rows, started = 0, list[ConllRow](), False
        title = self.lines[: self._title_lines]
        if above := sum(bool(line.strip()) and not line.startswith("#") for line in title):
            log.warning("%s: %d row(s) above the header were taken for a title.", self.path, above)
        for number, line in enumerate([*self.lines[len(title) :], ""], len(title) + 1):
            if (starts_document := bool(DOCUMENT.match(line))) or not line.strip():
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
                hint = " An invisible byte-order mark counts as no word."
                raise InputError(
                    f"{self.path}, line {number}: {line[:60]!r} has {sum(map(bool, cells))}"
                    f" column(s), and the other lines have {self.width}. Give each word a line"
                    " with every column, and begin a comment with #."
                    + (hint if line[0].isspace() else "")
                )
            elif not (self.is_conllu and _NOT_A_WORD.fullmatch(cells[0])):
                if rows and self._starts_anew(cells, rows[0].cells):
                    yield Block(document, rows)
                    rows = []
                rows.append(ConllRow(number, cells))
            started = True

    def words(self, block: Block) -> list[str]:
        return [row.cells[self.word_column] for row in block.rows]

    def tags(self, blocks: Sequence[Block], column: str | None = None) -> list[list[str]]:
        """`column` is a number from 1, a column's name, or in CoNLL-U a key in its last one."""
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
        elif column.lower() in self._titles:
            index = self._titles.index(column.lower())
        elif self.is_conllu and column.lower() in CONLLU:
            index = CONLLU.index(column.lower())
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
        if self._is_ontonotes and index == ONTONOTES_WIDTH - 1:
            return [list(_from_brackets(sentence)) for sentence in cells]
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


def _from_brackets(cells: Sequence[str]) -> Iterator[str]:
    inside = ""
    for cell in cells:
        opened = cell.strip("(*)")
        yield f"B-{opened}" if opened else f"I-{inside}" if inside else OUTSIDE
        inside = "" if cell.endswith(")") else opened or inside


def _value(misc: str, key: str) -> str:
    """`B-PER`, from `SpaceAfter=No|NER=B-PER` and `ner`."""
    pairs = (pair.partition("=") for pair in misc.split("|"))
    return next((value for name, _, value in pairs if name.lower() == key.lower()), "")
