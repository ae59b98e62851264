"""Each kind of source as a `Splits`, through the readers and the splits of its experiments."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from wordlab.research.data.datasets.documents import SPLITS, Document, Split
from wordlab.research.data.datasets.label_cells import RowLabels
from wordlab.research.data.datasets.labels import label_key, unify_labels
from wordlab.research.data.datasets.sources import TextSource, is_named
from wordlab.research.data.datasets.splits import Examples
from wordlab.research.data.io.archives import file_format
from wordlab.research.data.io.tables import JSON, is_table, stream_table
from wordlab.research.data.text.spans import OUTSIDE
from wordlab.research.errors import InputError
from wordlab.research.files import user_path
from wordlab.research.tasks.loading.dataset import DataSplit, Splits
from wordlab.research.tasks.loading.kinds import SourceKind
from wordlab.research.tasks.loading.layout import SplitLayout, column_splits
from wordlab.research.tasks.pretrained.config import EncoderConfig
from wordlab.research.tasks.pretrained.pairs import columns, pair_documents, split_unlabelled
from wordlab.research.tasks.pretrained.scores import (
    MOST_STRATA,
    are_scores,
    read_scores,
    split_scored,
)

log = logging.getLogger(__name__)

_FOR_SEVERAL = "give multi_label=True"
_FOR_SCORES = 'If they are scores, give kind="scores"; kind="labels" silences this.'


def documents(
    layout: SplitLayout,
    kind: SourceKind | None,
    hold_out: bool,
    multi_label: bool = False,
    **options: Any,
) -> Splits:
    """Texts or pairs, with any labels or scores."""
    config = EncoderConfig(data=(name := layout.name), **options)
    if multi_label:
        return _with_several(layout, config, hold_out)
    required = kind in ("labels", "scores") or "label_column" in options

    def rows_of(file: str, split: Split) -> Iterable[tuple[Document, Split]]:
        source = replace(config.source(), name=file)
        labelled = (required and split == "train") or (kind != "texts" and source.has_labels())
        return _placed(source, config, labelled, hold_out)

    rows = _with_text([row._replace(split=split) for row, split in layout.read(rows_of)], name)
    if kind == "texts" or not any(row.label for row in rows):
        if required:
            raise InputError(f"{name} has no labels. Check --label-column, or give kind='texts'.")
        if hold_out:
            rows = split_unlabelled(rows, config, config.paired)
        return _dataset({x: _texts(config, [d for d in rows if d.split == x]) for x in SPLITS})
    scored = kind == "scores" or (kind is None and _look_scored(rows))
    unlabelled = _texts(config, [d for d in rows if not d.label and d.split == "train"])
    if hold_out:
        _warn_of_withheld({d.split for d in rows} - {d.split for d in rows if d.label})
        drawn = split_scored(rows, config, True, not kind) if scored else config.split(rows, True)
        classes = _in_order(drawn.classes)
        places = np.argsort([*map(drawn.classes.index, classes)])
        found = {x: getattr(drawn, x) for x in SPLITS}
        if not scored:
            found = {x: Examples(part.texts, places[part.labels]) for x, part in found.items()}
        parts = {x: _examples(config, part, scored) for x, part in found.items()}
        return _dataset(parts, classes, unlabelled)
    if scored:
        classes, values = [], read_scores(rows, config)
    else:
        names = unify_labels([row.label for row in rows])
        classes = _in_order(set(names) - {""})
        ids = {label: index for index, label in enumerate(classes)}
        values = np.array([ids.get(label, -1) for label in names])
    parts = {split: _own_split(config, rows, values, split, scored) for split in SPLITS}
    return _dataset(parts, classes, unlabelled)


def _placed(
    source: TextSource, config: EncoderConfig, labelled: bool, hold_out: bool
) -> Iterable[tuple[Document, Split]]:
    """One file's rows, each with the split that the file gives it."""
    if config.paired:
        rows = list(pair_documents(source, config.pair_column, labelled))
    else:
        rows = list(source.documents(labelled, _FOR_SEVERAL))
    splits = []
    if not is_named(source.name) and (path := user_path(source.name)).is_file():
        used = config.text_column, config.label_column, config.pair_column or ""
        splits = column_splits(source.stream(path, labelled), used, hold_out)
    return zip(rows, splits or [row.split for row in rows], strict=True)


def _look_scored(rows: Sequence[Document]) -> bool:
    """Half points are scores here, though an experiment that is not told learns them as classes."""
    labels = {label_key(row.label) for row in rows if row.label}
    in_halves = all(re.fullmatch(r"[-+]?\d+([.,][05]0*)?", label) for label in labels)
    if in_halves and len(labels) <= MOST_STRATA and any(re.search("[.,]5", x) for x in labels):
        return True
    return are_scores(rows, _FOR_SCORES)


def _in_order(classes: Collection[str]) -> list[str]:
    """Numbers go by their value, so that classes numbered from 0 keep their numbers."""
    with suppress(ValueError):
        return sorted(sorted(classes), key=float)
    return sorted(classes)


def _warn_of_withheld(splits: Collection[Split]) -> None:
    for split in sorted({*splits} - {"train"}):
        log.warning("The %s rows have no labels, so hold_out=True draws others instead.", split)


def _with_text(rows: Sequence[Document], name: str) -> list[Document]:
    kept = [row for row in rows if row.text.strip()]
    if len(kept) < len(rows):
        log.warning("%s: %d row(s) without a text were left out.", name, len(rows) - len(kept))
    return kept


def _texts(config: EncoderConfig, rows: Sequence[Document]) -> DataSplit:
    return _examples(config, Examples([row.text for row in rows], np.zeros(0)), None)


