"""What the columns of a CoNLL file hold, and which of its lines are words."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from wordlab.research.data.io.cells import HEADER_SEARCH, ReaderVersion
from wordlab.research.data.text.spans import OUTSIDE, PREFIXED

CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_WORD_TITLES = {"word", "words", "token", "tokens", "form", "text"}
_TAG_TITLES = {"tag", "tags", "label", "labels", "ner", "ner_tag", "ner_tags", "pos", "upos", "ne"}
TITLES = sorted(_WORD_TITLES | _TAG_TITLES)
_SENTENCE_TITLE = re.compile(r"sent(ence)?[ _]?(id|idx|no|number|#)?")
DOCUMENT = re.compile(r"\s*(-DOCSTART-|# *newdoc\b|#begin document)", re.IGNORECASE)
_SUFFIXED = re.compile(r"(.{2,})-([BIES])")
_NUMBER = re.compile(r"\d+([-.]\d+)?")
_QUOTED = re.compile(r'"(?:[^"]|"")+"')
_BRACKETS = re.compile(r"\([\w-]+\*?\)?|\*\)?")
"""CoNLL-2012 writes an entity's words as `(ORG*`, `*` and `*)`, and one word as `(ORG)`."""
ONTONOTES_WIDTH = 11
"""Its columns up to the entities. Those after them differ in number from sentence to sentence."""
_SAMPLE = 20_000
_LONGEST_MEAN = 100
"""Words. Blank lines that are further apart do not end each sentence."""


def tidy_tag(tag: str) -> str:
    """One spelling for `B-PER`, `b-PER`, `B_PER` and `PER-B`, and for `O` and `o`."""
    if tag == "o":
        return OUTSIDE
    if (match := PREFIXED.fullmatch(tag[:1].upper() + tag[1:])) and match[2]:
        return f"{match[1]}-{match[2]}"
    return f"{match[2]}-{match[1]}" if (match := _SUFFIXED.fullmatch(tag)) else tag


def is_entity_tag(tag: str) -> bool:
    return (tag := tidy_tag(tag)) == OUTSIDE or bool(PREFIXED.fullmatch(tag))


