"""A random sample for a person to label, and what its labels say about accuracy."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from scipy.stats import binomtest

from wordlab.research.data.datasets.labels import label_key
from wordlab.research.data.io.tables import Table, read_table
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.bags import Bags, plain

log = logging.getLogger(__name__)

_OPENING = 200
"""A spreadsheet may cut a long text short. With its row number, this much identifies it."""


class Estimate(NamedTuple):
    accuracy: float
    low: float
    high: float
    """Wilson's 95% interval."""
    rows: int


class Review(NamedTuple):
    """For each labelled row: which of the distinct texts it holds, and the class it was given."""

    texts: Int[np.ndarray, "reviewed"]
    labels: Int[np.ndarray, "reviewed"]

    def estimate(self, guess: Int[np.ndarray, "texts"]) -> Estimate:
        test = binomtest(int(np.sum(guess[self.texts] == self.labels)), len(self.labels))
        low, high = test.proportion_ci(method="wilson")
        return Estimate(test.statistic, low, high, len(self.labels))

    def known(self, texts: int) -> Int[np.ndarray, "texts"]:
        """Each text's given class; -1 where it has none, or two."""
        known = np.full(texts, -1)
        known[self.texts] = self.labels
        known[self.texts[known[self.texts] != self.labels]] = -1
        return known


def _shuffled_rows(bags: Bags, seed: int) -> Int[np.ndarray, "rows"]:
    return np.random.default_rng(seed).permutation(np.flatnonzero(bags.of_row >= 0))


def review_table(
    texts: Sequence[str], bags: Bags, done: Review | None, size: int, seed: int
) -> Table:
    """Rows not yet reviewed, in random order. It shows no prediction, which would sway a reader."""
    rows = _shuffled_rows(bags, seed)
    if done:
        rows = rows[~np.isin(bags.of_row[rows], done.texts)]
    return Table("", ["row", "text", "label"], [[r + 1, texts[r], ""] for r in rows[:size]])


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def read_review(path: Path, bags: Bags, classes: Sequence[str], text_column: str) -> Review:
    """Rows are found by their text, so the file may be sorted, cut down or joined with another."""
    table = read_table(path, ("row", "text", text_column, "label"))
    column = text_column if table.has(text_column) else "text"
    if not (table.has(column) and table.has("label")):
        raise InputError(
            f"{path} needs the columns `text` and `label`, as a run's review.csv has them; its own"
            f" are {', '.join(map(repr, table.columns[:12]))}."
        )
    texts, labels = table.texts(column, ""), table.texts("label", "")
    numbers = table.texts("row", "") if table.has("row") else [""] * len(texts)
    places = {text: index for index, text in enumerate(bags.texts)}
    ids = {label_key(name): index for index, name in enumerate(classes)}

    def find(text: str, number: str) -> int:
        found = places.get(plain(text), places.get(opening := plain(_unguarded(text)), -1))
        if found < 0 and number.isdecimal() and 0 < int(number) <= len(bags.of_row):
            own = bags.of_row[int(number) - 1]
            return own if own >= 0 and bags.texts[own][:_OPENING] == opening[:_OPENING] else -1
        return found

    given: defaultdict[int, list[int]] = defaultdict(list)
    for line, (text, label, number) in enumerate(zip(texts, labels, numbers, strict=True), 1):
        place, key = f"{path}, row {line} below the header", label_key(_unguarded(label))
        if not key or (plain(text), key) == (plain(column), "label"):  # a joined file's header
            continue
        if key not in ids:
            raise InputError(
                f"{place}: {label!r} is not a class. Use one of {', '.join(classes)}, or add it to"
                " the keyword file."
            )
        if (found := find(text, number.strip())) < 0:
            raise InputError(
                f"{place}: {text[:60]!r} is not in --data. Give the data that this sample was drawn"
                " from, or remove the row."
            )
        given[found].append(ids[key])
    if not given:
        raise InputError(f"{path} has no label yet. Write each row's class in its `label` column.")
    if blank := sum(not label.strip() for label in labels):
        message = "%d row(s) of %s have no label. If they are the hard ones, the estimate is high."
        log.warning(message, blank, path.name)
    if torn := sum(len(set(own)) > 1 for own in given.values()):
        log.warning("%d text(s) have two labels in %s, so neither overrules.", torn, path.name)
    pairs = [  # a row that stands twice is no second observation
        (text, label)
        for text, own in sorted(given.items())
        for label in sorted(own)[: max(bags.copies[text], len(set(own)) > 1 and len(own))]
    ]
    return Review(*np.array(pairs).T)


def warn_if_chosen(review: Review, bags: Bags, size: int, seed: int) -> None:
    """Successive samples are successive stretches of one random order."""
    drawn = bags.of_row[_shuffled_rows(bags, seed)[: 2 * (len(review.texts) + size)]]
    if others := int(np.sum(~np.isin(review.texts, drawn))):
        log.warning(
            "%d reviewed row(s) are not from review.csv. The estimate holds only if they were"
            " picked at random.",
            others,
        )
