"""Labelled documents, checked and divided into training, validation and test sets."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from wordlab.research.data.datasets.documents import Document, Split, fingerprint
from wordlab.research.data.datasets.labels import unify_labels
from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

MOST_CLASSES = 10_000
_FEWEST_TO_GROUP = 10


class Examples(NamedTuple):
    texts: list[str]
    labels: Int[np.ndarray, "examples"]


@dataclass(frozen=True)
class Labelled:
    classes: list[str]
    train: Examples
    validation: Examples
    test: Examples
    fingerprint: str


def split_labelled(
    documents: Iterable[Document],
    validation_share: float,
    test_share: float,
    seed: int,
    reads_unlabelled: bool = False,
) -> Labelled:
    """Keep the source's own splits, and draw the missing ones from each class's training rows."""
    usable = _usable(list(documents), reads_unlabelled)
    classes = _classes(usable)
    given = {document.split for document in usable}
    shares: dict[Split, float] = {"test": test_share, "validation": validation_share}
    missing = {split: share for split, share in shares.items() if split not in given}
    drawn = _draw(usable, missing, np.random.default_rng(seed))

    ids = {name: index for index, name in enumerate(classes)}
    parts = []
    for split in ("train", "validation", "test"):
        rows = [d for index, d in enumerate(usable) if drawn.get(index, d.split) == split]
        if not rows:
            raise InputError(
                f"{len(usable)} labelled rows are too few to leave any for {split}. Give each class"
                " at least three examples; a useful model needs dozens."
            )
        parts.append(Examples([d.text for d in rows], np.array([ids[d.label] for d in rows])))
    train, validation, test = parts
    seen = set(train.texts)
    if repeated := sum(text in seen for text in test.texts):
        log.warning("%d of %d test texts are also training texts.", repeated, len(test.texts))
    return Labelled(classes, train, validation, test, fingerprint(usable))


def training_texts(documents: Iterable[Document], held_out: Iterable[str]) -> list[str]:
    """What may be learned from without labels: no test text, no held-out one, and no copy."""
    documents = list(documents)
    held = {*held_out, *(document.text for document in documents if document.split == "test")}
    return [d.text for d in documents if d.text not in held and d.text.strip()]


def with_few_labels(
    data: Labelled, labels: int, share: float, rng: np.random.Generator
) -> Labelled:
    """Keep some labels, in the classes' proportions, and of those a `share` for validation."""
    texts = [*data.train.texts, *data.validation.texts]
    truth = np.concatenate([data.train.labels, data.validation.labels])
    places = np.zeros(len(truth))  # each class is spread evenly over [0, 1), and has a row at 0
    for label in range(len(data.classes)):
        rows = rng.permutation(np.flatnonzero(truth == label))
        places[rows] = np.arange(len(rows)) / len(rows)
    kept = np.argsort(places, kind="stable")[:labels]
    held = min(max(round(share * labels), 1), labels - len(data.classes))
    train, validation = (
        Examples([texts[row] for row in rows], truth[rows])
        for rows in (kept[: labels - held], kept[labels - held :] if held else kept)
    )
    return replace(data, train=train, validation=validation)


def _usable(documents: Sequence[Document], reads_unlabelled: bool) -> list[Document]:
    labels = unify_labels([document.label for document in documents])
    labelled = [d._replace(label=x) for d, x in zip(documents, labels, strict=True) if x]
    usable = [document for document in labelled if document.text.strip()]
    if len(labelled) < len(documents) and not reads_unlabelled:
        log.warning("%d row(s) without a label were left out.", len(documents) - len(labelled))
    if len(usable) < len(labelled):
        log.warning("%d row(s) without a text were left out.", len(labelled) - len(usable))
    return usable


def _classes(documents: Sequence[Document]) -> list[str]:
    sizes = Counter(document.label for document in documents)
    if len(sizes) < 2:
        found = f"only one class, {next(iter(sizes))!r}" if sizes else "no row with text and label"
        raise InputError(
            f"The data has {found}. A classifier needs examples of at least two classes: add them,"
            " or check --label-column."
        )
    if len(sizes) > MOST_CLASSES:
        raise InputError(
            f"The data has {len(sizes):,} classes, and the limit is {MOST_CLASSES:,}. Check"
            " --label-column."
        )
    trained = {document.label for document in documents if document.split == "train"}
    for names, problem in (
        ([name for name, size in sizes.items() if size == 1], "only one example"),
        ([name for name in sizes if name not in trained], "no training example"),
    ):
        if names:
            shown = ", ".join(repr(name[:40]) for name in names[:5])
            more = f" and {len(names) - 5} more" if len(names) > 5 else ""
            raise InputError(
                f"Class {shown}{more}: {problem}. Add examples, merge it with another class, or"
                " remove its rows."
            )
    return sorted(sizes)


def _draw(
    documents: Sequence[Document], shares: dict[Split, float], rng: np.random.Generator
) -> dict[int, Split]:
    """The rows that leave the training set. Copies of a text go together, so that none leaks."""
    copies: defaultdict[str, defaultdict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, document in enumerate(documents):
        if document.split == "train":
            copies[document.label][document.text].append(index)
    drawn: dict[int, Split] = {}
    for label in sorted(copies):
        units = list(copies[label].values())
        if len(units) < _FEWEST_TO_GROUP:  # a class of a few stock phrases has nothing to hold out
            units = [[index] for unit in units for index in unit]
        left = [units[position] for position in rng.permutation(len(units))]
        for split, share in shares.items():
            for _ in range(min(max(1, round(share * len(units))), len(left) - 1)):
                drawn.update(dict.fromkeys(left.pop(), split))
    return drawn
