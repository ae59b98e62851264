"""The public `load`: its options, and the kind of source that they and the files point to."""

import difflib
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypedDict, Unpack, get_args

from wordlab.research.data.datasets.benchmarks import PARALLEL, TAGGED
from wordlab.research.data.datasets.documents import SPLITS
from wordlab.research.data.datasets.sources import is_named
from wordlab.research.errors import InputError
from wordlab.research.files import user_path
from wordlab.research.tasks.loading.dataset import Splits
from wordlab.research.tasks.loading.kinds import SourceKind, kind_of_path
from wordlab.research.tasks.loading.layout import SplitLayout

FileName = str | os.PathLike[str]


class LoadOptions(TypedDict, total=False):
    """Each is the flag of that name, with its default."""

    text_column: str
    label_column: str
    pair_column: str | None
    multi_label: bool
    encoding: str | None
    sheet: str | None
    data_dir: FileName | None
    tag_column: str | int | None
    tag_names: Sequence[str]
    validation_data: FileName | None
    test_data: FileName | None
    target_data: FileName | None
    source_lang: str | None
    target_lang: str | None
    source_column: str | None
    target_column: str | None
    data_seed: int
    validation_share: float
    test_share: float
    held_out: int
    split_version: int


_OF_TAGS = {"tag_column", "tag_names"}
_OF_PARALLEL = {"target_data", "source_lang", "target_lang", "source_column", "target_column"}
_OF_TEXTS = {"text_column", "label_column", "pair_column", "multi_label"}
_SHARES = {"validation_share", "test_share"}
_OF_DRAWS = {*_SHARES, "held_out", "data_seed", "split_version"}
_UNUSED = {
    "texts": {*_OF_TAGS, *_OF_PARALLEL, "held_out", "multi_label", "label_column"},
    "scores": {*_OF_TAGS, *_OF_PARALLEL, "held_out", "multi_label"},
    "tags": {*_OF_TEXTS, *_OF_PARALLEL, "held_out", "sheet"},
    "parallel": {*_OF_TEXTS, *_OF_TAGS, *_SHARES},
}


def load(
    source: FileName,
    *,
    kind: SourceKind | None = None,
    hold_out: bool = False,
    **options: Unpack[LoadOptions],
) -> Splits:
    """Read anything that `--data` can name.

    Args:
        source: A file, a folder, a built-in or benchmark name, or "tfds:NAME". A table's `split`
            column gives splits, as do files such as train.csv and test.csv in a folder.
        kind: What it holds: "texts" alone, "labels", "scores", "tags" or "parallel" text. By
            default that follows from the source and the options.
        hold_out: Draw the splits that the source lacks, as an experiment with these options does.
        **options: The command line's, such as `text_column`, `label_column`, `pair_column`,
            `multi_label`, `encoding`, `sheet`, `data_dir`, `validation_data` and `test_data`. For
            tags, `tag_column` and `tag_names`. For parallel text, `target_data`, `source_lang`,
            `target_lang`, `source_column` and `target_column`. With `hold_out`, `data_seed`,
            `validation_share` and `test_share`, or for parallel text `held_out`.
    """
    from wordlab.research.tasks.loading import readers  # here, as the tasks are slow to import

    if not isinstance(source, str | os.PathLike):
        raise InputError(f"load takes a path or a dataset's name, not a {type(source).__name__}.")
    if kind not in (None, *get_args(SourceKind)):
        raise InputError(f"kind cannot be {kind!r}. Choose from {', '.join(get_args(SourceKind))}.")
    name = os.fspath(source)
    if not isinstance(source, str) and is_named(name) and Path(name).exists():
        name = f"./{name}"
    given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    if given.get("label_column") == "" and kind in (None, "texts"):
        kind, _ = "texts", given.pop("label_column")
    with _each_warning_once():
        guessed = None if kind else _kind_of(name, given)
        _require_used(given, kind := kind or guessed, hold_out)
        try:
            if kind == "tags":
                return readers.tagged(name, hold_out, **given)
            files = {x: given.pop(f"{x}_data") for x in SPLITS if f"{x}_data" in given}
            if kind == "parallel":
                return readers.parallel(SplitLayout(name, files), hold_out, **given)
            return readers.documents(SplitLayout(name, files), kind, hold_out, **given)
        except InputError as error:
            doubt = f" It was read as kind={kind!r}." if guessed and not is_named(name) else ""
            raise InputError(_with_keywords(str(error)) + doubt) from error.__cause__


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """A file is opened several times, and the readers' warnings are worded for the command line."""
    seen = set()

    def is_new(record: logging.LogRecord) -> bool:
        record.msg, record.args = _with_keywords(record.getMessage()), ()
        repeated = record.msg in seen
        seen.add(record.msg)
        return not repeated

    packages = "wordlab.research.data.", "wordlab.research.tasks.loading."
    names = [x for x in list(logging.root.manager.loggerDict) if x.startswith(packages)]
    with ExitStack() as stack:
        for logger in map(logging.getLogger, names):
            logger.addFilter(is_new)
            stack.callback(logger.removeFilter, is_new)
        yield


def _require_used(given: Mapping[str, Any], kind: SourceKind | None, hold_out: bool) -> None:
    for name in given:
        if name not in (known := LoadOptions.__annotations__):
            close = difflib.get_close_matches(name, known) or known
            raise InputError(f"load has no option {name}. It has {', '.join(close)}.")
        if name in _UNUSED.get(kind or "", {*_OF_TAGS, *_OF_PARALLEL, "held_out"}):
            raise InputError(
                f"{name}= does not apply to a source that is read as {kind or 'texts'!r}. Leave it"
                " out, or give another kind=."
            )
        if name in ("validation_data", "test_data") and "target_data" in given:
            raise InputError(f"{name}= cannot go with target_data=. Load each split on its own.")
        if name in _OF_DRAWS and not hold_out:
            raise InputError(f"{name}= is for drawing splits. Add hold_out=True.")


def _with_keywords(message: str) -> str:
    """A reader's message, with this function's arguments in place of the flags."""

    def keyword(flag: re.Match[str]) -> str:
        name = flag[1].replace("-", "_")
        if name == "data":
            return "the source"
        return f"{name}=" if name in LoadOptions.__annotations__ else flag[0]

    message = message.replace("--tag-names O B-PER I-PER", 'tag_names=["O", "B-PER", "I-PER"]')
    return re.sub(r"(?<!\S)--([a-z][a-z-]*)", keyword, message)


def _kind_of(name: str, given: Mapping[str, Any]) -> SourceKind | None:
    """None for documents, whose labels then decide."""
    if name in TAGGED or given.keys() & _OF_TAGS:
        return "tags"
    if name in PARALLEL or given.keys() & _OF_PARALLEL:
        return "parallel"
    if is_named(name) or given.keys() & _OF_TEXTS:
        return None
    return kind_of_path(user_path(name), given.get("encoding"), given.get("sheet"))
