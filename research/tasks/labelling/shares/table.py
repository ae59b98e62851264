"""The table of --shares: a row for each class, in each group of rows."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd

from wordlab.research.data.io.cells import cell_text, inferred
from wordlab.research.data.io.tables import Table, fold
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.shares.census import Census
from wordlab.research.tasks.labelling.shares.estimation import estimate_shares

log = logging.getLogger(__name__)

COLUMNS = ("label", "rows", "predicted_share", "share", "share_low", "share_high")
PERIODS = {"year": "Y", "quarter": "Q", "month": "M", "week": "W", "day": "D"}

_MOST_CELLS = 5_000_000


def _column(table: Table, asked: str) -> tuple[str, pd.Series]:
    """A column's name in the output, and its cells. `date:month` gives the months of `date`."""
    name, _, period = asked.rpartition(":")
    if table.has(asked) or not (name and period in PERIODS):
        name, period = asked, ""
    cells = pd.Series(table.texts(name, "--by"), dtype=object).str.strip()
    name = table.columns[table.index(name, "--by")]
    if not period:
        return f"by_{name}" if fold(name) in COLUMNS else name, cells
    days = pd.to_datetime(cells.str[:10].str.replace("/", "-"), format="%Y-%m-%d", errors="coerce")
    if len(unread := cells[days.isna() & (cells != "")]):
        raise InputError(
            f"--by {asked} needs dates such as 2025-12-31, but row {unread.index[0] + 1} has"
            f" {unread.iloc[0][:40]!r}. Give --by {name} for each value, or another column."
        )
    return asked, days.dt.to_period(PERIODS[period]).astype(str).where(cells != "", "")


def _levels(cells: pd.Series) -> tuple[list[object], np.ndarray]:
    """The values in order, numbers as numbers and the blank last, and the place of each cell."""
    texts = sorted(set(cells) - {""})
    values = inferred(texts)
    order = sorted(range(len(texts)), key=values.__getitem__)
    values = values if list(map(cell_text, values)) == texts else texts  # 1.10 is not 1.1
    places = pd.Index([*(texts[i] for i in order), ""]).get_indexer(cells)
    return [*(values[i] for i in order), None], places


def shares_table(census: Census, table: Table, by: Sequence[str]) -> Table:
    """`table` has the census's rows, and the columns that they are grouped `by`."""
    columns = dict(_column(table, name) for name in by)
    if any(len(cells) != len(census.unit_of_row) for cells in columns.values()):
        raise InputError(f"{table.source} has lost or gained rows. Restore it, or train again.")
    levels = list(map(_levels, columns.values()))
    places = np.transpose([0 * census.unit_of_row, *(place for _, place in levels)])
    groups, group_of_row = np.unique(places, axis=0, return_inverse=True)
    if len(groups) * len(census.classes) > _MOST_CELLS:
        raise InputError(
            f"--by makes {len(groups):,} groups, too many for {len(census.classes)} classes. Name"
            " fewer columns, or a period of a date, as in --by date:month."
        )
    rows, *shares = estimate_shares(census, group_of_row.ravel())
    for note in census.explanation():
        log.log(logging.WARNING if note in census.notes else logging.INFO, "%s", note)
    if census.draws.any() and (blank := np.sum(np.isnan(shares[1][:, 0]) & (rows > 0))):
        log.warning(
            "%d of %d groups have no random label, so their shares are blank: the model may err"
            " otherwise there. Label more random rows, or make larger groups, as with --by"
            " date:month.",
            *(blank, len(groups)),
        )
    cells = (
        [*(values[i] for (values, _), i in zip(levels, group[1:], strict=True)), name, int(size)]
        + [None if x != x else x for x in figures]
        for group, size, of_group in zip(groups, rows, np.stack(shares, axis=2), strict=True)
        for name, figures in zip(census.classes, of_group.tolist(), strict=True)
    )
    return Table("The table of shares", [*columns, *COLUMNS], cells)
