"""Report sections for any classifier whose truth is known."""

import logging
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from sklearn.metrics import confusion_matrix

from wordlab.research.reporting.intervals import INTERVAL, Proportion, proportion
from wordlab.research.reporting.page import Grid, Section, excerpt

log = logging.getLogger(__name__)

_MOST_NAMED = 10
_MOST_IN_MATRIX = 30
_MISTAKES = 15


def warn_of_unpredicted(
    classes: Sequence[str],
    guess: Int[np.ndarray, "rows"],
    remedy: str = "Label more examples of it, or merge it with another class.",
    rows: str = "texts",
    expected: Int[np.ndarray, "_"] | None = None,
) -> None:
    """Name the classes that no row is given, which accuracy hides if they are rare.

    Only the classes in `expected` count, if it is given.
    """
    wanted = np.arange(len(classes)) if expected is None else expected
    if len(guess) and len(missing := np.setdiff1d(wanted, guess)):
        named = ", ".join(repr(excerpt(classes[index], 40)) for index in missing[:_MOST_NAMED])
        named += f" and {len(missing) - _MOST_NAMED} more" * (len(missing) > _MOST_NAMED)
        log.warning("Class %s: never predicted for any of the %s. %s", named, rows, remedy)


def class_scores(
    true: Bool[np.ndarray, "rows"],
    guessed: Bool[np.ndarray, "rows"],
    groups: Int[np.ndarray, "rows"] | None = None,
) -> tuple[Proportion, Proportion, Proportion]:
    """One class's precision, recall and F1."""
    hits = true & guessed
    f1 = proportion(2 * hits, true.astype(int) + guessed, groups)
    return proportion(hits, guessed, groups), proportion(hits, true, groups), f1


def class_sections(
    classes: Sequence[str],
    truth: Int[np.ndarray, "rows"],
    guess: Int[np.ndarray, "rows"],
    groups: Int[np.ndarray, "rows"] | None = None,
) -> list[Section]:
    """Precision and recall by class, and the confusion matrix. `groups` joins a text's copies."""
    by_class, intervals, sizes = [], [], np.zeros(len(classes), int)
    for label, name in enumerate(classes):
        true, guessed = truth == label, guess == label
        sizes[label] = true.sum()
        values, ranges = zip(*(s.cells() for s in class_scores(true, guessed, groups)), strict=True)
        by_class.append((name, *values, sizes[label]))
        intervals.append((name, *ranges))
    columns = ["Class", "Precision", "Recall", "F1"]
    scores = [
        Grid([*columns, "Rows"], by_class),
        Grid(columns, intervals, f"The {INTERVAL} of each figure above."),
    ]

    largest = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_IN_MATRIX])
    counts = confusion_matrix(truth, guess, labels=largest)
    names = [excerpt(classes[index], 24) for index in largest]
    caption = "A row for each true class, a column for each predicted one."
    if len(largest) < len(classes):
        caption += f" Only the {len(largest)} largest of {len(classes)} classes are shown."
    matrix = Grid(
        ["", *names],
        [[name, *row] for name, row in zip(names, counts, strict=True)],
        caption,
        shades=[[0, *(row / max(row.sum(), 1))] for row in counts],
    )
    return [
        Section("By class", scores),
        Section("Confusion matrix", [matrix]),
    ]


def mistakes_section(
    classes: Sequence[str],
    texts: Sequence[str],
    truth: Int[np.ndarray, "rows"],
    probabilities: Float[np.ndarray, "rows classes"],
) -> Section:
    guess, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    wrong = [row for row in np.argsort(-confidence, kind="stable") if guess[row] != truth[row]]
    rows = [
        (excerpt(texts[row]), classes[truth[row]], classes[guess[row]], confidence[row])
        for row in wrong[:_MISTAKES]
    ]
    grid = Grid(
        ["Text", "Label", "Predicted", "Confidence"], rows, "Wrong labels show up here too."
    )
    return Section("Most confident mistakes", [grid if rows else "There are none."])
