"""The page of `--predict --report`: new subjects, and shifts in shares and confidence."""

import logging
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import stats

from wordlab.research.reporting.page import Grid, Section, excerpt, write_page
from wordlab.research.reporting.plots import plot
from wordlab.research.runs.protection import note_output
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.labelling.config import ClassifierConfig
from wordlab.research.tasks.labelling.monitoring.baseline import Baseline
from wordlab.research.tasks.labelling.monitoring.tally import Tally
from wordlab.research.tasks.labelling.review.worklist import WORKLIST

log = logging.getLogger(__name__)

_CHANCE = 0.02
"""How often a section may mark a shift where there is none."""
_LEAST_SHIFT = 0.03
"""Of the mean confidence. Training texts and new ones differ a little in any case."""
_TYPICAL = 5
_HELD_BACK = "(held back)"
_SELF_TAUGHT = (
    "A run that rests on keywords or class names is surer of its own texts than of any others. So"
    " lower confidence and more held-back rows do not count as shifts, until it has more labels."
)
_BETWEEN = (
    "The run knows its labelled texts by heart, and cross-validation, with fewer labels, is less"
    " sure of them than the run is of new ones. So only what lies beyond both counts as a shift."
)


def _shares(labels: Iterable[object], rows: Iterable[int]) -> Counter[str]:
    """Each class's share of the rows, and that of the rows without one."""
    counts, total = Counter[str](), 0
    for names, count in zip(labels, rows, strict=True):
        names = names or ["(no label)"] if isinstance(names, tuple) else [_HELD_BACK]
        counts.update(dict.fromkeys(names, count))
        total += count
    return Counter({name: count / total for name, count in counts.items()})


def _subjects(sample: pd.DataFrame, baseline: Baseline) -> Section:
    blocks: list[str | Grid] = []
    for name, rows, typical in (subjects := baseline.subjects(sample["text"].tolist())):
        shares = _shares(sample["labels"].iloc[rows], [1] * len(rows)).most_common(3)
        got = ", ".join(f"{label} ({share:.0%})" for label, share in shares)
        size = f"{len(rows):,} of {len(sample):,} rows ({len(rows) / len(sample):.1%})"
        log.info("New subject: %s, in %s.", name, size)
        examples = [
            (excerpt(row.text), "; ".join(_shares([row.labels], [1])), row.confidence)
            for row in sample.iloc[typical[:_TYPICAL]].itertuples()
        ]
        columns = [f"{name}: {size}", "Label", "Confidence"]
        blocks.append(Grid(columns, examples, f"Typical texts. The group's labels are {got}."))
    said = (
        f"{len(subjects)} group(s) of new texts are like each other, and like next to no training"
        " text. Their labels are doubtful, whatever the confidence: label some, and train again."
        if subjects
        else "No new subject was found. One with few texts, or close to a known one, can be missed."
    )
    return Section("New subjects", [said, *blocks])


def _share_shifts(tally: Tally, old: pd.DataFrame | None, self_taught: bool) -> Section:
    """Fisher's test for each class, as if there were only as many rows as different texts."""
    now = _shares((kind.labels for kind in tally.kinds), tally.kinds.values())
    if old is None:
        cells = [(name, round(x * tally.kinds.total()), x) for name, x in now.most_common()]
        return Section("Shares of the labels", [Grid(["Label", "Rows", "Share"], cells)])
    given, held_out = (_shares(old[name], old["rows"]) for name in ("labels", "held_out_labels"))
    sizes, rows = [len(old), len(set(tally.sample["text"]))], list[tuple[Any, ...]]()
    for name in (names := given | held_out | now):
        ends, share = [float(given[name]), float(held_out[name])], float(now[name])
        if self_taught and now[_HELD_BACK] > given[_HELD_BACK]:
            left = (1 - now[_HELD_BACK]) / (1 - given[_HELD_BACK])
            ends.append(share if name == _HELD_BACK else left * ends[0])
        before = np.clip(share, min(ends), max(ends))
        hits = np.round(np.multiply([before, share], sizes))
        chance = stats.fisher_exact([hits, sizes - hits]).pvalue * len(names)
        mark = ("up" if share > before else "down") * bool(chance < _CHANCE)
        rows.append((name, *ends[:2], share, mark))
    rows.sort(key=lambda row: (not row[4], -abs(row[3] - row[1])))
    marked = sum(bool(row[4]) for row in rows)
    said = (
        f"{marked or 'None'} of {len(rows)} shares shifted by more than chance allows. These are"
        " shares of predicted labels, and not of true ones."
    )
    shades = [[0.3 * bool(row[4])] * 5 for row in rows]
    columns = ["Label", "Training rows", "Cross-validated", "New rows", "Shift"]
    grid = Grid(columns, rows, _BETWEEN, shades=shades)
    return Section("Shares of the labels", [said, grid])


