"""Ranking a sweep's settings on validation data."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import stdev
from typing import Any

from wordlab.experiments.harness.ablation import Variant, with_spread
from wordlab.experiments.harness.sweeps.grid import Point
from wordlab.research.data.io.outputs import write_table
from wordlab.research.data.io.tables import Table
from wordlab.research.reporting.page import Grid, Section, shown
from wordlab.research.reporting.plots import curves, series
from wordlab.research.runs.run import Result
from wordlab.research.train.history import Record

log = logging.getLogger(__name__)

_MOST_CURVES = 8
_SIGNIFICANT = 0.05
_LOWER = ("loss", "perplexity", "error", "mse", "rmse", "mae", "nll", "wer", "cer")
_CURVES = ("validation_loss", "greedy_return", "loss", "changed", "residual")


def _criterion(results: Mapping[int, Result]) -> str | None:
    """The first validation metric. A setting in which it is NaN lacks it, and does not decide."""
    offered = (
        [name for name in result["metrics"] if name.startswith("validation_")]
        for _, result in sorted(results.items())
    )
    names = max(offered, key=len)
    return names[0] if names else None


def _without_split(name: str) -> str:
    return re.sub(r"^(train|training|validation|test)_", "", name)


def _lower_is_better(name: str, results: Mapping[int, Result]) -> bool:
    """As a training's `mode` says of this metric, on any split. Else the name is the only hint."""
    stated = {k: mode for result in results.values() for k, mode in result.get("modes", {}).items()}
    alike = {_without_split(monitor): mode for monitor, mode in stated.items()}
    if mode := stated.get(name, alike.get(_without_split(name))):
        return mode == "min"
    return name.rpartition("_")[2] in _LOWER


def ranked(results: Mapping[int, Result]) -> list[int]:
    """The settings' numbers, best first. Ties keep their order, and those that failed come last."""
    name = _criterion(results) or ""
    sign = 1 if _lower_is_better(name, results) else -1

    def badness(number: int) -> tuple[bool, float, int]:
        score = results[number]["metrics"].get(name, sign * float("inf"))
        return results[number]["status"] != "finished", sign * score, number

    return sorted(results, key=badness)


def _verdict(points: Sequence[Point], results: Mapping[int, Result], name: str) -> str:
    """A setting wins only if it beats every other in a t test that is paired by seed."""
    first, *others = ranked(results)
    sign, end = (-1, "lowest") if _lower_is_better(name, results) else (1, "highest")
    score = f"the {end} {name}: {shown(results[first]['metrics'].get(name))}"
    leader = Variant({}, results[first]["members"])
    if not (rivals := [number for number in others if name in results[number]["metrics"]]):
        return f"Only {points[first]} has a {name}, so there is nothing to compare it with."
    for number in rivals:
        lead, rival = (
            leader.difference(Variant({}, results[number]["members"]), name),
            points[number],
        )
        if lead.mean is None or lead.seeds < 2:
            doubt = "One seed cannot tell a lead from noise; --seeds 5 may."
        elif sign * lead.mean <= 0:
            doubt = f"On the seeds that both have, {rival} does as well."
        elif (lead.p_value or 0) >= _SIGNIFICANT:
            doubt = f"Its lead over {rival} is within the seeds' noise (p = {lead.p_value:.2f})."
        else:
            continue
        return f"No setting is clearly ahead. {points[first]} has {score}. {doubt}"
    return f"The best setting is {points[first]}, with {score}."


def _metrics(results: Mapping[int, Result]) -> list[str]:
    """All that any setting has, from the one that ranks them."""
    names = (name for number in sorted(results) for name in results[number]["metrics"])
    return list(dict.fromkeys([*filter(None, [_criterion(results)]), *names]))


def _mean_and_deviation(result: Result, name: str) -> tuple[float | None, float | None]:
    """Over one setting's seeds."""
    mean, scores = result["metrics"].get(name), Variant({}, result["members"]).scores(name)
    return mean, stdev(scores.values()) if mean is not None and len(scores) > 1 else None


def write_ranking(path: Path, points: Sequence[Point], results: Mapping[int, Result]) -> None:
    """A row for each setting, best first, with every metric's mean and standard deviation."""
    names, criterion, rows = _metrics(results), _criterion(results), []
    for rank, number in enumerate(ranked(results), 1):
        result, point = results[number], points[number]
        rows.append([
            *map(str, point.values.values()),
            rank if criterion in result["metrics"] else None,
            sum(member["status"] == "finished" for member in result["members"]),
            *(figure for name in names for figure in _mean_and_deviation(result, name)),
            point.folder.as_posix(),
        ])  # fmt: skip
    columns = list(points[0].values)
    for column in ("rank", "seeds", *(x + end for x in names for end in ("", "_std")), "folder"):
        columns.append(f"{column}_" if column in columns else column)
    write_table(path, Table(path.name, columns, rows))


def ranking_section(
    points: Sequence[Point], results: Mapping[int, Result], histories: Sequence[Sequence[Record]]
) -> Section:
    order, name, names = ranked(results), _criterion(results), _metrics(results)
    best, seeds = points[order[0]], points[0].config.seeds

    def cell(mean: float | None, deviation: float | None) -> Any:
        if mean is None or deviation is None:
            return mean
        return " ± ".join(with_spread(mean, deviation))

    def row(rank: int, number: int) -> list[Any]:
        result, point = results[number], points[number]
        failed = sum(member["status"] == "failed" for member in result["members"])
        return [
            *([rank if name in result["metrics"] else None] if name else []),
            *map(str, point.values.values()),
            *(cell(*_mean_and_deviation(result, metric)) for metric in names),
            point.folder.as_posix() + (f": {failed} of {seeds} seed(s) failed" if failed else ""),
        ]

    columns = [*(["Rank"] if name else []), *best.values, *names]
    rows = [row(*pair) for pair in enumerate(order, 1)]
    caption = "One seed each; --seeds shows the spread."
    if seeds > 1:
        caption = f"Means of {seeds} seeds, ± their standard deviation."
    caption += " The table is also in sweep.csv."
    if name:
        about = _verdict(points, results, name)
        log.info("%s", about)
    else:
        log.warning(
            "This run has no validation data, so the sweep is not ranked. See docs/sweeps.md."
        )
        about = f"Nothing ranks these settings, so the first stands for them: {best}."
    about += f" The sections below, the output files and --predict are those of {best}."

    pictures, shown_ones = [], order[:_MOST_CURVES]
    for metric in [m for m in _CURVES if series(histories[order[0]], m)][:1]:
        labels = {n: ", ".join(map(str, points[n].values.values())) for n in shown_ones}
        lines = {labels[n]: line for n in shown_ones if (line := series(histories[n], metric))}
        text = f"By {', '.join(best.values)}, for the first {len(lines)} rows."
        pictures.append(curves(lines, metric.replace("_", " "), text, log=metric == "residual"))
    return Section("Sweep", [Grid([*columns, "Folder"], rows, caption), about, *pictures])
