"""Pairs of texts from two columns. Until it is encoded, a pair travels as one text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from wordlab.research.data.datasets.benchmarks import PAIRED
from wordlab.research.data.datasets.documents import Document
from wordlab.research.data.datasets.sources import TextSource, is_named
from wordlab.research.data.datasets.splits import training_texts
from wordlab.research.data.io.tables import fold, is_table, stream_table
from wordlab.research.data.text.copies import SplitVersion
from wordlab.research.errors import InputError
from wordlab.research.files import user_path

_CONTROL = "\x1e"
"""The record separator, which no text needs."""
_BETWEEN = f" {_CONTROL}"


def pair_documents(source: TextSource, column: str | None) -> Iterator[Document]:
    if source.name in PAIRED or not column:
        yield from (d._replace(text=d.text.replace("\n", _BETWEEN)) for d in source.documents())
        return
    if fold(column) in map(fold, (source.text_column, source.label_column)):
        raise InputError("--pair-column must differ from --text-column and --label-column.")
    if not source.name.startswith("tfds:"):
        path = user_path(source.name)
        if is_named(source.name) or not is_table(path):
            raise InputError(f"--pair-column needs a table, and {source.name} is not one.")
        names = source.text_column, source.label_column, column
        stream_table(path, names, source.encoding, source.sheet, wanted=names[:2]).index(
            column, "--pair-column"
        )
    seconds = replace(source, text_column=column).documents(labelled=True)
    for first, second in zip(source.documents(labelled=True), seconds, strict=True):
        parts = (document.text.replace(_CONTROL, "") for document in (first, second))
        yield first._replace(text=_BETWEEN.join(parts))


def columns(texts: Sequence[str], paired: bool) -> list[Sequence[str]]:
    """The texts as one column, or the pairs as two."""
    return list(zip(*(text.split(_BETWEEN) for text in texts), strict=True)) if paired else [texts]


def training_sides(
    documents: Sequence[Document], held_out: Iterable[str], version: SplitVersion = 3
) -> list[str]:
    """As `training_texts`, where each side of a held-out pair is held out wherever it stands."""
    sides = [d._replace(text=side) for d in documents for side in d.text.split(_BETWEEN)]
    held = [side for text in held_out for side in (text, *text.split(_BETWEEN))]
    allowed = set(training_texts(sides, held, version))
    kept = ([side for side in d.text.split(_BETWEEN) if side in allowed] for d in documents)
    return [" ".join(parts) for parts in kept if parts]


def legible(texts: Sequence[str]) -> list[str]:
    return [text.replace(_BETWEEN, " ‖ ") for text in texts]
