"""95% intervals for the shares that reports measure on samples: accuracy, precision, recall, F1."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Shaped
from scipy import special

INTERVAL = "95% interval"
"""The heading of a column of them."""

_TAIL = 0.025
_PRIOR_GROUPS = 2
"""So many imagined groups, each wholly right or wholly wrong, keep a few real ones from seeming
more alike than they are."""


class Proportion(NamedTuple):
    """A measured share, and the 95% interval of the true one."""

    value: float
    low: float
    high: float

    def interval(self) -> str:
        """Rounded outwards."""
        low, high = np.floor(round(1000 * self.low, 6)), np.ceil(round(1000 * self.high, 6))
        return f"{low / 1000:.3f} to {high / 1000:.3f}"

    def cells(self) -> tuple[float | None, str | None]:
        """For a table. They are blank where nothing was measured."""
        return (None, None) if np.isnan(self.value) else (self.value, self.interval())

    def metrics(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def binomial_bounds(
    share: np.ndarray | float, rows: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's interval, for independent rows. `rows` need not be a whole number."""
    hits, misses = share * rows, (1 - share) * rows
    return (
        np.where(hits, special.betaincinv(hits, misses + 1, _TAIL), 0),
        np.where(misses, special.betaincinv(hits + 1, misses, 1 - _TAIL), 1),
    )


def binomial(share: float, rows: float) -> Proportion:
    return Proportion(float(share), *map(float, binomial_bounds(share, rows)))


def proportion(
    hits: Shaped[np.ndarray, "rows"],
    totals: Shaped[np.ndarray, "rows"] | None = None,
    groups: Int[np.ndarray, "rows"] | None = None,
) -> Proportion:
    """All the hits over all the totals, which by default are 1 a row. It is NaN without any.

    What one row counts, or one of the `groups` of rows, may be right or wrong together, as a
    sentence's entities or a text's copies are. So the interval is that of as many independent
    rows as would vary as much (Korn and Graubard 1998).
    """
    totals = np.ones(len(hits)) if totals is None else totals
    counted = np.flatnonzero(totals)
    if not len(counted):
        return Proportion(np.nan, 0.0, 1.0)
    group = np.unique(counted if groups is None else groups[counted], return_inverse=True)[1]
    hits, totals = np.bincount(group, hits[counted]), np.bincount(group, totals[counted])
    share, alike = hits.sum() / totals.sum(), 1.0
    if 0 < share < 1:
        spread = np.sum((hits - share * totals) ** 2) / (share * (1 - share) * np.mean(totals**2))
        alike = min((spread + _PRIOR_GROUPS) / (len(totals) - 1 + _PRIOR_GROUPS), 1)
    return binomial(share, totals.sum() ** 2 / np.sum(totals**2) / alike)


def mean_of_seeds(seeds: Sequence[Proportion]) -> Proportion:
    """They were measured on the same rows, so the interval is no narrower than theirs."""
    return Proportion(*np.mean(seeds, axis=0).tolist())
