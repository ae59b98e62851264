"""Which split each file of a corpus is for, by its path."""

import logging
import re
from pathlib import Path

from wordlab.research.data.datasets.documents import SPLIT_NAMES, Split
from wordlab.research.data.datasets.folders import split_folders, split_of
from wordlab.research.data.io.archives import uncompressed

log = logging.getLogger(__name__)


def _split_in(names: tuple[str, ...], plainly: bool) -> Split | None:
    """That of the outermost name that has one. `test-01.txt` has it plainly, `test-prep` not."""
    bare = [*names[:-1], uncompressed(Path(names[-1])).stem]
    stems = (re.sub(r"([-_.\d]|of)+$", "", name.lower()) for name in bare)
    found = [*map(SPLIT_NAMES.get, stems), *(() if plainly else map(split_of, names))]
    return next(filter(None, found), None)


def _names(root: Path, files: list[Path]) -> dict[Path, Split | None]:
    """The split that each file's path names. Unless one is for training, it must do so plainly."""
    paths = {file: file.relative_to(root).parts for file in files}
    plainly = all(_split_in(parts, False) != "train" for parts in paths.values())
    named = {file: _split_in(parts, plainly) for file, parts in paths.items()}
    return named if {"train", None} & {*named.values()} else dict.fromkeys(files)


def named_splits(root: Path, files: list[Path]) -> dict[Path, Split]:
    """Those of tables, or of the files that a pattern matches."""
    named = _names(root, files)
    held = [file for file in files if named[file] not in ("train", None)]
    if held and (unnamed := [file for file in files if not named[file]]):
        log.warning(
            "%d file(s) are held out for their names, like %s. %d have no split's name, and are"
            " training text, like %s.",
            *(len(held), held[0], len(unnamed), unnamed[0]),
        )
    if ignored := [
        x for x in files if not named[x] and _split_in(x.relative_to(root).parts, False)
    ]:
        log.warning("No file is named for training, so %s is training text too.", ignored[0])
    return {file: split or "train" for file, split in named.items()}


def folder_splits(root: Path, files: list[Path]) -> dict[Path, Split]:
    """A folder of text files has the splits that it has for every other experiment."""
    paths = {file: file.relative_to(root).parts for file in files}
    tops = split_folders(root, [*paths.values()])
    splits = {x: tops[y[0]] if tops and len(y) > 1 else "train" for x, y in paths.items()}
    named = _names(root, files)
    if ignored := [x for x in files if splits[x] == "train" and named[x] not in ("train", None)]:
        log.warning(
            "%d file(s) are training text despite their names, like %s, since a folder of text"
            " files has splits only where each subfolder is one. To keep them apart, give '%s'.",
            *(len(ignored), ignored[0], root / "**"),
        )
    return splits
