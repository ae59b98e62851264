"""What `--data` can name, as one stream of documents."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from wordlab.research.data.datasets.benchmarks import BENCHMARKS, PARALLEL, TAGGED
from wordlab.research.data.datasets.builtin import BUILT_IN
from wordlab.research.data.datasets.documents import Document
from wordlab.research.data.datasets.exports import label_column, label_part, label_texts
from wordlab.research.data.datasets.folders import folder_documents
from wordlab.research.data.datasets.label_cells import RowLabels, parse_labels
from wordlab.research.data.datasets.tfds import tfds_documents
from wordlab.research.data.io.cells import ReaderVersion
from wordlab.research.data.io.downloads import data_folder
from wordlab.research.data.io.tables import (
    Table,
    cell_text,
    is_table,
    read_table,
    refuse_sheet,
    stream_table,
)
from wordlab.research.data.io.textfiles import held, require_holdable
from wordlab.research.errors import InputError
from wordlab.research.files import user_path

_FOR_SEVERAL = "use --experiment classifier --multi-label"


def is_named(source: str) -> bool:
    """Whether a source is a name and not a path. A folder called `imdb` is `./imdb`."""
    return source in (*BUILT_IN, *BENCHMARKS, *PARALLEL, *TAGGED) or source.startswith("tfds:")


@dataclass(frozen=True)
class TextSource:
    name: str
    text_column: str = "text"
    label_column: str = "label"
    encoding: str | None = None
    data_dir: str | None = None
    sheet: str | None = None
    version: ReaderVersion = 2

    def documents(
        self, labelled: bool = False, for_several: str = _FOR_SEVERAL
    ) -> Iterator[Document]:
        """The documents in order. With `labelled`, a missing label column is an error.

        `for_several` tells the user how to give a text more than one label.
        """
        require_holdable(user_path(self.name))
        return held(self.streamed(labelled, for_several), self.name)

    def streamed(
        self, labelled: bool = False, for_several: str = _FOR_SEVERAL
    ) -> Iterator[Document]:
        """The same without a limit, for a reader that does not keep them."""
        if is_named(self.name):
            refuse_sheet(self.sheet, self.name)
        if self.name in BUILT_IN:
            return BUILT_IN[self.name]()
        folder = data_folder(self.data_dir)
        if self.name in BENCHMARKS:
            return BENCHMARKS[self.name](folder)
        if self.name.startswith("tfds:"):
            dataset = self.name.removeprefix("tfds:")
            return tfds_documents(dataset, folder, self.text_column, self.label_column, labelled)
        path = self._path()
        if path.is_dir():
            return (document for _, document in self._folder(path))
        table = self.stream(path, labelled)
        if labelled and len(table.columns) == 1 and not is_table(path):
            raise InputError(
                f"{path} is read as a document a line, which gives no labels. Use a table with a"
                " label column (rename the file to .csv or .tsv if it is one), or a folder for"
                " each class."
            )
        text = table.index(self.text_column, "--text-column")
        if not (labelled or table.has(self.label_column)):
            return (Document(cell_text(row[text])) for row in table.rows)
        if labelled and self.version > 1:
            pairs = zip(table.rows, self.label_lists(False, for_several), strict=True)
            return (Document(cell_text(row[text]), cell[0] if cell else "") for row, cell in pairs)
        label = table.index(self.label_column, "--label-column")
        return (Document(cell_text(row[text]), cell_text(row[label]).strip()) for row in table.rows)

    def stream(self, path: Path, labelled: bool) -> Table:
        """The table whose rows are the documents."""
        columns = (self.text_column, self.label_column)
        wanted, flag = columns if labelled else columns[:1], "--text-column"
        return stream_table(
            path,
            columns,
            self.encoding,
            self.sheet,
            wanted=wanted,
            flag=flag,
            keep_empty=self.version > 1,
        )

    def has_labels(self) -> bool:
        """Whether it is a file with a column of labels, which `labelled` would read."""
        if is_named(self.name) or (path := self._path()).is_dir():
            return False
        table = self.stream(path, False)
        if table.has(self.label_column) or not (table.has("accept") or table.has("cats")):
            return table.has(self.label_column)
        return table.has(label_column(label_part(table, self.label_column), self.label_column))

    def label_lists(self, multi_label: bool, for_several: str = _FOR_SEVERAL) -> list[RowLabels]:
        """They take a pass of their own, since the whole column decides how a cell is read."""
        if is_named(self.name) or (path := self._path()).is_dir():
            raise InputError(
                f"{self.name} is no table, so a text has one label. Leave out --multi-label."
            )
        table = label_part(self.stream(path, True), self.label_column)
        return self.labels_in(table, multi_label, for_several)

    def labels_in(
        self, table: Table, multi_label: bool = False, for_several: str = _FOR_SEVERAL
    ) -> list[RowLabels]:
        """Those of each row of this source's table."""
        column = label_column(table, self.label_column)
        texts = label_texts(table, column, "--label-column", multi_label)
        return parse_labels(texts, multi_label, for_several=for_several)

    def table(self, *other_texts: str, read: Callable[..., Table] = read_table) -> Table:
        """The source with all its columns, for an output that keeps them.

        `other_texts` are further columns that may hold texts, to find the header and the sheet by.
        """
        columns = [self.text_column, self.label_column]
        if is_named(self.name):
            return Table(self.name, columns, [[d.text, d.label] for d in self.documents()])
        path = self._path()
        if path.is_dir():
            rows = [[file, d.text, d.label] for file, d in self._folder(path)]
            return Table(self.name, ["file", *columns], rows)
        expected, wanted = [*columns, *other_texts], [self.text_column, *other_texts]
        return read(
            path,
            expected,
            self.encoding,
            self.sheet,
            wanted=wanted,
            flag="--text-column",
            keep_empty=self.version > 1,
        )

    def _path(self) -> Path:
        path = user_path(self.name)
        if not path.exists():
            raise InputError(
                f"{self.name} does not exist. Give a file, a folder, tfds:NAME or one of:"
                f" {', '.join([*BUILT_IN, *BENCHMARKS])}."
            )
        return path

    def _folder(self, root: Path) -> Iterator[tuple[str, Document]]:
        refuse_sheet(self.sheet, root)
        return folder_documents(root, self.encoding)
