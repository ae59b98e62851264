"""Plots in one style. Their text stays text: the browser draws it, in any script."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from wordlab.research.reporting.page import Picture, excerpt
from wordlab.research.train.history import Record

COLOURS = [
    *("#2563eb", "#ea580c", "#059669", "#9333ea", "#dc2626"),
    *("#0891b2", "#a16207", "#db2777", "#65a30d", "#1e1b4b"),
    *("#93c5fd", "#fdba74", "#6ee7b7", "#d8b4fe", "#fca5a5"),
    *("#67e8f9", "#facc15", "#f9a8d4", "#bef264", "#7f1d1d"),
]
GREY = "#c5ccd3"
"""For what has no label, so none of the colours above is grey."""

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "wordlab",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "legend.frameon": False,
}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def plot(
    draw: Callable[[Axes], Any], caption: str, size: tuple[float, float] = (4.8, 3.0)
) -> Picture:
    """A picture for a `Section`.

    Args:
        draw: Is given Matplotlib's axes, and draws on them.
        caption: A line that explains the picture.
        size: The width and height in inches. Two of the default size fit side by side.
    """
    return figure_plot(lambda figure: draw(figure.subplots()), caption, size)


def figure_plot(draw: Callable[[Figure], Any], caption: str, size: tuple[float, float]) -> Picture:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure = Figure(figsize=size, layout="constrained")
        draw(figure)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    return Picture(_NOT_XML.sub("", svg.getvalue()).encode(), "image/svg+xml", caption)


def series(history: Sequence[Record], metric: str) -> dict[int, list[float]]:
    """Every seed's value of a metric, at each step that has one.

    Args:
        history: The records of a training, such as `fitted.history`.
        metric: A name in those records, such as `validation_loss`.
    """
    values = defaultdict(list)
    for record in history:
        if metric in record:
            values[record["step"]].append(record[metric])
    return dict(values)


def curves(
    lines: Mapping[str, Mapping[int, Sequence[float]]], label: str, caption: str, log: bool = False
) -> Picture:
    """A line for the mean of each `series`, in a band from its lowest seed to its highest.

    Args:
        lines: A `series` for each name in the legend.
        label: Of the vertical axis.
        caption: A line that explains the picture.
        log: Whether the vertical axis is logarithmic.
    """
    crowded = len(lines) > 4

    def draw(axes: Axes) -> None:
        handles = []
        for values in lines.values():
            steps, mean = list(values), [np.mean(seeds) for seeds in values.values()]
            handles += axes.plot(steps, mean, marker="o" if len(steps) < 25 else "", markersize=3)
            low, high = ([pick(seeds) for seeds in values.values()] for pick in (min, max))
            axes.fill_between(steps, low, high, color=handles[-1].get_color(), alpha=0.15, lw=0)
        axes.set(xlabel="step", ylabel=label)
        if log:
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")  # the default labels are TeX
            axes.yaxis.set_minor_formatter("")
        axes.grid(color="#e8ebef")
        beside: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if crowded else {}
        axes.legend(handles, [excerpt(name, 40) for name in lines], **beside)

    return plot(draw, caption, (7.5, 3.4)) if crowded else plot(draw, caption)


def training_curves(history: Sequence[Record]) -> list[Picture]:
    """The loss and the accuracy, in training and in validation."""
    return [
        curves(
            {
                "training": series(history, metric),
                "validation": series(history, f"validation_{metric}"),
            },
            metric,
            f"{metric.capitalize()}. Training figures are measured with dropout on.",
        )
        for metric in ("loss", "accuracy")
    ]


def scatter_map(
    points: Float[np.ndarray, "points 2"],
    groups: Sequence[str],
    caption: str,
    names: Mapping[int, str] | None = None,
) -> Picture:
    """Points coloured by group, a blank group in grey, with names beside some of them."""

    def draw(axes: Axes) -> None:
        group_of = np.asarray(groups, object)
        size = float(np.clip(20_000 / len(points), 3, 24))
        named = sorted(set(groups) - {""})
        style: dict[str, Any] = {"s": size, "lw": 0, "alpha": 0.8, "rasterized": True}
        axes.scatter(*points[group_of == ""].T, color=GREY, **style)
        handles = [axes.scatter(*points[group_of == group].T, **style) for group in named]
        for index, name in (names or {}).items():
            axes.annotate(excerpt(name, 24), tuple(points[index]), fontsize=8)
        if 1 < len(named) <= len(COLOURS):
            labels = [excerpt(group, 28) for group in named]
            scale = (36 / size) ** 0.5
            axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), markerscale=scale)
        axes.set_axis_off()

    return plot(draw, caption, (8.5, 5.5))
