"""Label spreading on a numeric table, from end to end: reading, solving, and predicting."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse

from wordlab.research.algorithms.graphs import Kernel
from wordlab.research.algorithms.labels import Labels, one_hot
from wordlab.research.algorithms.neighbors import nearest
from wordlab.research.algorithms.propagation import Propagation
from wordlab.research.data.io.outputs import (
    check_addable,
    check_output,
    check_room,
    with_columns,
    write_table,
)
from wordlab.research.data.io.tables import Table, fold
from wordlab.research.errors import InputError
from wordlab.research.reporting.classification import warn_of_unpredicted
from wordlab.research.reporting.page import Grid, Section
from wordlab.research.runs import requests
from wordlab.research.runs.run import Outcome, Run
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.spreading.config import SpreadingConfig
from wordlab.research.tasks.spreading.disputes import disputes
from wordlab.research.tasks.spreading.points import BUILT_IN, LabelledPoints, PointSource, as_points
from wordlab.research.tasks.spreading.report import dispute_grid, graph_sections
from wordlab.research.tasks.spreading.scaling import standard_scales
from wordlab.research.train.fit import train_job
from wordlab.research.train.job import Fitted, Job

log = logging.getLogger(__name__)

UNASSIGNED = "unassigned"
ADDED = ("predicted_label", "confidence")
BUILT_IN_LABELS = 5
_FOLDS = 5
MOST_SCORES = 10**8
"""Rows times classes."""


def _kernel(config: SpreadingConfig) -> Kernel:
    return Kernel(config.kernel, config.neighbors, config.width, config.search, near_copies=True)


def read_points(config: SpreadingConfig) -> LabelledPoints:
    data = (source := config.source()).labelled()
    if source.is_table:
        check_addable(source.table(), ADDED)
    _kernel(config).check(len(data.x))
    if len(data.x) * len(data.classes) > MOST_SCORES:
        raise InputError(
            f"{len(data.x):,} rows of {len(data.classes):,} classes need more than the limit of"
            f" {MOST_SCORES:,} scores. Check --label-column, or merge some classes."
        )
    if UNASSIGNED in map(fold, data.classes):
        raise InputError(
            f"The label {UNASSIGNED!r} is kept for rows that no label reaches. Leave those cells"
            " blank, or rename the class."
        )
    if kept := config.labels_per_class or (config.data in BUILT_IN and BUILT_IN_LABELS):
        if not config.labels_per_class:
            log.info("--data %s brings --labels-per-class %d", config.data, kept)
        data = data.hiding_all_but(kept, config.data_seed)
    if len(data.classes) == 1:
        log.warning("Every label is %r, so no row can get another.", data.classes[0])
    if (data.given >= 0).all():
        log.warning("Every row has a label. --labels-per-class hides some, to measure accuracy.")
    if config.seeds > 1:
        log.warning("These methods draw nothing at random, so all seeds agree. Vary --data-seed.")
    return data


def _scales(config: SpreadingConfig, data: LabelledPoints) -> Float[np.ndarray, "features"] | None:
    """What each feature is divided by, if anything."""
    if config.standardize:
        return standard_scales(data.x)
    spread = (data.x - data.x[0].astype(float)).std(axis=0)
    if len(spread) > 2 and spread.max() ** 2 > 0.9 * (spread**2).sum():
        log.warning(
            "Column %r varies so much more than the others that it nearly decides the graph alone."
            " Use --standardize or, if it is no feature, --ignore-columns.",
            (data.features or range(len(spread)))[int(spread.argmax())],
        )
    return None


def spread_labels(config: SpreadingConfig, data: LabelledPoints, run: Run) -> Outcome:
    scales = _scales(config, data)
    x = data.x if scales is None else data.x / scales
    propagation = Propagation(
        config.method, config.alpha, config.tolerance, config.max_steps, config.save_every
    )
    with run.clock.training():
        graph = _kernel(config).graph(x)
        solution = propagation.solve(graph, one_hot(data.given, len(data.classes)), run.fit)
    distributions = solution.distributions
    if not solution.converged:
        log.warning("To converge, start a run with a higher --max-steps.")

    run.remember("names.json", lambda: {"classes": data.classes, "features": data.features})
    scales = np.ones(x.shape[1]) if scales is None else scales
    run.keep_arrays("points.npz", {"x": x, "scales": scales, "y": distributions})
    predictions = _predictions(data.classes, distributions)
    _write(run.folder / "predictions.csv", config.source(), None, predictions)
    disputed = disputes(graph, data.given, distributions)
    grid = dispute_grid(data, disputed)
    write_table(run.folder / "disputed.csv", Table("", [*grid.columns], map(list, grid.rows)))

    guess = np.where(distributions.any(axis=1), distributions.argmax(axis=1), -1)
    if (unlabelled := data.given < 0).sum() >= 5 * len(data.classes):  # else chance may skip one
        remedy = "Label more rows of it, or try --method poisson."
        warn_of_unpredicted(data.classes, guess[unlabelled], remedy, "unlabelled rows")
    accuracies = _accuracies(x, data, guess)
    metrics = {
        **accuracies,
        "coverage": float(np.mean(guess >= 0)),
        "converged": float(solution.converged),
    }
    if run.swept:
        metrics["validation_accuracy"] = _cross_validated(propagation, graph, data, run)
    names = (f"wordlab {config.method}", "Nearest labelled row", "Majority class")
    scored = [Grid(["Model", "Accuracy"], [*zip(names, accuracies.values(), strict=False)])]
    about = (
        f"{config.data}: {len(x):,} rows of {x.shape[1]:,} features, {np.sum(data.given >= 0):,}"
        f" of them labelled, in a graph of {graph.nnz // 2:,} links. Method: {config.method}, which"
        f" {'converged' if solution.converged else 'had not converged'} after"
        f" {solution.fitted.step:,} steps. predictions.csv has every row. "
    ) + (
        "Accuracy counts the rows whose label was hidden; an unassigned one is wrong. By design,"
        " those rows are in the graph, so new rows may score lower."
        if accuracies
        else "To measure accuracy, give --truth-column or --labels-per-class."
    )
    result = Section("Result", [*(scored if accuracies else []), about])
    sections = graph_sections(replace(data, x=x), guess, solution.fitted.history, grid)
    return Outcome([metrics] * config.seeds, [result, *sections])


def _cross_validated(
    method: Propagation, graph: sparse.csr_array, data: LabelledPoints, run: Run
) -> float:
    """The share of the given labels that are found again, each while its fold is hidden."""
    known, right = np.flatnonzero(data.given >= 0), 0
    known = known[np.argsort(data.given[known], kind="stable")]

    def solver(*job: Any) -> Fitted:
        return train_job(Job(*job), placement=run.placement)

    for start in range(min(_FOLDS, len(known)) if len(known) > 1 else 0):
        labels = one_hot(data.given, len(data.classes))
        labels[hidden := known[start::_FOLDS]] = 0
        found = method.solve(graph, labels, solver).distributions[hidden]
        right += np.sum((found.argmax(axis=1) == data.given[hidden]) & found.any(axis=1))
    return right / len(known)


def _accuracies(x: np.ndarray, data: LabelledPoints, guess: np.ndarray) -> dict[str, float]:
    known = data.given >= 0
    if not (hidden := ~known & (data.truth >= 0)).any():
        return {}
    labels, truth = data.given[known], data.truth[hidden]
    closest = nearest(x[known] - x.mean(axis=0), x[hidden] - x.mean(axis=0), 1).ids[:, 0]
    return {
        "accuracy": np.mean(guess[hidden] == truth),
        "nearest_label_accuracy": np.mean(labels[closest] == truth),
        "majority_accuracy": np.mean(np.bincount(labels).argmax() == truth),
    }


def _predictions(classes: list[str], distributions: Labels) -> pd.DataFrame:
    confidence = distributions.max(axis=1).astype(float)
    choice = np.where(confidence > 0, distributions.argmax(axis=1), -1)
    if unassigned := np.sum(choice < 0):
        message = "%d row(s) are %s: no path leads to a label. Label one, or raise --neighbors."
        log.warning(message, unassigned, UNASSIGNED)
    labels = np.array([*classes, UNASSIGNED], object)[choice]
    return pd.DataFrame(dict(zip(ADDED, (labels, confidence.round(6)), strict=True)))


def _write(
    path: Path, source: PointSource, features: list[str] | None, predictions: pd.DataFrame
) -> None:
    numbered = Table(source.name, ["row"], ([row] for row in range(len(predictions))))
    table = source.table(features) if source.is_table else numbered
    write_table(path, with_columns(table, {name: predictions[name].tolist() for name in ADDED}))


class SpreadingModel:
    """The labelled points of a run, as `load` gives them. New ones follow their neighbours."""

    Request = requests.Request

    def __init__(self, stored: StoredRun[SpreadingConfig]) -> None:
        names = stored.recall("names.json")
        self.classes: list[str] = names["classes"]
        self.features: list[str] | None = names["features"]
        self._config = stored.config
        saved = stored.arrays("points.npz")
        self._x, self._scales, self._y = saved["x"], saved["scales"], saved["y"]

    def predict_proba(self, points: Any) -> pd.DataFrame:
        """A row for each point, a column for each class. An unassigned point's row is zero."""
        index = None
        if isinstance(points, pd.DataFrame):
            rows = map(list, points.itertuples(index=False))
            table, index = Table("The frame", [*map(str, points.columns)], rows), points.index
            points = self._config.source().matching(table, self.features)
        x = as_points(np.asarray(points), "The input")
        if x.shape[1] != len(self._scales):
            raise InputError(
                f"The input has {x.shape[1]} features, but the run was trained on"
                f" {len(self._scales)}. Give the same ones, in the same order."
            )
        scores = _kernel(self._config).average(self._x, self._y, x / self._scales)
        total = scores.sum(axis=1, keepdims=True)
        return pd.DataFrame(scores / np.where(total > 0, total, 1), index, self.classes)

    def predict(self, points: Any) -> pd.DataFrame:
        """`predicted_label` and `confidence` for each row of an array or a DataFrame, in order."""
        scores = self.predict_proba(points)
        return _predictions(self.classes, scores.to_numpy()).set_index(scores.index)

    def answer(self, request: requests.Request) -> None:
        check_output(output := Path(request.output))
        source = replace(
            self._config.source(),
            name=request.input,
            encoding=request.encoding,
            sheet=request.sheet,
            keep_empty=True,
        )
        points = source.unlabelled(self.features)
        check_room(output, Table(source.name, ["row"], ([row] for row in range(len(points)))))
        _write(output, source, self.features, self.predict(points))
