"""Which rows an estimate is of: what the random labels assume, and the rows that they miss."""

import numpy as np
from scipy import special

from wordlab.research.tasks.labelling.inputs.dataset import Dataset
from wordlab.research.tasks.labelling.learning.validation import equal_class_size

ASSUMED = "This assumes that the labelled rows were picked at random."

_SURPRISE = np.log(1000)
"""Minus the log of the chance, below which a stretch of rows lacks random labels for a reason."""
_FROM_ELSEWHERE = 0.1
"""The share of the random labels that may be of other texts than the table's, without a remark."""


def unsampled_rows(dataset: Dataset) -> tuple[int, int] | None:
    """The first and the last row, from 1, of a stretch that a random draw would not neglect so."""
    labels, rows = dataset.labels, np.flatnonzero(dataset.text_of_row >= 0)
    rows = np.random.default_rng(0).permutation(rows[~dataset.in_test_split[rows]])
    # Any one row stands for a text: the first ones of frequent texts would crowd at the top.
    texts, some = np.unique(dataset.text_of_row[rows], return_index=True)
    rows = np.sort(rows[some][(labels.random | ~labels.known)[texts]])
    if not (count := len(drawn := np.flatnonzero(labels.random[dataset.text_of_row[rows]]))):
        return None
    # The stretches that end before a random label, begin after one, or lie between two.
    after, before, passed = np.r_[0, drawn + 1], np.r_[drawn, len(rows)], np.arange(count + 1)
    starts, ends = np.r_[0 * after, after, after], np.r_[before, 0 * before + len(rows), before]
    found, due = np.r_[passed, count - passed, 0 * passed] / count, (ends - starts) / len(rows)
    surprise = count * (special.rel_entr(found, due) + special.rel_entr(1 - found, 1 - due))
    surprise[-len(passed) :] -= np.log(len(passed))  # of so many gaps, one is bound to be long
    if (surprise := np.where(found < due, surprise, 0)).max() < _SURPRISE:
        return None
    worst = surprise.argmax()
    return int(rows[starts[worst]]) + 1, int(rows[ends[worst] - 1]) + 1


def blanks_may_mean_none(dataset: Dataset) -> bool:
    """Whether rows without any class may have been left blank, and so count as not labelled."""
    labels = dataset.labels
    unsure = labels.multi_label and dataset.assumed_random and not dataset.fully_labelled
    return unsure and bool(labels.targets[labels.random].any(axis=1).all())


def caveats(dataset: Dataset) -> list[str]:
    """Sentences that say why the random labels may not speak for all rows."""
    labels, said = dataset.labels, []
    if dataset.assumed_random:
        said.append(ASSUMED)
        if size := equal_class_size(labels):
            said.append(f"With {size} for each class, it holds for classes of equal size.")
    if blanks_may_mean_none(dataset):
        said.append("Every one of them has a class, so it says nothing of rows that have none.")
    if stretch := unsampled_rows(dataset):
        said.append(
            f"Rows {stretch[0]:,} to {stretch[1]:,} have few of the random labels or none, as when"
            " rows are added later. It is of the other rows, and holds for these only if they are"
            " alike."
        )
    outside = np.sum(dataset.copies[labels.random] == 0)
    if outside > _FROM_ELSEWHERE * labels.random.sum():
        said.append(
            f"{outside:,} of the random labels are of texts that the table does not have. It is of"
            " texts like those, and holds for the table's rows only if they are alike."
        )
    return said
