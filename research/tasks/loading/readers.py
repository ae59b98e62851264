"""Each kind of source as a `Splits`, through the readers and the splits of its experiments."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from wordlab.research.data.datasets.documents import SPLITS, Document, Split
from wordlab.research.data.datasets.labels import unify_labels
from wordlab.research.data.datasets.splits import Examples
from wordlab.research.data.text.spans import OUTSIDE
from wordlab.research.errors import InputError
from wordlab.research.tasks.loading.dataset import DataSplit, Splits
from wordlab.research.tasks.loading.kinds import SourceKind
from wordlab.research.tasks.pretrained.config import EncoderConfig
from wordlab.research.tasks.pretrained.pairs import columns, pair_documents, split_unlabelled
from wordlab.research.tasks.pretrained.scores import are_scores, read_scores, split_scored

log = logging.getLogger(__name__)

_FOR_SEVERAL = "give multi_label=True"
_FOR_SCORES = 'If they are scores, give kind="scores"; kind="labels" silences this.'


def documents(
    name: str, kind: SourceKind | None, hold_out: bool, multi_label: bool = False, **options: Any
) -> Splits:
    """Texts or pairs, with any labels or scores."""
    config = EncoderConfig(data=name, **options)
    source = config.source()
    required = kind in ("labels", "scores") or multi_label or "label_column" in options
    if multi_label:
        return _with_several(config, hold_out)
    labelled = required or (kind is None and source.has_labels())
    if config.paired:
        rows = list(pair_documents(source, config.pair_column, labelled))
    else:
        rows = list(source.documents(labelled, _FOR_SEVERAL))
    rows = _with_text(rows, name)
    if kind == "texts" or not any(row.label for row in rows):
        if required:
            raise InputError(f"{name} has no labels. Check --label-column, or give kind='texts'.")
        if hold_out:
            rows = split_unlabelled(rows, config, config.paired)
        return _dataset({x: _texts(config, [d for d in rows if d.split == x]) for x in SPLITS})
    scored = kind == "scores" or (kind is None and are_scores(rows, _FOR_SCORES))
    unlabelled = _texts(config, [d for d in rows if not d.label and d.split == "train"])
    if hold_out:
        drawn = split_scored(rows, config, True) if scored else config.split(rows, True)
        parts = {x: _examples(config, getattr(drawn, x), scored) for x in SPLITS}
        return _dataset(parts, drawn.classes, unlabelled)
    if scored:
        classes, values = [], read_scores(rows, config)
    else:
        names = unify_labels([row.label for row in rows])
        classes = sorted(set(names) - {""})
        ids = {label: index for index, label in enumerate(classes)}
        values = np.array([ids.get(label, -1) for label in names])
    parts = {split: _own_split(config, rows, values, split, scored) for split in SPLITS}
    return _dataset(parts, classes, unlabelled)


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


def _with_several(config: EncoderConfig, hold_out: bool) -> Splits:
    """Rows with the same text are one, which has all their labels."""
    source = config.source()
    cells = source.label_lists(multi_label=True)
    spelt = iter(unify_labels([label for cell in cells for label in cell or ()]))
    found = (
        pair_documents(source, config.pair_column, False) if config.paired else source.documents()
    )
    texts, labels = [Document(document.text) for document in found], dict[str, set[str]]()
    for document, cell in zip(texts, cells, strict=True):
        if cell is not None:
            labels.setdefault(document.text, set()).update(next(spelt) for _ in cell)
    texts = list(dict.fromkeys(_with_text(texts, config.data)))
    rows = [document for document in texts if document.text in labels]
    if not (classes := sorted({label for row in rows for label in labels[row.text]})):
        raise InputError(f"{config.data} has no labels. Check --label-column.")
    rows = split_unlabelled(rows, config, config.paired) if hold_out else rows
    parts = {}
    for split in SPLITS:
        own = [row.text for row in rows if row.split == split]
        values = np.array([[label in labels[text] for label in classes] for text in own], bool)
        parts[split] = _examples(config, Examples(own, values), scored=False)
    return _dataset(parts, classes, _texts(config, [x for x in texts if x.text not in labels]))


def tagged(name: str, hold_out: bool, tag_column: str | int = "", **options: Any) -> Splits:
    from wordlab.research.tasks.tagging.config import TaggerConfig
    from wordlab.research.tasks.tagging.schemes import write_tags

    config = TaggerConfig(data=name, tag_column=str(tag_column) or None, **options)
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


def parallel(name: str, hold_out: bool, **options: Any) -> Splits:
    from wordlab.research.tasks.translation.config import TranslationConfig
    from wordlab.research.tasks.translation.corpus import split_pairs, usable_pairs

    config = TranslationConfig(data=name, **options)
    found = config.source().pairs()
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