def _examples(config: EncoderConfig, part: Examples, scored: bool | None) -> DataSplit:
    """With scores, or labels, or for None with neither."""
    texts, *pairs = map(list, columns(part.texts, config.paired))
    return DataSplit(
        texts,
        labels=part.labels if scored is False else None,
        pairs=pairs[0] if pairs else None,
        scores=part.labels if scored else None,
    )


def _own_split(
    config: EncoderConfig, rows: Sequence[Document], values: np.ndarray, split: Split, scored: bool
) -> DataSplit:
    """A held-out split whose labels are all withheld keeps its texts."""
    own = [row for row in rows if row.split == split]
    known = [index for index, row in enumerate(rows) if row.split == split and row.label]
    if split != "train" and not known:
        return _texts(config, own)
    if split != "train" and len(known) < len(own):
        log.warning("%d %s row(s) without a label were left out.", len(own) - len(known), split)
    return _examples(config, Examples([rows[index].text for index in known], values[known]), scored)


def _with_several(layout: SplitLayout, config: EncoderConfig, hold_out: bool) -> Splits:
    """Rows of a split with the same text are one, which has all their labels."""

    def rows_of(file: str, split: Split) -> Iterator[tuple[tuple[str, RowLabels], Split]]:
        source = replace(config.source(), name=file)
        labelled = split == "train" or source.has_labels()
        cells = source.label_lists(multi_label=True) if labelled else []
        for (row, own), cell in zip_longest(_placed(source, config, False, hold_out), cells):
            yield (row.text, cell), own

    found = [(Document(text, "", split), cell) for (text, cell), split in layout.read(rows_of)]
    spelt = iter(unify_labels([label for _, cell in found for label in cell or ()]))
    labels: dict[Document, set[str]] = {}
    for document, cell in found:
        if cell is not None:
            labels.setdefault(document, set()).update(next(spelt) for _ in cell)
    texts = list(dict.fromkeys(_with_text([document for document, _ in found], config.data)))
    rows = [document for document in texts if document in labels]
    if not (classes := _in_order({label for row in rows for label in labels[row]})):
        raise InputError(f"{config.data} has no labels. Check --label-column.")
    values = np.array([[label in labels[row] for label in classes] for row in rows], bool)
    if hold_out:
        _warn_of_withheld({d.split for d in texts} - {d.split for d in rows})
        rows = split_unlabelled(rows, config, config.paired)
    blank = [document for document in texts if document not in labels]
    rows = [*(row._replace(label="given") for row in rows), *blank]
    parts = {split: _own_split(config, rows, values, split, False) for split in SPLITS}
    return _dataset(parts, classes, _texts(config, [x for x in blank if x.split == "train"]))


def tagged(name: str, hold_out: bool, tag_column: str | int = "", **options: Any) -> Splits:
    from wordlab.research.tasks.tagging.config import TaggerConfig
    from wordlab.research.tasks.tagging.schemes import write_tags

    config = TaggerConfig(data=name, tag_column=str(tag_column) or None, **options)
    if file_format(path := user_path(name)) in (*JSON, ".parquet"):
        with suppress(InputError):
            if stream_table(path, (), config.encoding).has("split"):
                log.warning("%s: the column split is ignored. Put each split in a file.", name)
    if hold_out:
        corpus = config.corpus()
        sentences = {
            split: [(x, write_tags(found, len(x), corpus.tag_set.scheme)) for x, found in part]
            for split, part in zip(
                SPLITS, (corpus.train, corpus.validation, corpus.test), strict=True
            )
        }
    else:
        own = config.source().parts().items()
        sentences = {split: [(one.words, one.tags) for one in part] for split, part in own}
    parts = {
        split: DataSplit(
            [" ".join(words) for words, _ in part],
            words=[words for words, _ in part],
            tags=[tags for _, tags in part],
        )
        for split, part in sentences.items()
    }
    names = {tag for part in sentences.values() for _, tags in part for tag in tags}
    return _dataset(parts, sorted(names, key=lambda tag: (tag != OUTSIDE, tag)))


def parallel(layout: SplitLayout, hold_out: bool, **options: Any) -> Splits:
    from wordlab.research.tasks.translation.config import TranslationConfig
    from wordlab.research.tasks.translation.corpus import Pair, split_pairs, usable_pairs

    config = TranslationConfig(data=layout.name, **options)

    def rows_of(file: str, _: Split) -> Iterable[tuple[Pair, Split]]:
        source = replace(config.source(), name=file)
        rows, splits = list(source.pairs()), []
        if is_table(path := user_path(file)) and not source.target_file:
            used = source.source_column, source.target_column
            table = stream_table(path, used, source.encoding, source.sheet)
            splits = column_splits(table, used, hold_out)
        return zip(rows, splits or [row.split for row in rows], strict=True)

    found = [pair._replace(split=split) for pair, split in layout.read(rows_of, tables_only=True)]
    if hold_out:
        corpus = split_pairs(found, config.held_out, config.data_seed, config.split_version)
        parts = {split: getattr(corpus, split) for split in SPLITS}
    else:
        pairs = usable_pairs(found)
        parts = {split: [pair for pair in pairs if pair.split == split] for split in SPLITS}
    return _dataset(
        {
            split: DataSplit([x.source for x in part], pairs=[x.target for x in part])
            for split, part in parts.items()
        }
    )


def _dataset(
    parts: dict[Split, DataSplit], classes: Sequence[str] = (), unlabelled: DataSplit | None = None
) -> Splits:
    if not (any(parts.values()) or unlabelled):
        raise InputError("The source has no text. Check its files, and the names of their columns.")
    held_out = parts.get("validation") or None, parts.get("test") or None
    return Splits(parts["train"], *held_out, unlabelled or None, list(classes))
