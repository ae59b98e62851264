"""Parallel text: where pairs come from, and how they are split."""

import logging
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wordlab.research.data.datasets.benchmarks import PARALLEL, multi30k_file
from wordlab.research.data.datasets.documents import SPLIT_NAMES, Split, fingerprint
from wordlab.research.data.datasets.splits import warn_of_overlap
from wordlab.research.data.datasets.tfds import tfds_documents
from wordlab.research.data.io.downloads import data_folder
from wordlab.research.data.io.tables import cell_text, fold, is_table, refuse_sheet, stream_table
from wordlab.research.data.io.textfiles import read_lines
from wordlab.research.data.text.copies import SplitVersion, copy_groups
from wordlab.research.data.text.subwords import tidy
from wordlab.research.errors import InputError
from wordlab.research.files import user_path
from wordlab.research.tasks.translation.dates import dates

log = logging.getLogger(__name__)

MOST_PAIRS = 10_000_000
_MULTI30K: dict[str, Split] = {"train": "train", "val": "validation", "test_2016_flickr": "test"}


class Pair(NamedTuple):
    source: str
    target: str
    split: Split = "train"


@dataclass(frozen=True)
class ParallelSource:
    name: str
    target_file: str | None = None
    source_lang: str | None = None
    target_lang: str | None = None
    source_column: str = "source"
    target_column: str = "target"
    encoding: str | None = None
    data_dir: str | None = None
    sheet: str | None = None

    def pairs(self) -> Iterator[Pair]:
        path, folder = user_path(self.name), data_folder(self.data_dir)
        if self.target_file or not is_table(path):
            refuse_sheet(self.sheet, self.name)
        if self.target_file:
            return aligned(path, user_path(self.target_file), self.encoding)
        if self.name == "dates":
            return (Pair(*pair) for pair in dates())
        if self.name == "multi30k":
            return self._multi30k(folder)
        if self.name.startswith("tfds:"):
            columns, flags = self._columns(), ("--source-column", "--target-column")
            found = tfds_documents(self.name.removeprefix("tfds:"), folder, *columns, True, flags)
            return (Pair(*document) for document in found)
        if path.is_file() and is_table(path):
            return self._table(path)
        if path.is_file() or not (self.source_lang and self.target_lang):
            problem = "is not a table" if path.exists() else "does not exist"
            raise InputError(
                f"{self.name} {problem}. Give a table of pairs, two aligned files as --data and"
                " --target-data, their common name or folder with --source-lang and --target-lang,"
                f" tfds:NAME, or one of: {', '.join(PARALLEL)}."
            )
        return self._folder(path) if path.is_dir() else self._by_language(path, "train")

    def _columns(self) -> tuple[str, str]:
        if fold(self.source_column) == fold(self.target_column):
            raise InputError(
                f"Source and target are both {self.source_column!r}. Name two columns."
            )
        return self.source_column, self.target_column

    def _table(self, path: Path) -> Iterator[Pair]:
        table = stream_table(
            path, self._columns(), self.encoding, self.sheet, flag="--source-column"
        )
        source = table.index(self.source_column, "--source-column")
        target = table.index(self.target_column, "--target-column")
        return (Pair(cell_text(row[source]), cell_text(row[target])) for row in table.rows)

    def _multi30k(self, folder: Path) -> Iterator[Pair]:
        languages = [fold(self.source_lang), fold(self.target_lang)]
        if sorted(languages) != ["de", "en"]:
            raise InputError(
                "multi30k has de and en. Give them as --source-lang and --target-lang."
            )
        for stem, split in _MULTI30K.items():
            source, target = (multi30k_file(folder, stem, language) for language in languages)
            yield from aligned(source, target, "utf-8", split)

    def _by_language(self, stem: Path, split: Split) -> Iterator[Pair]:
        """`stem.de` and `stem.en`, gzipped or not."""
        paths = (Path(f"{stem}.{language}") for language in (self.source_lang, self.target_lang))
        source, target = (
            zipped if (zipped := Path(f"{path}.gz")).exists() and not path.exists() else path
            for path in paths
        )
        return aligned(source, target, self.encoding, split)

    def _folder(self, root: Path) -> Iterator[Pair]:
        """Every pair of files. A name that begins with `val`, `dev` or `test` is that split."""
        names = (Path(path.name.removesuffix(".gz")) for path in root.glob("[!.]*"))
        endings = (f".{self.source_lang}", f".{self.target_lang}")
        if not (stems := sorted({name.stem for name in names if name.suffix in endings})):
            raise InputError(
                f"{root} has no files such as train{endings[0]} and train{endings[1]}."
            )
        for stem in stems:
            splits = [split for name, split in SPLIT_NAMES.items() if fold(stem).startswith(name)]
            yield from self._by_language(root / stem, splits[0] if splits else "train")


