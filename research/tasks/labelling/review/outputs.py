"""What a `classifier` run leaves for its reviewer: the rows to label, and the page's data."""

from pathlib import Path
from typing import Any

import numpy as np

from wordlab.research.tasks.labelling.inputs.dataset import Dataset
from wordlab.research.tasks.labelling.inputs.review_files import write_review
from wordlab.research.tasks.labelling.learning.methods import Targets
from wordlab.research.tasks.labelling.model.classifier import Classifier, Predictions
from wordlab.research.tasks.labelling.model.featurizer import FeaturizedTexts
from wordlab.research.tasks.labelling.review.selection import ReviewBatch
from wordlab.research.tasks.labelling.review.worklist import write_worklist

_SUGGESTED = 5
_UNLIKELY = 0.02
"""Below this, only the likeliest class is suggested; or, of many classes, the likeliest three."""
_BLOCK = 10_000


def _lists(owners: np.ndarray, values: np.ndarray, size: int) -> list[list[Any]]:
    """For each number below `size`, the values that it owns, in their order."""
    lists: list[list[Any]] = [[] for _ in range(size)]
    for owner, value in zip(owners.tolist(), values.tolist(), strict=True):
        lists[owner].append(value)
    return lists


def _names(classes: list[str], chosen: Targets) -> list[list[str]]:
    texts, labels = np.nonzero(chosen)
    return _lists(texts, np.array(classes, object)[labels], len(chosen))


def _reasons(
    classifier: Classifier, featurized: FeaturizedTexts, texts: np.ndarray, suggested: np.ndarray
) -> list[list[str]]:
    """A reason for each of some texts' suggestions, which are -1 past the last."""
    asked = np.full((suggested.shape[1], len(featurized.vectors)), -1)
    asked[:, texts] = suggested.T
    columns = [classifier.explain(featurized, labels) for labels in asked] if len(texts) else []
    return [[column[text] for column in columns] for text in texts]


def write_review_files(
    folder: Path,
    dataset: Dataset,
    classifier: Classifier,
    featurized: FeaturizedTexts,
    predictions: Predictions,
    batch: ReviewBatch,
) -> None:
    """review.csv, review.xlsx and texts.parquet."""
    labels, classes, size = dataset.labels, predictions.classes, len(dataset.texts)
    write_review(folder / "review.csv", batch.table(dataset), labels.classes)

    blocks = np.array_split(predictions.probabilities, 1 + size // _BLOCK)
    top = np.concatenate([np.argsort(-b, kind="stable")[:, :_SUGGESTED].copy() for b in blocks])
    probs = np.take_along_axis(predictions.probabilities, top, axis=1)
    shown = (probs >= _UNLIKELY) | (np.arange(top.shape[1]) < (3 if len(classes) > 9 else 1))
    owners = np.nonzero(shown)[0]
    single = ~labels.known & (not labels.multi_label)
    reasons = [
        [reason] if fits else [] for reason, fits in zip(predictions.reasons, single, strict=True)
    ]
    asked = batch.texts[~batch.random]
    suggested = np.where(shown, top, -1)[asked]
    for text, explained in zip(
        asked, _reasons(classifier, featurized, asked, suggested), strict=True
    ):
        reasons[text] = explained

    turn, random = np.full(size, -1), labels.random.copy()
    turn[batch.texts], random[batch.texts] = np.arange(len(batch.texts)), batch.random
    rows = np.flatnonzero(dataset.text_of_row >= 0)
    given = zip(_names(labels.classes, labels.targets), labels.known, strict=True)
    columns: dict[str, Any] = {
        "text": dataset.texts,
        "rows": _lists(dataset.text_of_row[rows], rows + 1, size),
        "given": [names if known else None for names, known in given],
        "predicted": _names(classes, predictions.chosen & ~predictions.held_back[:, None]),
        "confidence": predictions.confidence.tolist(),
        "suggested": _lists(owners, np.array(classes, object)[top[shown]], size),
        "probabilities": _lists(owners, probs[shown], size),
        "reasons": reasons,
        "turn": turn.tolist(),
        "random": random.tolist(),
    }
    order = np.argsort(dataset.bags.first_row).tolist()
    write_worklist(folder, {name: [cells[i] for i in order] for name, cells in columns.items()})
