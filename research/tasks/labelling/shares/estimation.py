"""Prediction-powered inference of the classes' shares (Angelopoulos et al. 2023, PPI++).

Labelled rows are counted. The others are parted, for each class, into those that are predicted to
have it and the rest, and the random labels tell how many of each part do. For predictions of 0 and
1, that is PPI++ with its best weight. Each part has an exact binomial interval, which holds near
zero too, and their margins add as squares (Zou and Donner 2008).
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from wordlab.research.reporting.intervals import binomial_bounds
from wordlab.research.tasks.labelling.shares.census import Census

Cells = Float[np.ndarray, "groups classes"]
Parts = Float[np.ndarray, "2 groups classes"]
"""For the rows that are predicted to have a class, and for the others."""

_BORROWED = 2
"""A group's share leans on the other groups as on this many labels. Its interval does not."""
_MOST_UNSAMPLED = 0.1
_TINY = 1e-9


class Shares(NamedTuple):
    """The corrected shares are NaN for a group that has unlabelled rows and no fair sample."""

    rows: Int[np.ndarray, "groups"]
    predicted: Cells
    share: Cells
    low: Cells
    high: Cells


def _by_part(weights: sparse.sparray, guessed: sparse.sparray) -> Parts:
    inside = (weights @ guessed).toarray()
    return np.stack([inside, np.maximum(weights.sum(axis=1)[:, None] - inside, 0)])


def _effective_size(weights: sparse.sparray, guessed: sparse.sparray) -> Parts:
    """How many units of equal weight would vary as much (Kish 1965), but no more than their sum."""
    total = _by_part(weights, guessed)
    return np.minimum(total**2 / (_by_part(weights.power(2), guessed) + _TINY), total)


def _rates(
    sample: sparse.sparray, given: sparse.sparray, guessed: sparse.sparray
) -> tuple[Parts, Parts]:
    """The share of each part that has the class, and how many labels of equal weight that is worth.

    They are fewer where the rarer outcome falls on the heavier units (Korn and Graubard 1998).
    """

    def hits(weights: sparse.sparray) -> Parts:
        right = (weights @ (given * guessed)).toarray()
        return np.stack([right, (weights @ given).toarray() - right])

    total, squares = _by_part(sample, guessed), sample.power(2)
    rate, of_hits = np.clip(hits(sample) / (total + _TINY), 0, 1), hits(squares)
    spread = of_hits * (1 - rate) ** 2 + (_by_part(squares, guessed) - of_hits) * rate**2
    mixed = np.minimum(rate, 1 - rate) > 1e-6
    worth = np.where(mixed, rate * (1 - rate) * total**2 / np.maximum(spread, _TINY), np.inf)
    return rate, np.minimum(worth, _effective_size(sample, guessed))


def _smoothed(rate: Parts, labels: Parts) -> Parts:
    """A part with few labels leans on its class in all groups, and that on all classes."""
    hits = rate * labels
    overall = (hits.sum((1, 2)) + [_TINY, 0]) / (labels.sum((1, 2)) + _TINY)
    of_class = (hits.sum(axis=1) + overall[:, None]) / (labels.sum(axis=1) + 1)
    return (hits + _BORROWED * of_class[:, None]) / (labels + _BORROWED)


def estimate_shares(census: Census, group_of_row: Int[np.ndarray, "rows"] | None = None) -> Shares:
    """The shares among all rows, or in each of the groups, which are numbered from 0.

    The intervals hold whatever the classes of the skipped and the unsampled rows (Manski 1989).
    """
    unit = census.unit_of_row
    group = np.zeros_like(unit) if group_of_row is None else group_of_row
    rows, predicted, share, low, high = _from_answers(census, group)
    for has_class in (False, True) if census.skipped.any() else ():
        tables, labelled = census.tables.copy(), census.labelled | census.skipped[unit]
        tables[1, census.skipped] = has_class
        filled = census._replace(multi_label=True, tables=tables, labelled=labelled)
        bounds = _from_answers(filled, group)
        low, high = np.minimum(low, bounds.low), np.maximum(high, bounds.high)
    doubt = (np.bincount(group, census.unsampled[unit] & (unit >= 0)) / np.maximum(rows, 1))[
        :, None
    ]
    figures = np.clip([share, low - doubt, high + doubt], 0, 1)
    return Shares(rows, predicted, *np.where(doubt > _MOST_UNSAMPLED, np.nan, figures))


def _from_answers(census: Census, group: Int[np.ndarray, "rows"]) -> Shares:
    unit, shape = census.unit_of_row, (group.max() + 1, len(census.draws))

    def counts(rows: np.ndarray) -> sparse.csr_array:
        rows = rows & (unit >= 0)
        return sparse.csr_array((np.ones(rows.sum()), (group[rows], unit[rows])), shape)

    def total(weights: sparse.sparray) -> Float[np.ndarray, "groups 1"]:
        return weights.sum(axis=1)[:, None]

    output, given, guessed = map(sparse.csr_array, census.tables)
    in_labelled_unit = np.isin(unit, unit[census.labelled])
    known, unknown = counts(in_labelled_unit), counts(~in_labelled_unit)
    copies, rows = counts(in_labelled_unit & ~census.labelled), total(known + unknown)

    rate, labels = _rates(known * census.weight, given, guessed)
    draws = ((known > 0) @ census.draws)[:, None]

    # A near copy counts with its original's label, and is as doubtful as an error never seen.
    counted, copied = (known @ given).toarray(), _by_part(copies, given)
    doubt = copied * binomial_bounds(np.zeros(1), draws)[1]
    least, most = counted - copied[0], counted + copied[1] + total(unknown)

    # Chosen rows were labelled before the draw or after it, so the sample speaks for the unlabelled
    # rows alone or for these too. The interval holds either way.
    middles, lows, highs = [], [], []
    for chosen in (known * 0, known * census.chosen):
        sizes = _by_part(unknown + chosen, guessed)
        units = _effective_size(unknown + chosen, guessed)  # a few rows stray from their own rate
        low, high = binomial_bounds(rate, labels * units / (labels + units + _TINY))
        certain = counted - (chosen @ given).toarray()
        middles.append(certain + (sizes * _smoothed(rate, labels)).sum(axis=0))
        middle = certain + (sizes * rate).sum(axis=0)
        lows.append(middle - np.linalg.norm([*(sizes * (rate - low)), doubt[0]], axis=0))
        highs.append(middle + np.linalg.norm([*(sizes * (high - rate)), doubt[1]], axis=0))

    rest = np.clip(np.mean(middles, axis=0) - counted, 0, total(unknown))
    if not census.multi_label:
        rest = (rest + _TINY) / (rest + _TINY).sum(axis=1, keepdims=True) * total(unknown)
    share = counted + rest
    low = np.floor(np.clip(np.min(lows, axis=0), least, share) + _TINY).clip(max=share)
    high = np.ceil(np.clip(np.max(highs, axis=0), share, most) - _TINY).clip(min=share)
    whole = np.where(rows > 0, rows, np.nan)
    measured = np.where((draws > 0) | (total(unknown + copies) == 0), whole, np.nan)
    predicted = (counts(~census.held_back) @ output).toarray() / whole
    return Shares(rows[:, 0].astype(int), predicted, *np.stack([share, low, high]) / measured)
