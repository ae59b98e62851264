"""A random sample for a person to label, and what its labels say about accuracy."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from wordlab.research.data.datasets.labels import label_key
from wordlab.research.data.io.tables import Table
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.inputs.review_files import read_reviewed
from wordlab.research.tasks.labelling.learning.estimates import AccuracyEstimate, sample_estimate

log = logging.getLogger(__name__)


class Review(NamedTuple):
    """For each labelled row: which of the distinct texts it holds, and the class it was given."""

    texts: Int[np.ndarray, "reviewed"]
    labels: Int[np.ndarray, "reviewed"]

    def estimate(self, predicted: Int[np.ndarray, "texts"]) -> AccuracyEstimate:
        return sample_estimate(predicted[self.texts] == self.labels)

    def known(self, texts: int) -> Int[np.ndarray, "texts"]:
        """Each text's given class; -1 where it has none, or two."""
        known = np.full(texts, -1)
        known[self.texts] = self.labels
        known[self.texts[known[self.texts] != self.labels]] = -1
        return known


def _shuffled_rows(bags: BagOfWords, seed: int) -> Int[np.ndarray, "rows"]:
    return np.random.default_rng(seed).permutation(np.flatnonzero(bags.text_of_row >= 0))


def review_table(
    texts: Sequence[str], bags: BagOfWords, done: Review | None, size: int, seed: int
) -> Table:
    """Rows not yet reviewed, in random order. It shows no prediction, which would sway a reader."""
    rows = _shuffled_rows(bags, seed)
    if done:
        rows = rows[~np.isin(bags.text_of_row[rows], done.texts)]
    return Table("", ["row", "text", "label"], [[r + 1, texts[r], ""] for r in rows[:size]])


def read_review(
    path: Path, texts: Sequence[str], bags: BagOfWords, classes: Sequence[str], text_column: str
) -> Review:
    """Every labelled row must hold one of the data's `texts`, and name one of the classes."""
    rows = read_reviewed(path, texts, text_column)
    ids = {label_key(name): index for index, name in enumerate(classes)}
    given: defaultdict[int, list[int]] = defaultdict(list)
    for row in rows:
        if not row.label:
            continue
        if label_key(row.label) not in ids:
            raise InputError(
                f"{row.place}: {row.label!r} is not a class. Use one of {', '.join(classes)}, or"
                " add it to the keyword file."
            )
        if row.position < 0:
            raise InputError(
                f"{row.place}: {row.text[:60]!r} is not in --data. Give the data that this sample"
                " was drawn from, or remove the row."
            )
        given[int(bags.text_of_row[row.position])].append(ids[label_key(row.label)])
    if blank := sum(not row.label for row in rows):
        message = "%d row(s) of %s have no label. If they are the hard ones, the estimate is high."
        log.warning(message, blank, path.name)
    if conflicting := sum(len(set(labels)) > 1 for labels in given.values()):
        log.warning(
            "%d text(s) have two labels in %s, so neither overrules.", conflicting, path.name
        )
    pairs = [  # a row that stands twice is no second observation
        (text, label)
        for text, labels in sorted(given.items())
        for label in sorted(labels)[: max(bags.copies[text], len(set(labels)) > 1 and len(labels))]
    ]
    return Review(*np.array(pairs).T)


def warn_if_chosen(review: Review, bags: BagOfWords, size: int, seed: int) -> None:
    """Successive samples are successive stretches of one random order."""
    drawn = bags.text_of_row[_shuffled_rows(bags, seed)[: 2 * (len(review.texts) + size)]]
    if others := int(np.sum(~np.isin(review.texts, drawn))):
        log.warning(
            "%d reviewed row(s) are not from review.csv. The estimate holds only if they were"
            " picked at random.",
            others,
        )
