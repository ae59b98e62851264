"""A corpus in many files: a folder or a pattern of texts and tables, read as one stream."""

import glob
import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from wordlab.research.data.datasets.corpus_splits import folder_splits, named_splits
from wordlab.research.data.datasets.documents import Document, Split
from wordlab.research.data.datasets.folders import walk
from wordlab.research.data.datasets.sources import TextSource, is_named
from wordlab.research.data.io.archives import (
    file_format,
    is_about,
    is_clutter,
    open_bytes,
    uncompressed,
)
from wordlab.research.data.io.cells import fold
from wordlab.research.data.io.json_tables import JsonFile
from wordlab.research.data.io.tables import PLAIN_TEXT, is_table, refuse_sheet
from wordlab.research.data.io.textfiles import open_lines
from wordlab.research.errors import EmptyTableError, InputError
from wordlab.research.files import user_path

log = logging.getLogger(__name__)

_NAMED_FILES = 20
"""Where a folder has more, a warning of their encoding names only the folder."""


def is_pattern(name: str) -> bool:
    return not is_named(name) and glob.has_magic(name) and not user_path(name).exists()


def _escaped(pattern: str) -> Path:
    """A folder that exists is meant as it is written, even if it is called `data[1]`."""
    path = user_path(pattern)
    folder = next(filter(os.path.isdir, path.parents), Path(path.anchor))
    return glob.escape(str(folder)) / path.relative_to(folder)


def absolute_pattern(pattern: str) -> str:
    return str(glob.escape(str(Path.cwd())) / _escaped(pattern))


def corpus_files(name: str) -> list[Path]:
    """In order. A name has none."""
    path = user_path(name)
    if is_pattern(name):
        matched = map(Path, glob.glob(str(_escaped(name)), recursive=True))  # noqa: PTH207
        found = {file for x in matched for file in (walk(x) if x.is_dir() else [x])}
        if not (files := [file for file in found if not is_clutter(file.name)]):
            raise InputError(f"{name} does not exist, and as a pattern it matches no file.")
    elif is_named(name) or not path.exists():
        return []
    else:
        files = list(walk(path)) if path.is_dir() else [path]
    return sorted(files, key=lambda file: file.parts)


def corpus_documents(source: TextSource, longest: int) -> Iterator[Document]:
    """A table has a document a row. A text file is one document in a folder, unless it is beyond
    `longest` characters, and has one a line where a pattern names it, as it has alone."""
    pattern, files = is_pattern(source.name), corpus_files(source.name)
    if not files:
        yield from source.streamed()
        return
    if files == [root := user_path(source.name)]:
        yield from _rows(source, root, "train")
        return
    root = Path(os.path.commonpath([file.parent for file in files])) if pattern else root
    if broken := {file for file in files if not file.exists()}:
        log.warning("%d link(s) lead nowhere and were left out, like %s.", len(broken), min(broken))
        files = [file for file in files if file not in broken]
    tables = {file for file in files if _has_rows(file, source)}
    if tables or pattern:
        kept = [file for file in files if _is_data(file, file in tables, root, pattern)]
        _warn_of_others(files, kept)
        splits = named_splits(root, kept)
    else:
        refuse_sheet(source.sheet, root)
        splits = folder_splits(root, files)
    for file in _once(splits, skip=bool(tables or pattern)):
        if not (pattern or file in tables):
            within = root if len(files) > _NAMED_FILES else None
            yield from (
                Document(x, "", splits[file]) for x in _texts(file, source, within, longest)
            )
            continue
        try:
            yield from _rows(replace(source, name=str(file.absolute())), file, splits[file])
        except EmptyTableError:
            log.warning("%s is empty.", file)
        except InputError as error:
            if len(tables) > 1 and "--text-column" in str(error):
                raise InputError(f"{error} It needs the same name in every table.") from error
            raise


def _rows(source: TextSource, file: Path, split: Split) -> Iterator[Document]:
    rows = blank = 0
    for document in source.streamed():
        rows, blank = rows + 1, blank + (not document.text.strip())
        yield document._replace(split=split)
    if blank and is_table(file):
        message = "%d of %d rows of %s have no text in the column %r, and were left out."
        log.warning(message, blank, rows, file, source.text_column)


def _warn_of_others(files: list[Path], kept: list[Path]) -> None:
    sizes = {file: file.stat().st_size for file in files}
    if others := sorted(sizes.keys() - {*kept}, key=lambda file: (-sizes[file], file)):
        share = sum(map(sizes.__getitem__, others)) / max(sum(sizes.values()), 1)
        log.warning(
            "%d file(s) were not taken for text, with %.0f%% of all bytes, like %s.%s",
            *(len(others), 100 * share, ", ".join(map(str, others[:3]))),
            " Unpack those in .zst." * any(file.suffix == ".zst" for file in others),
        )


def _once(splits: dict[Path, Split], skip: bool) -> Iterator[Path]:
    """With `skip`, no file that a link or a compressed copy repeats. A held-out one wins."""

    def content(file: Path) -> bytes:
        with open_bytes(file) as stream:
            return hashlib.file_digest(stream, "sha256").digest()  # type: ignore[call-overload]

    alike: defaultdict[Path, list[Path]] = defaultdict(list)
    for file in sorted(splits, key=lambda file: splits[file] == "train"):
        alike[uncompressed(file.resolve())].append(file)
    repeats = []
    for file in splits:
        before = takewhile(file.__ne__, alike[uncompressed(file.resolve())])
        if same := [x for x in before if x.samefile(file) or content(x) == content(file)]:
            repeats.append((file, same[0]))
        if not (same and skip):
            yield file
    if repeats:
        message = "%d file(s) repeat another and were read %s, like %s, which is %s."
        log.warning(message, len(repeats), "only once" if skip else "again", *repeats[0])


def _has_rows(file: Path, source: TextSource) -> bool:
    """A `.json` file may also be a document, or describe the others."""
    if file_format(file) != ".json":
        return is_table(file)
    with suppress(InputError):
        for _, record in JsonFile(file, source.encoding, source.text_column):
            return fold(source.text_column) in map(fold, record)
    return False


def _is_data(file: Path, has_rows: bool, root: Path, pattern: bool) -> bool:
    """Spark and Hive begin the names of their own files with an underscore."""
    own = any(x.startswith("_") and "=" not in x for x in file.relative_to(root).parts)
    kind = file_format(file)
    readable = has_rows or (kind != ".json" if pattern else kind in (*PLAIN_TEXT, ".md"))
    return readable and not (own or is_about(file.name))


def _texts(file: Path, source: TextSource, within: Path | None, longest: int) -> Iterator[str]:
    with open_lines(file, source.encoding, within) as lines:
        text, size = [], 0
        for line in lines():
            text.append(line.replace("\r\n", "\n").replace("\r", "\n"))
            if (size := size + len(line)) > longest:
                yield "".join(text)
                text, size = [], 0
        yield "".join(text)
