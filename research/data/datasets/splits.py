"""Labelled documents, checked and divided into training, validation and test sets."""

import logging
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from wordlab.research.data.datasets.documents import Document, Split, fingerprint
from wordlab.research.data.datasets.labels import unify_labels
from wordlab.research.data.text.copies import (
    LARGE_GROUP,
    SplitVersion,
    copy_groups,
    in_template,
    parted,
)
from wordlab.research.data.text.passages import with_shared_passages
from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

MOST_CLASSES = 10_000
_FEWEST_TO_GROUP = 10
_STOCK_COPIES = 3

_Units = dict[str, list[list[int]]]
"""For each class, its training rows in the groups that are drawn as one."""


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
    near_copies: int = 0
    """How many rows repeat an earlier one, or a rare passage of it, and were kept on its side."""


def split_labelled(
    documents: Iterable[Document],
    validation_share: float,
    test_share: float,
    seed: int,
    reads_unlabelled: bool = False,
    version: SplitVersion = 3,
) -> Labelled:
    """Keep the source's own splits, and draw the missing ones from each class's training rows."""
    usable = _usable(list(documents), reads_unlabelled)
    classes = _classes(usable)
    given = {document.split for document in usable}
    shares: dict[Split, float] = {"test": test_share, "validation": validation_share}
    missing = {split: share for split, share in shares.items() if split not in given}
    texts, labels = [d.text for d in usable], [d.label for d in usable]
    groups = copies = copy_groups(texts, version)
    if version > 2:
        templates = in_template(copies, labels, _FEWEST_TO_GROUP)
        groups = parted(with_shared_passages(copies, texts), texts, templates)
    units = (_exact_copies if version == 1 else _near_copies)(usable, groups.tolist(), len(missing))
    free = {label: _not_huge(units[label]) for label in units} if version > 2 else units
    drawn = _draw(free, missing, np.random.default_rng(seed))
    sides = [drawn.get(index, document.split) for index, document in enumerate(usable)]

    ids = {name: index for index, name in enumerate(classes)}
    parts = []
    for split in ("train", "validation", "test"):
        rows = [d for d, side in zip(usable, sides, strict=True) if side == split]
        if not rows:
            raise InputError(
                f"{len(usable)} labelled rows are too few to leave any for {split}. Give each class"
                " at least three examples; a useful model needs dozens."
            )
        parts.append(Examples([d.text for d in rows], np.array([ids[d.label] for d in rows])))
    train, validation, test = parts
    warn_of_overlap(copies.tolist(), sides)
    together = sum(len(unit) - 1 for of_class in units.values() for unit in of_class)
    if together := together if missing else 0:
        what = "are copies or near copies" + " or share a rare passage" * (version > 2)
        log.info("%d text(s) %s, and stay on one side of the split.", together, what)
    return Labelled(classes, train, validation, test, fingerprint(usable), together)


def warn_of_overlap(keys: Sequence[Hashable], sides: Sequence[Split], rows: str = "texts") -> None:
    """Count the held-out rows that share their key with a training row."""
    seen = {key for key, side in zip(keys, sides, strict=True) if side == "train"}
    for split in ("test", "validation"):
        held = [key in seen for key, side in zip(keys, sides, strict=True) if side == split]
        if any(held):
            message = "%d of %d %s %s are also training %s, or nearly so, which raises the figure."
            log.warning(message, sum(held), len(held), split, rows, rows)


def training_texts(
    documents: Iterable[Document], held_out: Iterable[str], version: SplitVersion = 3
) -> list[str]:
    """What may be learned from without labels: no test text, no held-out one, and no copy."""
    documents = [document for document in documents if document.text.strip()]
    groups = copy_groups([*(d.text for d in documents), *held_out], version).tolist()
    keyed = list(zip(documents, groups, strict=False))
    held = {*groups[len(documents) :], *(key for d, key in keyed if d.split == "test")}
    return [document.text for document, key in keyed if key not in held]


def with_few_labels(
    data: Labelled, labels: int, share: float, rng: np.random.Generator, version: SplitVersion = 3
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
    checked = np.arange(labels) >= labels - held
    if version > 1:  # a copy of a training text is trained on too, unless nothing else is left
        groups = copy_groups(few := [texts[row] for row in kept], version)
        groups = with_shared_passages(groups, few) if version > 2 else groups
        unseen = ~np.isin(groups, groups[: labels - held])
        checked = unseen if unseen.any() else checked
    train, validation = (
        Examples([texts[row] for row in rows], truth[rows])
        for rows in (kept[~checked], kept[checked] if held else kept)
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


def _exact_copies(documents: Sequence[Document], keys: Sequence[Hashable], draws: int) -> _Units:
    """Version 1: equal texts of one class go together, if the class has many different ones."""
    copies: defaultdict[str, defaultdict[Hashable, list[int]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for index, document in enumerate(documents):
        if document.split == "train":
            copies[document.label][keys[index]].append(index)
    return {
        label: [*units.values()] if len(units) >= _FEWEST_TO_GROUP else _apart(units.values())
        for label, units in copies.items()
    }


def _near_copies(documents: Sequence[Document], keys: Sequence[Hashable], draws: int) -> _Units:
    """Near copies go together. If their labels differ, they are drawn with their rarest class.

    A class of a few stock phrases has nothing to hold out, so its rows are drawn one by one.
    """
    groups: defaultdict[Hashable, list[int]] = defaultdict(list)
    for index, document in enumerate(documents):
        if document.split == "train":
            groups[keys[index]].append(index)
    sizes = Counter(documents[index].label for rows in groups.values() for index in rows)
    units: _Units = {label: [] for label in sizes}
    for rows in groups.values():
        units[min((documents[index].label for index in rows), key=sizes.__getitem__)].append(rows)
    few = {
        label
        for label, count in zip(units, map(len, units.values()), strict=True)
        if count <= draws or (count < _FEWEST_TO_GROUP and sizes[label] >= _STOCK_COPIES * count)
    }
    grouped: _Units = {label: [] for label in sizes}
    for label, of_class in units.items():
        for rows in of_class:
            if kept := [index for index in rows if documents[index].label not in few]:
                grouped[documents[kept[0]].label if label in few else label].append(kept)
            for index in rows:
                if documents[index].label in few:
                    grouped[documents[index].label].append([index])
    return grouped


def _not_huge(units: list[list[int]]) -> list[list[int]]:
    """Without a group that holds a quarter of its class: it would swamp a held-out split."""
    most = max(LARGE_GROUP, sum(map(len, units)) // 4)
    return [unit for unit in units if len(unit) <= most] if len(units) > 4 else units


def _apart(units: Iterable[list[int]]) -> list[list[int]]:
    return [[index] for unit in units for index in unit]


def _draw(units: _Units, shares: dict[Split, float], rng: np.random.Generator) -> dict[int, Split]:
    """The rows that leave the training set: a share of each class's units, and never its last."""
    drawn: dict[int, Split] = {}
    for _, of_class in sorted(units.items()):
        left = [of_class[position] for position in rng.permutation(len(of_class))]
        for split, share in shares.items():
            for _ in range(min(max(1, round(share * len(of_class))), len(left) - 1)):
                drawn.update(dict.fromkeys(left.pop(), split))
    return drawn
