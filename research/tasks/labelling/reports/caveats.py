"""Which rows an estimate is of: what the random labels assume, and the rows that they miss."""

import numpy as np

from wordlab.research.tasks.labelling.inputs.dataset import Dataset
from wordlab.research.tasks.labelling.inputs.sampling import is_sorted_block, unsampled_rows
from wordlab.research.tasks.labelling.learning.validation import equal_class_size

ASSUMED = "This assumes that the labelled rows were picked at random."

_FROM_ELSEWHERE = 0.1
"""The share of the random labels that may be of other texts than the table's, without a remark."""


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
    if is_sorted_block(dataset):
        said.append(
            "They are one block, sorted by class. If the whole table is sorted, classes may be"
            " missing, and it says nothing of the other rows."
        )
    elif stretch := unsampled_rows(dataset):
        said.append(
            f"Rows {stretch[0]:,} to {stretch[1]:,} have few of the random labels or none, as when"
            " only a part is labelled, or rows are added later. It is of the other rows, and holds"
            " for these only if they are alike."
        )
    outside = np.sum(dataset.copies[labels.random] == 0)
    if outside > _FROM_ELSEWHERE * labels.random.sum():
        said.append(
            f"{outside:,} of the random labels are of texts that the table does not have. It is of"
            " texts like those, and holds for the table's rows only if they are alike."
        )
    return said
