"""The shares among all rows, as the report and the review page show them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from wordlab.research.data.io.cells import cell_text
from wordlab.research.reporting.intervals import INTERVAL, Proportion
from wordlab.research.reporting.page import Grid, Section, excerpt
from wordlab.research.reporting.plots import GREY, plot
from wordlab.research.tasks.labelling.shares.census import Census
from wordlab.research.tasks.labelling.shares.estimation import estimate_shares

_MOST_DRAWN = 80


def overall(census: Census) -> list[dict[str, Any]]:
    """A record for each class, the largest first. `share` is None without a fair sample."""
    rows, *columns = (part[0] for part in estimate_shares(census))
    records = [
        {
            "label": name,
            "count": round(predicted * rows),
            "predicted": predicted,
            "share": None if np.isnan(share[0]) else Proportion(*share)._asdict(),
        }
        for name, (predicted, *share) in zip(
            census.classes, np.transpose(columns).tolist(), strict=True
        )
        if rows
    ]
    return sorted(records, key=lambda r: -(r["share"]["value"] if r["share"] else r["predicted"]))


def printed(row: Sequence[Any]) -> list[Any]:
    """A row that ends in a count, a plain share, a share and its interval, rounded for reading."""
    *names, rows, plain, share, _, _ = row
    ends = "" if share is None else Proportion(*row[-3:]).interval()
    return [*map(cell_text, names), rows, *(x and round(x, 3) for x in (plain, share)), ends]


def shares_section(census: Census) -> Section:
    records, said = overall(census), " ".join(census.explanation())
    if not (records and records[0]["share"]):
        return Section("Shares", [said])
    drawn = records[:_MOST_DRAWN]
    value, low, high = np.transpose([list(record["share"].values()) for record in drawn])

    def draw(axes: Axes) -> None:
        places, names = np.arange(len(drawn)), [excerpt(record["label"]) for record in drawn]
        axes.barh(places, [r["predicted"] for r in drawn], 0.7, color=GREY, label="Counted")
        margins, label = [value - low, high - value], f"Share, with its {INTERVAL}"
        axes.errorbar(value, places, xerr=margins, fmt="o", ms=4, label=label, clip_on=False)
        axes.set_yticks(
            places, [name if len(name) < 50 else f"{name[:32]}…{name[-16:]}" for name in names]
        )
        axes.set(ylim=(len(drawn) - 0.4, -0.6), xlim=(0, None))
        axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        axes.tick_params(labeltop=len(drawn) > 25)
        axes.grid(axis="x", color="#e8ebef")
        axes.set_axisbelow(True)
        axes.figure.legend(loc="outside upper right", ncols=2)

    caption = "Each class's share of the rows, beside a plain count of predicted_label."
    caption += f" These are the {len(drawn)} largest." * (len(records) > len(drawn))
    rows = [
        printed([r["label"], r["count"], r["predicted"], *r["share"].values()]) for r in records
    ]
    columns = ["Class", "Rows in the output", "Counted share", "Share", INTERVAL]
    grid = Grid(columns, rows, "wordlab --shares RUN --by COLUMN gives these for groups of rows.")
    return Section("Shares", [said, plot(draw, caption, (8.5, 1 + 0.2 * len(drawn))), grid])