@dataclass(frozen=True)
class ConllLayout:
    """The lines of a file, whose separator and columns are found from the first of them."""

    path: Path
    lines: list[str]
    version: ReaderVersion = 2

    @cached_property
    def _title_lines(self) -> int:
        """How many lines stand above a header, if none of them ends in a tag of those below."""
        rows = [line.rstrip().split("\t") for line in self.lines[: 20 * HEADER_SEARCH]]
        header = next((n for n, row in enumerate(rows[:HEADER_SEARCH]) if self._is_header(row)), 0)
        above, below = ({x[-1] for x in part if x[1:]} for part in (rows[:header], rows[header:]))
        return header if self.version > 1 and not above & below else 0

    @cached_property
    def _sampled_lines(self) -> list[str]:
        lines = (x for x in self.lines[self._title_lines : _SAMPLE] if not DOCUMENT.match(x))
        return [line for line in lines if line.strip() and not line.lstrip().startswith("#")]

    @cached_property
    def _is_ontonotes(self) -> bool:
        rows = [line.split() for line in self._sampled_lines[:200]]
        marked = (
            len(x) > ONTONOTES_WIDTH and _BRACKETS.fullmatch(x[ONTONOTES_WIDTH - 1]) for x in rows
        )
        return self.version > 1 and bool(rows) and all(marked)

    @cached_property
    def _is_from_spreadsheet(self) -> bool:
        """Whether quotation marks only enclose cells, as around a comma or a doubled mark."""
        lines = (line for line in self.lines if '"' in line and not line.startswith("# "))
        rows = (line.split("\t" if "\t" in line else None) for line in lines)
        cells = {cell for row in rows for cell in row if '"' in cell}
        needed = any(re.search('[",;]', x[1:-1]) or is_entity_tag(x[1:-1]) for x in cells)
        return self.version > 1 and needed and all(map(_QUOTED.fullmatch, cells))

    def _split(self, line: str, by_tabs: bool) -> list[str]:
        if self._is_ontonotes:
            return line.split()[:ONTONOTES_WIDTH]
        if by_tabs:
            cells = [cell.strip(" ") or cell for cell in line.rstrip(" \t").split("\t")]
        else:
            cells = re.split(r"[ \t]+", line.strip(" \t"))
        if '"' not in line:
            return cells
        # Otherwise they are part of a word, unless a program has put them around every cell.
        quoted = [len(cell) > 2 and cell[0] == cell[-1] == '"' for cell in cells]
        if self._is_from_spreadsheet or (len(cells) > 1 and all(quoted)):
            return [
                x[1:-1].replace('""', '"') if q else x for x, q in zip(cells, quoted, strict=True)
            ]
        return cells

    @cached_property
    def _sample(self) -> list[list[str]]:
        """Rows of the usual width. Tabs alone part the columns if some words hold spaces."""
        found = []
        for by_tabs in (False, True):
            rows = [self._split(line, by_tabs) for line in self._sampled_lines]
            for width, _ in Counter(map(len, rows)).most_common(1):
                if width > 1 or not by_tabs:
                    found.append([row for row in rows if len(row) == width])
        return max(found, key=len, default=[])

    @property
    def width(self) -> int:
        return len(self._sample[0]) if self._sample else 0

    @cached_property
    def numbered(self) -> bool:
        """Whether the first column counts the words."""
        numbers = sum(bool(_NUMBER.fullmatch(row[0])) for row in self._sample)
        return self.width > 1 and 3 * numbers > 2 * len(self._sample)

    @property
    def is_conllu(self) -> bool:
        return self.numbered and self.width == len(CONLLU)

    @cached_property
    def _id_columns(self) -> list[bool]:
        """For each column of ids before the words, whether it stays the same within a sentence."""
        if self.version == 1 or self.is_conllu:
            return [False] * self.numbered
        found: list[bool] = []
        columns = list(zip(*self._sample, strict=True))[:-1]
        for index, cells in enumerate(columns[:-1]):
            kinds = len(set(cells))
            stays = 2 * sum(b in (a, "") for a, b in pairwise(cells)) >= len(cells)
            stays &= OUTSIDE not in cells and any(len(set(x)) > kinds for x in columns[index + 1 :])
            counts = all(map(_NUMBER.fullmatch, cells[1:])) if index else self.numbered
            are_keys = kinds == len(cells) > 20 and all(re.search(r"\d", x) for x in cells[1:])
            if not (stays or counts or (are_keys and any(map(str.islower, columns[index + 1])))):
                break
            found.append(stays)
        return found or [False] * self.numbered

    @cached_property
    def entity_columns(self) -> list[int]:
        """The columns that mostly hold tags such as `O` and `B-PER`."""
        found = []
        for index, cells in enumerate(zip(*self._sample, strict=True)):
            tags = [tidy_tag(cell) for cell in cells if is_entity_tag(cell)]
            if 2 * len(tags) > len(cells) and any(x == OUTSIDE or "-" in x for x in tags):
                found.append(index)
        return [x for x in found if x >= len(self._id_columns)] if self.width > 1 else []

    @cached_property
    def _sampled_blocks(self) -> int:
        top = "\n".join(line.strip() for line in self.lines[self._title_lines : _SAMPLE]).strip()
        return len(re.split(r"\n\n+", top))

    def has_a_word_a_line(self) -> bool:
        """For a file whose name does not tell: whether it is not a text a line."""
        blocks, rows = self._sampled_blocks, len(self._sample)
        words = sum(" " not in row[self.word_column] for row in self._sample)
        if rows < 2 or words < 0.9 * len(self._sampled_lines):
            return False
        return bool(self.entity_columns) or self.is_conllu or 1 < blocks <= rows / 2

    @cached_property
    def _titles(self) -> list[str]:
        """The header's cells, if there is one."""
        cells = [cell.lower() for row in self._sample[:1] for cell in row]
        return cells if self.version > 1 and self._is_header(cells) else []

    @cached_property
    def word_column(self) -> int:
        """The one that a header names, or else the first after any ids, or after the tags."""
        if titles := self._titles:
            named = [index for index, title in enumerate(titles) if title in _WORD_TITLES]
            return min(named, key=lambda n: (n < len(self._id_columns), titles[n] == "text"))
        return len(self._id_columns) or int(self.entity_columns == [0])

    @cached_property
    def _usual_tag_column(self) -> int:
        if self._is_ontonotes:
            return ONTONOTES_WIDTH - 1
        if found := self.entity_columns:
            # CoNLL-2003 has chunks before its entities, and GermEval nested ones after them.
            return found[0] if self.numbered else found[-1]
        return CONLLU.index("upos") if self.is_conllu else self.width - 1

    @cached_property
    def _usual_tags(self) -> set[str]:
        return {row[self._usual_tag_column] for row in self._sample}

    def _cells(self, line: str) -> list[str]:
        cells = self._split(line, by_tabs=True)
        return cells if len(cells) == self.width else self._split(line, by_tabs=False)

    def _is_comment(self, line: str, in_sentence: bool) -> bool:
        """`# sent_id = 1` is a comment, but `# O` and `#monday O` are words."""
        if not line.lstrip(" " if self._id_columns else None).startswith("#"):
            return False
        if self.numbered or self.word_column:
            return True
        cells = self._cells(line)
        if len(cells) != self.width:
            return not in_sentence or (cells[0] == "#" and len(cells) > 1)
        tag = cells[self._usual_tag_column]
        tabbed = (
            self.width > 1 and len(self._split(line, True)) == self.width and " " not in cells[0]
        )
        if tabbed or tag in self._usual_tags or tag == "#" or (tag[1:] and is_entity_tag(tag)):
            return False
        return self.width > 1 and (cells[0] == "#" or not in_sentence)

    def _is_header(self, cells: Sequence[str]) -> bool:
        titles = {cell.lower() for cell in cells}
        return bool(titles & _WORD_TITLES and titles & _TAG_TITLES)

    @cached_property
    def _sentence_ids(self) -> dict[int, bool]:
        """The ids that part the sentences where blank lines do not, as in `_id_columns`."""
        parted = _LONGEST_MEAN * (self._sampled_blocks - 1) > len(self._sample)
        titled = {n: True for n, x in enumerate(self._titles) if _SENTENCE_TITLE.fullmatch(x)}
        if self.version == 1 or self.is_conllu or parted:
            return titled
        return dict(enumerate(self._id_columns)) | titled

    def _starts_anew(self, cells: Sequence[str], first: Sequence[str]) -> bool:
        """Whether a sentence's id has changed since its first word, or the count begins again."""
        return any(
            cells[n] not in (first[n], "") if stays else cells[n] == first[n] in ("0", "1")
            for n, stays in self._sentence_ids.items()
        )
