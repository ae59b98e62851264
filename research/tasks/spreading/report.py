"""Report sections for labels that were carried over a graph."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from wordlab.research.reporting.classification import class_sections
from wordlab.research.reporting.page import Grid, Section, excerpt
from wordlab.research.reporting.plots import curves, scatter_map, series
from wordlab.research.reporting.projection import project
from wordlab.research.tasks.spreading.disputes import Dispute
from wordlab.research.tasks.spreading.points import LabelledPoints
from wordlab.research.train.history import Record

_LISTED = 50
_ON_MAP = 1500


def _row_number(data: LabelledPoints, row: int) -> int:
    """A table's rows count from 1 below its header, and an array's from 0."""
    return row + (data.features is not None)


def dispute_grid(data: LabelledPoints, disputed: Sequence[Dispute]) -> Grid:
    rows = [
        (
            _row_number(data, row),
            data.classes[data.given[row]],
            data.classes[rival],
            round(share, 3),
        )
        for row, rival, share in disputed
    ]
    return Grid(["row", "given_label", "suggested_label", "share"], rows)


def _map(data: LabelledPoints, guess: Int[np.ndarray, "rows"]) -> Section:
    rows, places = project(data.x, _ON_MAP)
    groups = [data.classes[label] if label >= 0 else "" for label in guess[rows]]
    shown = f"{len(rows):,} of the {len(guess):,} rows" if len(rows) < len(guess) else "Every row"
    caption = f"{shown}, by predicted label; unassigned rows are grey."
    if data.x.shape[1] > 2:
        caption += " The map keeps neighbours together, but long distances on it mean little."
    return Section("Map", [scatter_map(places, groups, caption)])


def _disputed(data: LabelledPoints, grid: Grid) -> Section:
    if not grid.rows:
        return Section("Disputed labels", ["The graph disputes none of the given labels."])
    about = (
        f"The graph disputes {len(grid.rows):,} of the {np.sum(data.given >= 0):,} given labels:"
        " the result overrules them, or two thirds of the vote of the labels around them goes to"
        " another class. disputed.csv lists them all. Rows count from"
        f" {'0' if data.features is None else '1, below the header'}."
    )
    rows = [
        (str(row), excerpt(given), excerpt(rival), share)
        for row, given, rival, share in grid.rows[:_LISTED]
    ]
    columns = ["Row", "Given label", "The graph suggests", "Share of the vote"]
    return Section("Disputed labels", [about, Grid(columns, rows)])


def graph_sections(
    data: LabelledPoints, guess: Int[np.ndarray, "rows"], history: Sequence[Record], disputed: Grid
) -> list[Section]:
    """`guess` is -1 for an unassigned row."""
    residuals = {step: [max(r[0], 1e-16)] for step, r in series(history, "residual").items()}
    caption = "The worst row's residual, as a share of that row's scores."
    names = [*map(excerpt, data.classes), "unassigned"]
    given, got = (np.bincount(y % len(names), minlength=len(names)) for y in (data.given, guess))
    counts = list(zip(names, [*given[:-1], None], got, strict=True))
    sections = [
        _map(data, guess),
        Section("Convergence", [curves({"residual": residuals}, "residual", caption, log=True)]),
        _disputed(data, disputed),
        Section("Class sizes", [Grid(["Class", "Given labels", "Predicted rows"], counts)]),
    ]
    if (hidden := (data.given < 0) & (data.truth >= 0) & (data.truth < len(data.classes))).any():
        sections += class_sections(data.classes, data.truth[hidden], guess[hidden])
    return sections
