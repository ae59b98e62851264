"""What `--data` can name, as one stream of documents."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from wordlab.research.data.datasets.benchmarks import BENCHMARKS, PARALLEL
from wordlab.research.data.datasets.builtin import BUILT_IN
from wordlab.research.data.datasets.documents import SPLIT_NAMES, Document, Split
from wordlab.research.data.datasets.tfds import tfds_documents
from wordlab.research.data.io.downloads import data_folder
from wordlab.research.data.io.tables import (
    PLAIN_TEXT,
    Table,
    cell_text,
    is_table,
    read_table,
    stream_table,
)
from wordlab.research.data.io.textfiles import file_format, held, read_text, require_holdable
from wordlab.research.errors import InputError

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")


def is_named(source: str) -> bool:
    """Whether a source is a name and not a path. A folder called `imdb` is `./imdb`."""
    return source in (*BUILT_IN, *BENCHMARKS, *PARALLEL) or source.startswith("tfds:")


@dataclass(frozen=True)
class TextSource:
    name: str
    text_column: str = "text"
    label_column: str = "label"
    encoding: str | None = None
    data_dir: str | None = None

    def documents(self, labelled: bool = False) -> Iterator[Document]:
        """The documents in order. With `labelled`, a missing label column is an error."""
        require_holdable(Path(self.name).expanduser())
        return held(self.streamed(labelled), self.name)

    def streamed(self, labelled: bool = False) -> Iterator[Document]:
        """The same without a limit, for a reader that does not keep them."""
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
        if labelled and file_format(path) in PLAIN_TEXT:
            raise InputError(
                f"{path} is read as a document a line, which gives no labels. Use a table with a"
                " label column (rename the file to .csv or .tsv if it is one), or a folder for"
                " each class."
            )
        table = stream_table(path, (self.text_column, self.label_column), self.encoding)
        text = table.index(self.text_column, "--text-column")
        if not (labelled or table.has(self.label_column)):
            return (Document(cell_text(row[text])) for row in table.rows)
        label = table.index(self.label_column, "--label-column")
        return (Document(cell_text(row[text]), cell_text(row[label]).strip()) for row in table.rows)

    def table(self) -> Table:
        """The source with all its columns, for an output that keeps them."""
        columns = [self.text_column, self.label_column]
        if is_named(self.name):
            return Table(self.name, columns, [[d.text, d.label] for d in self.documents()])
        path = self._path()
        if path.is_dir():
            rows = [[file, d.text, d.label] for file, d in self._folder(path)]
            return Table(self.name, ["file", *columns], rows)
        return read_table(path, columns, self.encoding)

    def _path(self) -> Path:
        path = Path(self.name).expanduser()
        if not path.exists():
            raise InputError(
                f"{self.name} does not exist. Give a file, a folder, tfds:NAME or one of:"
                f" {', '.join([*BUILT_IN, *BENCHMARKS])}."
            )
        return path

    def _folder(self, root: Path) -> Iterator[tuple[str, Document]]:
        """A document a file, labelled by its folder, which may lie under `train` and `test`."""
        files = sorted(path.relative_to(root).parts for path in _walk(root))
        if not files:
            raise InputError(f"{root} is empty. Put each class's text files in a folder inside it.")
        tops = {parts[0].lower() for parts in files if len(parts) > 1}
        has_splits = "train" in tops and tops <= SPLIT_NAMES.keys()
        for parts in files:
            path = root.joinpath(*parts)
            if is_table(path):
                raise InputError(
                    f"{path} is a table, but each file in a folder is read as one document. Give"
                    " the table itself, or move it out of the folder."
                )
            folders = list(parts[:-1])
            split: Split = "train"
            if has_splits and folders:
                split = SPLIT_NAMES[folders.pop(0).lower()]
            text = read_text(path, self.encoding, within=root)
            yield "/".join(parts), Document(text, folders[0] if folders else "", split)


def _walk(folder: Path) -> Iterator[Path]:
    """The files below a folder, through links too, without what file managers leave there."""
    for path in folder.iterdir():
        if not path.name.startswith(".") and path.name.lower() not in _CLUTTER:
            yield from _walk(path) if path.is_dir() else [path]
