"""A folder as a source: a document a file, labelled by its subfolder."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from wordlab.research.data.datasets.documents import SPLIT_NAMES, Document, Split
from wordlab.research.data.io.archives import is_clutter
from wordlab.research.data.io.tables import is_table
from wordlab.research.data.io.textfiles import read_text
from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

_SPLIT_WORDS: dict[Split, str] = {
    "train": "train(ing)?",
    "validation": "val(id(ate|ation)?)?|dev(el(opment)?)?|eval(uation)?",
    "test": "test(ing)?|holdout|heldout",
}


def folder_documents(root: Path, encoding: str | None) -> Iterator[tuple[str, Document]]:
    """Each file's path below `root`, and its document. The classes may lie in split folders."""
    files = sorted(path.relative_to(root).parts for path in walk(root))
    if not files:
        raise InputError(f"{root} is empty. Put each class's text files in a folder inside it.")
    splits = split_folders(root, files)
    for parts in files:
        path = root.joinpath(*parts)
        if is_table(path) and path.suffix.lower() != ".json":
            raise InputError(
                f"{path} is a table, but each file in a folder is read as one document. Give the"
                " table itself, joining several into one, or move it out of the folder. With a"
                " classifier's --predict, an --output that ends in a slash takes every table."
            )
        folders = list(parts[:-1])
        split = splits[folders.pop(0)] if splits and folders else "train"
        text = read_text(path, encoding, within=root)
        yield "/".join(parts), Document(text, folders[0] if folders else "", split)


def split_of(name: str) -> Split | None:
    """The split that a name such as `Training`, `test_set` or `20news-bydate-train` holds."""
    for split, word in _SPLIT_WORDS.items():
        if re.search(rf"(?<![a-z])({word})(set|data)?(?![a-z])", name.lower()):
            return split
    return None


def split_folders(root: Path, files: Sequence[tuple[str, ...]]) -> dict[str, Split]:
    """The split of each top folder; none if they are classes, as `training` may be."""
    tops = sorted({parts[0] for parts in files if len(parts) > 1})
    splits = {top: split for top in tops if (split := split_of(top))}
    if "train" not in splits.values():
        return {}
    with_classes = splits.keys() & {parts[0] for parts in files if len(parts) > 2}
    if others := [top for top in tops if top not in splits]:
        if len(with_classes) > 1:
            raise InputError(
                f"In {root}, {' and '.join(sorted(with_classes))} look like splits, but"
                f" {others[0]!r} does not. Move it out; or, if they are classes, rename them."
            )
        return {}
    if with_classes or all(top.lower() in SPLIT_NAMES for top in tops):
        return splits
    log.warning(
        "In %s, the folders %s are read as classes. If they are splits, name them train, validation"
        " and test.",
        root,
        ", ".join(tops),
    )
    return {}


def walk(folder: Path) -> Iterator[Path]:
    """The files below a folder, through links too, without what file managers leave there."""
    for path in folder.iterdir():
        if not is_clutter(path.name):
            yield from walk(path) if path.is_dir() else [path]
