"""--predict for a model that tags words: a tagger's run, or a checkpoint with such a head."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from wordlab.research.data.datasets.conll import ConllFile
from wordlab.research.data.datasets.sources import TextSource
from wordlab.research.data.io.archives import file_format
from wordlab.research.data.io.cells import encodable
from wordlab.research.data.io.outputs import (
    check_addable,
    check_output,
    check_room,
    with_columns,
    write_table,
)
from wordlab.research.data.io.tables import PLAIN_TEXT, Table, is_table, refuse_sheet
from wordlab.research.data.io.textfiles import held, read_lines
from wordlab.research.data.text.spans import SplitText, word_offsets
from wordlab.research.errors import InputError
from wordlab.research.files import write_text
from wordlab.research.runs.requests import Request

log = logging.getLogger(__name__)

Tag = Callable[[Sequence[Any]], list[Any]]


@dataclass(frozen=True, kw_only=True)
class TagRequest(Request):
    text_column: str | None = None
    """The column that holds the texts, or lists of words; by default tokens, words or text."""
    input_format: Literal["text", "conll"] | None = None
    """Whether a line of the input is a text or a word; by default it is detected."""

    def write(self, tag: Tag) -> None:
        """A table gains `predicted_spans` for texts, or `predicted_tags` for lists of words.

        An output that is not named like a table is CoNLL.
        """
        output = Path(self.output)
        if as_table := is_table(output) or output.suffix.lower() in (".gz", ".zip"):
            check_output(output)
        conll = self._conll()
        blocks = list(conll.sentences()) if conll else []
        if conll:
            table = Table(self.input, ["tokens"], [[conll.words(block)] for block in blocks])
        else:
            table = self._table()
        if not (sentences := self._sentences(table)):
            raise InputError(f"{self.input} is empty. Check that it was saved whole.")
        if as_table:
            added = "predicted_spans" if isinstance(sentences[0], str) else "predicted_tags"
            check_addable(table, [added])
            check_room(output, table)
            write_table(output, with_columns(table, {added: tag(sentences)}))
        else:
            lines = conll.with_tags(blocks, tag(sentences)) if conll else _lines(sentences, tag)
            write_text(output, encodable("".join(f"{line}\n" for line in lines)))

    def _conll(self) -> ConllFile | None:
        source, known = Path(self.input), self.input_format == "conll"
        either = file_format(source) in (*PLAIN_TEXT, ".tsv", ".tab")
        texts = source.is_dir() or (is_table(source) and not either)
        if not known and (texts or self.input_format or self.text_column):
            return None
        file = ConllFile.read(source, self.encoding)
        if either and not known:
            if not file.has_a_word_a_line():
                return None
            log.info("%s is read as a word a line (--input-format).", source)
        refuse_sheet(self.sheet, source)
        return file

    def _table(self) -> Table:
        source, column = Path(self.input), self.text_column or "text"
        if source.is_dir() or is_table(source) or self.text_column:
            texts = TextSource(self.input, column, encoding=self.encoding, sheet=self.sheet)
            return texts.table()
        refuse_sheet(self.sheet, source)
        lines = held(read_lines(source, self.encoding), source)
        return Table(self.input, [column], [[line] for line in lines])

    def _sentences(self, table: Table) -> list[Any]:
        for name in [self.text_column] if self.text_column else ["tokens", "words"]:
            if table.has(name):
                index = table.index(name, "--text-column")
                cells = [row[index] for row in table.rows]
                if all(isinstance(x, list) and dict not in map(type, x) for x in cells):
                    return cells
        return table.texts(self.text_column or "text", "--text-column")


def _lines(sentences: Sequence[Any], tag: Tag) -> list[str]:
    split = [SplitText(x, word_offsets(x)) if isinstance(x, str) else x for x in sentences]
    lines = []
    for words, tags in zip(split, tag(split), strict=True):
        lines += [*(f"{word}\t{label}" for word, label in zip(words, tags, strict=True)), ""]
    return lines
