"""The table of a paper's ablation: means over seeds, and paired differences from a baseline."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import t as student

from wordlab.research.data.io.outputs import write_table
from wordlab.research.data.io.tables import Table
from wordlab.research.files import write_text
from wordlab.research.reporting.page import Grid, Section, shown

SUFFIXES = (".csv", ".md", ".tex")
_METHOD = (
    "Means over the seeds, ± half the width of a 95% t interval. A difference is taken from the"
    " first row seed by seed, and its p value is the paired t test's, not corrected for the number"
    " of rows. The intervals cover the seeds' noise, and not that of the sample of test data."
)


class Variant(NamedTuple):
    """One row: what sets it apart, and the `members` of its `result.json`."""

    settings: Mapping[str, Any]
    members: Sequence[Mapping[str, Any]]

    def scores(self, metric: str) -> dict[int, float]:
        return {m["seed"]: m["metrics"][metric] for m in self.members if metric in m["metrics"]}

    def difference(self, baseline: "Variant", metric: str) -> "SeedMean":
        """Seed by seed, on the seeds that both have."""
        ours, theirs = self.scores(metric), baseline.scores(metric)
        return seed_mean([ours[seed] - theirs[seed] for seed in ours if seed in theirs])


class SeedMean(NamedTuple):
    """A mean. One value has no interval, and none has no mean."""

    seeds: int
    mean: float | None = None
    half_width: float | None = None
    p_value: float | None = None
    """Of the hypothesis that the true mean is 0."""

    def cells(self) -> list[float | None]:
        if self.mean is None or self.half_width is None:
            return [self.mean, None, None]
        return [self.mean, self.mean - self.half_width, self.mean + self.half_width]

    def text(self, signed: bool = False) -> str:
        sign = "+" if signed and (self.mean or 0) > 0 else ""
        if self.mean is None or self.half_width is None:
            return sign + shown(self.mean)
        return sign + " ± ".join(with_spread(self.mean, self.half_width))


def with_spread(mean: float, spread: float) -> tuple[str, str]:
    """Both with the same decimals: those that `shown` gives the larger, or up to three more where
    the spread needs them."""
    larger = max(abs(mean), spread)
    decimals = 0 if larger >= 1000 else 1 if larger >= 10 else 3
    if 0 < larger < 0.01:
        decimals = 1 - math.floor(math.log10(larger))
    if spread and decimals < (needed := -math.floor(math.log10(spread))) <= decimals + 3:
        decimals = needed
    return f"{mean:,.{decimals}f}", f"{spread:,.{decimals}f}"


def seed_mean(values: Sequence[float]) -> SeedMean:
    if len(values) < 2:
        return SeedMean(len(values), *values)
    mean, freedom = float(np.mean(values)), len(values) - 1
    error = float(np.std(values, ddof=1) / np.sqrt(len(values))) if np.ptp(values) else 0.0
    p_value = float(2 * student.sf(abs(mean) / error, freedom)) if error else None
    return SeedMean(len(values), mean, float(student.ppf(0.975, freedom)) * error, p_value)


class Ablation:
    """The first variant is the baseline."""

    def __init__(self, variants: Sequence[Variant]) -> None:
        self.variants, self.names = variants, list(variants[0].settings)
        members = [member for variant in variants for member in variant.members]
        self.metrics = list(dict.fromkeys(name for m in members for name in m["metrics"]))

    def _rows(self, metric: str) -> list[tuple[list[str], SeedMean, SeedMean]]:
        """Each variant's settings, mean, and difference on the seeds that both have."""
        rows = []
        for number, variant in enumerate(self.variants):
            change = variant.difference(self.variants[0], metric) if number else SeedMean(0)
            values = list(map(str, variant.settings.values()))
            rows.append((values, seed_mean(list(variant.scores(metric).values())), change))
        return rows

    def grids(self) -> list[Grid]:
        """A table for each metric, but for those that are the same everywhere."""
        grids = []
        for metric in self.metrics:
            if len({x for variant in self.variants for x in variant.scores(metric).values()}) > 1:
                rows = [
                    [*values, mean.seeds, mean.text(), change.text(signed=True), change.p_value]
                    for values, mean, change in self._rows(metric)
                ]
                grids.append(Grid([*self.names, "Seeds", metric, "Difference", "p"], rows))
        return grids

    def section(self) -> Section:
        return Section("Ablation", [_METHOD, *self.grids()])

    def write(self, path: Path) -> None:
        """As CSV with every metric at full precision, or as Markdown or LaTeX to paste."""
        if (suffix := path.suffix.lower()) != ".csv":
            table, note = (_markdown, _METHOD) if suffix == ".md" else (_latex, f"% {_METHOD}")
            write_text(path, "\n\n".join([*map(table, self.grids()), note]) + "\n")
            return
        columns = "metric seeds mean low high difference difference_low difference_high p_value"
        rows = [
            [*values, metric, mean.seeds, *mean.cells(), *change.cells(), change.p_value]
            for metric in self.metrics
            for values, mean, change in self._rows(metric)
        ]
        write_table(path, Table(path.name, [*self.names, *columns.split()], rows))


def _cells(grid: Grid, escape: Callable[[str], str]) -> list[list[str]]:
    rows = (grid.columns, *grid.rows)
    return [[escape(" ".join(shown(cell).split())) for cell in row] for row in rows]


def _markdown(grid: Grid) -> str:
    head, *rows = _cells(grid, lambda text: re.sub(r"[\\|*`<\[&~$]|\b_|_\b", r"\\\g<0>", text))
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"${character}$" for character in "<>|"}
    | {character: f"{{{character}}}" for character in "[*"}  # after \\, they would be its options
    | {"\\": r"\textbackslash{}", "~": r"\~{}", "^": r"\^{}", "±": r"$\pm$"}
)


def _latex(grid: Grid) -> str:
    """It needs no package."""
    head, *rows = _cells(grid, lambda text: re.sub(r"^-", "$-$", text.translate(_LATEX)))
    lines = [" & ".join(row) + r" \\" for row in (head, *rows)]
    begin = rf"\begin{{tabular}}{{{'l' * (len(head) - 4)}rrrr}}"
    rule = r"\hline"
    return "\n".join([begin, rule, lines[0], rule, *lines[1:], rule, r"\end{tabular}"])
