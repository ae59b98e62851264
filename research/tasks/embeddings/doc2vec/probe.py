"""How much of the labels a linear model can read from vectors."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import GroupShuffleSplit
from sklearn.preprocessing import normalize

from wordlab.research.data.datasets.documents import Split
from wordlab.research.data.datasets.splits import warn_of_overlap

log = logging.getLogger(__name__)

MOST_CLASSES = 200
_FOLDS = 5


@dataclass(frozen=True)
class Probe:
    """Ridge regression on unit vectors, its penalty chosen by leaving out one training row."""

    labels: np.ndarray
    train: Int[np.ndarray, "train"]
    test: Int[np.ndarray, "test"]
    groups: Int[np.ndarray, "documents"]
    """Equal for copies of a text."""

    def accuracy(self, vectors: Float[np.ndarray, "documents size"]) -> float:
        model = RidgeClassifierCV(alphas=np.logspace(-3, 2, 11))
        model.fit(normalize(vectors[self.train].astype(float)), self.labels[self.train])
        return float(model.score(normalize(vectors[self.test]), self.labels[self.test]))

    def validation_accuracy(self, vectors: Float[np.ndarray, "documents size"]) -> float:
        """By cross-validation within the training rows."""
        groups = self.groups[self.train]
        distinct = groups[np.sort(np.unique(groups, return_index=True)[1])]
        parts = np.array_split(np.random.default_rng(0).permutation(distinct), _FOLDS)
        folds = [np.isin(groups, part) for part in parts if len(part)]
        probes = [replace(self, train=self.train[~f], test=self.train[f]) for f in folds]
        return float(np.mean([probe.accuracy(vectors) for probe in probes]))

    def repeated_rows(self) -> int:
        groups = self.groups[np.concatenate([self.train, self.test])]
        return len(groups) - len(np.unique(groups))

    def majority_accuracy(self) -> float:
        return float(
            np.mean(self.labels[self.test] == np.bincount(self.labels[self.train]).argmax())
        )


def plan_probe(
    labels: Sequence[str], splits: Sequence[Split], copies: Sequence[int], share: float, seed: int
) -> Probe | None:
    """Test on the source's labelled test rows, or else on a `share` of its training rows.

    Rows with the same number in `copies` stay together. Labels that allow no probe give None.
    """
    if not any(labels):
        return None
    ids = {label: index for index, label in enumerate(sorted(set(labels) - {""}))}
    numbers = np.array([ids.get(label, -1) for label in labels])
    train, test = (
        np.flatnonzero((numbers >= 0) & [split == part for split in splits])
        for part in ("train", "test")
    )
    groups = np.asarray(copies)[train]
    if not len(test) and len(set(groups)) > 2:
        drawn = GroupShuffleSplit(1, test_size=share, random_state=seed).split(train, groups=groups)
        train, test = (train[part] for part in next(drawn))
    classes = len(set(numbers[train]))
    if len(test) and 2 <= classes <= min(MOST_CLASSES, len(train) / 2):
        sides: list[Split] = ["train"] * len(train)
        sides += ["test"] * len(test)
        warn_of_overlap([copies[row] for row in (*train, *test)], sides)
        return Probe(numbers, train, test, np.asarray(copies))
    log.warning(
        "No probe is scored: %d labelled documents have %d distinct label(s). It takes 2 to %d"
        " classes, with a few documents each.",
        np.count_nonzero(numbers >= 0),
        len(ids),
        MOST_CLASSES,
    )
    return None
