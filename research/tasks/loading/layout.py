"""Splits that lie in files of their own, or that a table names in a `split` column."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import NamedTuple, TypeVar

from wordlab.research.data.datasets.documents import Split
from wordlab.research.data.datasets.folders import split_of
from wordlab.research.data.datasets.sources import is_named
from wordlab.research.data.io.archives import is_clutter
from wordlab.research.data.io.tables import Table, fold, is_table
from wordlab.research.files import user_path

log = logging.getLogger(__name__)

Row = TypeVar("Row")

_COLUMN = "split"


def split_files(folder: Path) -> dict[Path, Split]:
    """Those of a folder with such files as train.csv and test.csv; none if it holds documents."""
    entries = sorted(x for x in folder.iterdir() if not is_clutter(x.name))
    named = {x: split for x in entries if x.is_file() and (split := split_of(x.name))}
    tables = {x: split for x, split in named.items() if is_table(x)}
    if any(split == "train" and x.suffix != ".json" for x, split in tables.items()):
        return tables
    are_splits = "train" in named.values() and len(set(named.values())) > 1
    return named if are_splits and len(entries) <= 2 * len(named) else {}


class SplitLayout(NamedTuple):
    """A source, and any files that take the place of its own held-out splits."""

    name: str
    held_out: Mapping[Split, str | PathLike[str]]

    def _files(self, tables_only: bool) -> list[tuple[str, Split]]:
        files: list[tuple[str, Split]] = [(self.name, "train")]
        folder = user_path(self.name)
        if not is_named(self.name) and folder.is_dir() and (found := split_files(folder)):
            if tables_only and not all(map(is_table, found)):
                return files
            files = [(str(path), split) for path, split in found.items()]
            for path in sorted(filter(is_table, {*folder.iterdir()} - {*found})):
                log.warning("%s is left out, as its name does not say which split it is.", path)
        return files

    def read(
        self,
        rows_of: Callable[[str, Split], Iterable[tuple[Row, Split]]],
        tables_only: bool = False,
    ) -> list[tuple[Row, Split]]:
        """Each row and its split. `rows_of` reads a file, and gives the splits that it names."""
        rows = [
            (row, own if split == "train" else split)
            for name, split in self._files(tables_only)
            for row, own in rows_of(name, split)
        ]
        rows = [(row, split) for row, split in rows if split not in self.held_out]
        for split, file in self.held_out.items():
            rows += [(row, split) for row, _ in rows_of(fspath(file), split)]
        return rows


def column_splits(table: Table, used: Sequence[str], hold_out: bool) -> list[Split]:
    """Each row's, or none where no column names them. `used` are the columns of the data."""
    if not table.has(_COLUMN) or _COLUMN in map(fold, used):
        return []
    cells = table.texts(_COLUMN, "")
    splits = {cell: split for cell in set(cells) if (split := split_of(cell))}
    if others := sorted(set(cells) - splits.keys()):
        log.warning(
            "%s: the column split is ignored, since it holds %r. To use it, write train, validation"
            " or test in every row.",
            *(table.source, others[0][:40]),
        )
        return []
    if "train" not in splits.values() or len(set(splits.values())) < 2:
        return []
    if hold_out:
        message = "%s: the column split is followed here, but an experiment ignores it."
        log.warning(message, table.source)
    return [splits[cell] for cell in cells]
