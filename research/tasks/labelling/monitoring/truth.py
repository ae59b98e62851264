"""New rows' predictions, scored against a column of true labels."""

import logging
from collections import Counter

import numpy as np

from wordlab.research.reporting.intervals import INTERVAL, binomial
from wordlab.research.reporting.page import Grid, Section
from wordlab.research.tasks.labelling.monitoring.tally import Tally
from wordlab.research.tasks.labelling.reports.scoring import true_classes

log = logging.getLogger(__name__)


def truth_section(tally: Tally) -> Section:
    """The scores, which are also logged."""
    kinds, classifier = tally.kinds, tally.classifier
    scored = Counter({kind: rows for kind, rows in kinds.items() if kind.truth is not None})
    names = Counter[str]()
    for kind, rows in scored.items():
        names.update(dict.fromkeys(kind.truth or (), rows))
    classes, keywords = classifier.classes, classifier.featurizer.keywords
    if not (found := true_classes(names, classes, keywords.keywords if keywords else None)):
        if not names:
            log.warning("No row with a text has a class in --truth-column, so nothing is scored.")
        return Section("Against the true labels", ["No true label names a class."])

    # The true labels that name no class count as one more class.
    ids = {name: len(classes) if label is None else label for name, label in found.items()}
    places = {name: label for label, name in enumerate(classes)}
    totals, by_class = np.zeros((2, 3), int), np.zeros((2, 3, len(classes) + 1), int)
    for (labels, truth, taught), rows in scored.items():
        true, guessed = {ids[x] for x in truth or ()}, {places[x] for x in labels or ()}
        totals[int(taught)] += (
            rows,
            rows * (labels is None),
            rows * (labels is not None and true == guessed),
        )
        for counts, some in zip(
            by_class[int(taught)], (true & guessed, true, guessed), strict=True
        ):
            counts[list(some)] += rows

    parts = {"All rows": totals.sum(axis=0)}
    if totals[1, 0]:
        parts |= {
            "Rows not labelled in training": totals[0],
            "Rows labelled in training": totals[1],
        }
    table = []
    for part, (rows, held, right) in ((x, y.tolist()) for x, y in parts.items() if y[0]):
        accuracy = binomial(right / rows, rows)
        precision = right / (rows - held) if rows > held else None
        table.append((part, rows, *accuracy.cells(), held, precision))
        said = f"{part}: accuracy {accuracy.value:.3f} ({accuracy.interval()}) on {rows:,} rows."
        said += f" That counts {held:,} held-back rows as wrong." * bool(held)
        log.info(said + (f" The others' precision is {precision:.3f}." if 0 < held < rows else ""))

    hits, true_rows, guesses = by_class[0 if totals[0, 0] else 1]
    with np.errstate(invalid="ignore"):
        scores = np.array([hits / guesses, hits / true_rows, 2 * hits / (true_rows + guesses)]).T
    micro = 2 * hits.sum() / max(true_rows.sum() + guesses.sum(), 1)
    summary = f"Macro-F1 {np.nanmean(scores[:, 2]) if hits.any() else 0:.3f}"
    summary += f", micro-F1 {micro:.3f}" * classifier.featurizer.multi_label
    summary += ", without the rows labelled in training" * bool(totals[:, 0].all()) + "."
    if blank := kinds.total() - scored.total():
        summary += f" {blank:,} row(s) have no true label, and are not scored."
    log.info(summary)
    cells = zip(
        [*classes, "(not a class)"],
        np.where(np.isnan(scores), np.array(None), scores),
        true_rows,
        strict=True,
    )
    caption = (
        "The accuracy counts a held-back row as wrong, and the precision leaves it out. The"
        " interval takes the rows as independent."
    )
    blocks: list[Grid | str] = [
        Grid(["", "Rows", "Accuracy", INTERVAL, "Held back", "Precision"], table, caption),
        summary,
        Grid(
            ["Class", "Precision", "Recall", "F1", "Rows"],
            [(name, *values, rows) for name, values, rows in cells if values[2] is not None],
        ),
    ]
    return Section("Against the true labels", blocks)