def aligned(
    source: Path, target: Path, encoding: str | None, split: Split = "train"
) -> Iterator[Pair]:
    """Line n of one file with line n of the other. Extra blank lines at an end do not count."""
    for path in filter(is_table, (source, target)):
        raise InputError(f"{path} is a table, but aligned files are plain text, a sentence a line.")
    sources, targets = (list(read_lines(path, encoding)) for path in (source, target))
    shared = min(len(sources), len(targets))
    if any(map(str.strip, sources[shared:] + targets[shared:])):
        raise InputError(
            f"{source} has {len(sources)} lines, but {target} has {len(targets)}. Each line of the"
            " one must translate the same line of the other."
        )
    return (Pair(*lines, split) for lines in zip(sources, targets, strict=False))


@dataclass(frozen=True)
class ParallelCorpus:
    train: list[Pair]
    validation: list[Pair]
    test: list[Pair]
    fingerprint: str
    near_copies: int = 0
    """How many sources repeat an earlier one, exactly or nearly, and were kept on its side."""


def _keys(pairs: Sequence[Pair], version: SplitVersion) -> list[Hashable]:
    """Where the target has no letters, numbers are what is translated, so they tell pairs apart."""
    groups = copy_groups((pair.source for pair in pairs), version).tolist()
    return [
        (group, "" if version == 1 or any(map(str.isalpha, pair.target)) else pair.target)
        for group, pair in zip(groups, pairs, strict=True)
    ]


def split_pairs(
    pairs: Iterable[Pair], held_out: int, seed: int, version: SplitVersion = 3
) -> ParallelCorpus:
    """Keep the source's own splits, and draw each missing one from the training pairs.

    It gets `held_out` sources, or a tenth of them if that is less. Pairs whose sources are near
    copies go together, so that none leaks.
    """
    usable = usable_pairs(pairs)
    keys = _keys(usable, version)
    training = [key for key, pair in zip(keys, usable, strict=True) if pair.split == "train"]
    sources = list(dict.fromkeys(training))
    if len(sources) < 10 <= len({pair.source for pair in usable if pair.split == "train"}):
        log.warning("All sources are near copies of a few, so the test is much like training.")
        return split_pairs(usable, held_out, seed, version=2 if version == 3 else 1)
    if len(sources) < 10:
        raise InputError(
            f"The data has {len(sources)} different training pair(s) with text on both sides. A run"
            " needs at least 10, and a useful translator many thousands."
        )
    count = min(held_out, len(sources) // 10)
    order = np.random.default_rng(seed).permutation(len(sources))
    parts: dict[Split, list[Pair]] = {"test": [], "validation": [], "train": []}
    missing = [split for split in parts if all(pair.split != split for pair in usable)]
    drawn = {
        sources[row]: missing[n // count] for n, row in enumerate(order[: count * len(missing)])
    }
    sides = [
        drawn.get(key, "train") if pair.split == "train" else pair.split
        for key, pair in zip(keys, usable, strict=True)
    ]
    for pair, side in zip(usable, sides, strict=True):
        parts[side].append(pair)
    warn_of_overlap(keys, sides, "sources")
    together = len(training) - len(sources) if missing else 0
    return ParallelCorpus(
        parts["train"], parts["validation"], parts["test"], fingerprint(usable), together
    )


def usable_pairs(pairs: Iterable[Pair]) -> Sequence[Pair]:
    usable, count = [], 0
    for count, (source, target, split) in enumerate(pairs, 1):
        if count > MOST_PAIRS:
            raise InputError(f"The limit is {MOST_PAIRS:,} pairs. Train on a sample of them.")
        if all(sides := (tidy(source), tidy(target))):
            usable.append(Pair(*sides, split))
    if len(usable) < count:
        log.warning(
            "%d of %d pairs have an empty side, and were skipped.", count - len(usable), count
        )
    return usable
