"""Predictions beside true labels: held-out ones, or those of a column that serves for scoring."""

import logging
from collections import Counter
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse
from sklearn.metrics import f1_score

from wordlab.research.data.datasets.labels import label_key
from wordlab.research.reporting.classification import class_scores
from wordlab.research.reporting.intervals import Proportion, proportion
from wordlab.research.tasks.labelling.inputs.dataset import Dataset
from wordlab.research.tasks.labelling.keywords.matching import Keywords
from wordlab.research.tasks.labelling.learning.calibration import calibration_error
from wordlab.research.tasks.labelling.learning.methods import GivenLabels, Targets
from wordlab.research.tasks.labelling.learning.validation import Validation
from wordlab.research.tasks.labelling.model.classifier import Predictions

log = logging.getLogger(__name__)

_FEWEST_OF_A_CLASS, _MOST_THIN_CLASSES = 5, 0.1
"""A mean over classes is measured only if at most this share of them have fewer rows than that."""


class ScoredRows(NamedTuple):
    """The true and the predicted labels of some rows."""

    texts: Int[np.ndarray, "rows"]
    truth: Targets
    unnamed: Int[np.ndarray, "rows"]
    """How many of a row's true labels name no class."""
    predicted: Targets
    confidence: Float[np.ndarray, "rows"]

    @property
    def correct(self) -> Bool[np.ndarray, "rows"]:
        return (self.truth == self.predicted).all(axis=1) & (self.unnamed == 0)

    def part(self, rows: Bool[np.ndarray, "rows"] | Int[np.ndarray, "some"]) -> "ScoredRows":
        return ScoredRows(*(column[rows] for column in self))

    def f1_scores(self) -> dict[str, float]:
        """The true labels that name no class count as one more class.

        The mean over classes leaves out those that are neither true nor predicted anywhere.
        """
        truth = np.c_[self.truth, self.unnamed > 0]
        predicted = np.pad(self.predicted, ((0, 0), (0, 1)))
        if not len(present := np.flatnonzero(truth.any(axis=0) | predicted.any(axis=0))):
            return {"micro_f1": 1.0, "macro_f1": 1.0}
        both = sparse.csr_array(truth, dtype=np.int8), sparse.csr_array(predicted, dtype=np.int8)
        return {
            f"{mean}_f1": float(f1_score(*both, labels=present, average=mean))
            for mean in ("micro", "macro")
        }

    def by_class(
        self, groups: Int[np.ndarray, "rows"] | None = None
    ) -> list[tuple[Proportion, Proportion, Proportion]]:
        """Each class's precision, recall and F1. `groups` joins a text's copies."""
        columns = zip(self.truth.T, self.predicted.T, strict=True)
        return [class_scores(true, guessed, groups) for true, guessed in columns]

    def f1_intervals(self, groups: Int[np.ndarray, "rows"] | None = None) -> dict[str, Proportion]:
        """Those of `f1_scores` that the rows are enough to measure."""
        hits = 2 * (self.truth & self.predicted).sum(axis=1)
        totals = self.truth.sum(axis=1) + self.predicted.sum(axis=1) + (self.unnamed > 0)
        if not totals.any():
            return {}
        found = {"micro_f1": proportion(hits, totals, groups)}
        if np.mean(self.truth.sum(axis=0) < _FEWEST_OF_A_CLASS) <= _MOST_THIN_CLASSES:
            value, f1 = self.f1_scores()["macro_f1"], np.array(self.by_class(groups))[:, 2]
            # The classes' margins add in squares, but one mistake counts against two classes.
            margins = np.nan_to_num(f1[:, 1:] - f1[:, :1], nan=1)
            below, above = np.sqrt(2 * np.sum(margins**2, axis=0)) / len(f1)
            found["macro_f1"] = Proportion(value, max(value - below, 0), min(value + above, 1))
        return found


def held_out(validation: Validation, labels: GivenLabels) -> ScoredRows:
    rows = validation.rows
    return ScoredRows(
        rows, labels.targets[rows], 0 * rows, validation.predicted, validation.confidence
    )


def true_classes(
    counts: Counter[str], classes: list[str], keywords: Keywords | None
) -> dict[str, int | None] | None:
    """The class that each true label is scored as, if any. It is None if no label names one."""
    ids = {label_key(name): index for index, name in enumerate(classes)}
    other = None
    if keywords and keywords.other is not None:
        other = classes.index(keywords.classes[keywords.other])
    found = {name: ids.get(label_key(name)) for name in counts}
    unknown = Counter({name: counts[name] for name in counts if found[name] is None})
    named = ", ".join(repr(name[:40]) for name, _ in unknown.most_common(5))
    if len(unknown) == len(counts):
        if unknown:
            log.warning("No true label (%s) names a class, so nothing is scored.", named)
        return None
    if unknown:
        fate = "wrong" if other is None else repr(classes[other])
        message = "%d true label(s) name no class (%s). They are scored as %s."
        log.warning(message, unknown.total(), named, fate)
    return found | dict.fromkeys(unknown, other)


def against_truth(
    dataset: Dataset, predictions: Predictions
) -> tuple[Int[np.ndarray, "scored"], ScoredRows] | None:
    """The rows that have a text and a true label, and how they were labelled."""
    rows = np.flatnonzero([cell is not None for cell in dataset.truth] & (dataset.text_of_row >= 0))
    counts = Counter(name for row in rows for name in dataset.truth[row] or ())
    classes, keywords = predictions.classes, dataset.matches.keywords if dataset.matches else None
    if not (found := true_classes(counts, classes, keywords)):
        return None
    truth, unnamed = np.zeros((len(rows), len(classes)), bool), np.zeros(len(rows), int)
    for place, row in enumerate(rows):
        for name in dataset.truth[row] or ():
            if (label := found[name]) is None:
                unnamed[place] += 1
            else:
                truth[place, label] = True
    texts = dataset.text_of_row[rows]
    return rows, ScoredRows(
        texts, truth, unnamed, predictions.chosen[texts], predictions.confidence[texts]
    )


def truth_metrics(
    dataset: Dataset, predictions: Predictions, rows: Int[np.ndarray, "scored"], scored: ScoredRows
) -> dict[str, float]:
    """`accuracy` is that of the whole output. The others leave out the rows with a given label."""
    metrics = {"accuracy": float(scored.correct.mean())}
    if (in_test_split := dataset.in_test_split[rows]).any():
        metrics["test_accuracy"] = float(scored.correct[in_test_split].mean())
    if not len((new := scored.part(~dataset.labels.known[scored.texts])).texts):
        return metrics
    if len(new.texts) < len(rows):
        metrics["unlabelled_accuracy"] = float(new.correct.mean())
    f1 = new.f1_scores()
    metrics |= f1 if dataset.labels.multi_label else {"macro_f1": f1["macro_f1"]}
    metrics["calibration_error"] = calibration_error(new.confidence, new.correct).value
    if (kept := ~predictions.held_back[new.texts]).any() and not kept.all():
        metrics["precision"] = float(new.correct[kept].mean())
    return metrics