def _confidence(sample: pd.DataFrame, old: pd.DataFrame | None, self_taught: bool) -> Section:
    new = sample[~sample["taught"].astype(bool)].drop_duplicates("text")["confidence"]
    if len(new) < 2:
        return Section("Confidence", ["Too few of the texts are new."])
    sides, said = {"new texts": new}, f"The mean confidence of the new texts is {new.mean():.3f}."
    if old is not None:
        before = sides["training texts, cross-validated"] = old["held_out_confidence"]
        ends = old["confidence"].mean(), before.mean()
        shift = new.mean() - np.clip(new.mean(), 0 if self_taught else min(ends), max(ends))
        error = np.sqrt(before.var() / len(before) + max(new.var(), before.var()) / len(new))
        marked = abs(shift) > max(_LEAST_SHIFT, stats.norm.isf(_CHANCE / 2) * error)
        verdict = f"It {'rose' if shift > 0 else 'fell'} by more than chance allows."
        said += f" In training it was {ends[0]:.3f}, or {ends[1]:.3f} cross-validated. "
        said += verdict if marked else _SELF_TAUGHT if self_taught else "That is no clear shift."

    def draw(axes: Axes) -> None:
        for name, values in sides.items():
            weights = np.full(len(values), 1 / len(values))
            axes.hist(
                values, 20, range=(0, 1), weights=weights, histtype="step", lw=1.5, label=name
            )
        axes.set(xlabel="confidence", ylabel="share of the texts")
        axes.legend(loc="best")

    caption = "Each different text counts once, and only by a model that had not learnt its label."
    return Section("Confidence", [said, plot(draw, caption)])


def comparison(tally: Tally, run: StoredRun[ClassifierConfig], threshold: float) -> list[Section]:
    """New rows beside a run's own. Those below a confidence of `threshold` were held back."""
    if not tally.kinds:
        return []
    lacking = (
        "This model holds no training texts, as no export does, so it can find no new subjects and"
        " no shifts. For those, give --predict the whole run."
    )
    first, old, self_taught = Section("New subjects", [lacking]), None, False
    if (run.folder / WORKLIST).exists():
        first = _subjects(tally.sample, baseline := Baseline(run, tally.classifier))
        old = known if len(known := baseline.predictions(threshold)) > 1 else None
        self_taught = baseline.self_taught
    else:
        log.warning(lacking)
    return [
        first,
        _share_shifts(tally, old, self_taught),
        _confidence(tally.sample, old, self_taught),
    ]


def write(path: Path, source: str, tally: Tally, sections: list[Section]) -> None:
    subtitle = f"{source}: {tally.kinds.total():,} rows with a text, and {tally.empty:,} without."
    if len(tally.sample) < tally.kinds.total():
        subtitle += (
            " Shares and scores are of all rows. Subjects and confidence are of a random sample"
            f" of {len(tally.sample):,}, which is the same each time."
        )
    write_page(path, "New texts", subtitle, sections)
    note_output(path)
    log.info("The report is in %s", path)
