"""Pairs of texts from two columns. Until it is encoded, a pair travels as one text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from wordlab.research.data.datasets.benchmarks import PAIRED
from wordlab.research.data.datasets.documents import Document, Split
from wordlab.research.data.datasets.sources import TextSource, is_named
from wordlab.research.data.datasets.splits import training_texts
from wordlab.research.data.io.tables import fold, is_table, stream_table
from wordlab.research.data.text.copies import SplitVersion, copy_groups
from wordlab.research.errors import InputError
from wordlab.research.files import user_path
from wordlab.research.runs.labelled import LabelledConfig

_CONTROL = "\x1e"
"""The record separator, which no text needs."""
_BETWEEN = f" {_CONTROL}"
_FEWEST_GROUPS = 10


def pair_documents(
    source: TextSource, column: str | None, labelled: bool = True
) -> Iterator[Document]:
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
        wanted = names[:2] if labelled else names[::2]
        table = stream_table(path, names, source.encoding, source.sheet, wanted=wanted)
        table.index(column, "--pair-column")
    seconds = replace(source, text_column=column).documents(labelled)
    for first, second in zip(source.documents(labelled), seconds, strict=True):
        parts = (document.text.replace(_CONTROL, "") for document in (first, second))
        yield first._replace(text=_BETWEEN.join(parts))


def columns(texts: Sequence[str], paired: bool) -> list[Sequence[str]]:
    """The texts as one column, or the pairs as two."""
    if not paired:
        return [texts]
    return list(zip(*(text.split(_BETWEEN) for text in texts), strict=True)) or [(), ()]


def split_unlabelled(
    documents: Sequence[Document], config: LabelledConfig, paired: bool
) -> list[Document]:
    """Each in its split. Those that the source lacks are drawn from the training rows.

    Near copies go together, as do the pairs of one first text, and a pair and its reverse.
    """
    shares: dict[Split, float] = {"test": config.test_share, "validation": config.validation_share}
    given = {document.split for document in documents}
    if not (missing := {split: share for split, share in shares.items() if split not in given}):
        return list(documents)
    sides = columns([document.text for document in documents], paired)
    groups = copy_groups((text for side in sides for text in side), config.split_version).tolist()
    ends = list(zip(groups[: len(documents)], groups[-len(documents) :], strict=True))
    mutual = np.array([*{*ends} & {(b, a) for a, b in ends}], int).reshape(-1, 2).T
    links = sparse.coo_array((np.ones(mutual.shape[1]), tuple(mutual)), (len(groups),) * 2)
    keys = csgraph.connected_components(links)[1][groups[: len(documents)]].tolist()
    training = sorted({key for key, d in zip(keys, documents, strict=True) if d.split == "train"})
    if len(training) < _FEWEST_GROUPS:
        raise InputError(
            f"The data has {len(training)} different {'first ' * paired}text(s), and drawing splits"
            f" takes at least {_FEWEST_GROUPS}. Add rows, or check --text-column."
        )
    order = iter(np.random.default_rng(config.data_seed).permutation(training).tolist())
    drawn = {
        key: split
        for split, share in missing.items()
        for key in islice(order, max(int(share * len(training)), 2))
    }
    return [
        document._replace(split=drawn.get(key, "train")) if document.split == "train" else document
        for key, document in zip(keys, documents, strict=True)
    ]


def with_sides(texts: Iterable[str]) -> list[str]:
    return [side for text in texts for side in (text, *text.split(_BETWEEN))]


def training_sides(
    documents: Sequence[Document], held_out: Iterable[str], version: SplitVersion = 3
) -> list[str]:
    """As `training_texts`, where each side of a held-out pair is held out wherever it stands."""
    sides = [d._replace(text=side) for d in documents for side in d.text.split(_BETWEEN)]
    allowed = set(training_texts(sides, with_sides(held_out), version))
    kept = ([side for side in d.text.split(_BETWEEN) if side in allowed] for d in documents)
    return [" ".join(parts) for parts in kept if parts]


def legible(texts: Sequence[str]) -> list[str]:
    return [text.replace(_BETWEEN, " ‖ ") for text in texts]
