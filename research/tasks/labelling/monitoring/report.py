"""The page of `--predict --report`: new subjects, and shifts in shares and confidence."""

import logging
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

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


def _shares(labels: Iterable[object], rows: Iterable[int]) -> Counter[str]:
    """Each class's share of the rows, and that of the rows without one."""
    counts, total = Counter[str](), 0
    for names, count in zip(labels, rows, strict=True):
        names = names or ["(no label)"] if isinstance(names, tuple) else ["(held back)"]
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


def _share_shifts(tally: Tally, old: pd.DataFrame | None) -> Section:
    """Fisher's test for each class, as if there were only as many rows as different texts."""
    now = _shares((kind.labels for kind in tally.kinds), tally.kinds.values())
    if old is None:
        cells = [(name, round(x * tally.kinds.total()), x) for name, x in now.most_common()]
        return Section("Shares of the labels", [Grid(["Label", "Rows", "Share"], cells)])
    before, sizes = _shares(old["labels"], old["rows"]), [len(old), len(set(tally.sample["text"]))]
    rows = []
    for name in (names := before | now):
        hits = np.round(np.multiply([before[name], now[name]], sizes))
        chance = stats.fisher_exact([hits, sizes - hits]).pvalue * len(names)
        mark = ("up" if now[name] > before[name] else "down") * bool(chance < _CHANCE)
        rows.append((name, float(before[name]), float(now[name]), mark))
    rows.sort(key=lambda row: (not row[3], -abs(row[2] - row[1])))
    marked = sum(bool(row[3]) for row in rows)
    said = (
        f"{marked or 'None'} of {len(rows)} shares shifted by more than chance allows. These are"
        " shares of predicted labels, and not of true ones."
    )
    shades = [[0.3 * bool(row[3])] * 4 for row in rows]
    grid = Grid(["Label", "Training rows", "New rows", "Shift"], rows, shades=shades)
    return Section("Shares of the labels", [said, grid])


def _confidence(sample: pd.DataFrame, old: pd.DataFrame | None) -> Section:
    new = sample[~sample["taught"].astype(bool)].drop_duplicates("text")["confidence"]
    if len(new) < 2:
        return Section("Confidence", ["Too few of the texts are new."])
    sides, said = {"new texts": new}, f"The mean confidence of the new texts is {new.mean():.3f}."
    if old is not None:
        before = sides["training texts"] = old["confidence"]
        shift, error = (
            new.mean() - before.mean(),
            np.sqrt(before.var() / len(before) + max(new.var(), before.var()) / len(new)),
        )
        marked = abs(shift) > max(_LEAST_SHIFT, stats.norm.isf(_CHANCE / 2) * error)
        verdict = f"It {'rose' if shift > 0 else 'fell'} by more than chance allows."
        said += f" In training it was {before.mean():.3f}. "
        said += verdict if marked else "That is no clear shift."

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
    first, old = Section("New subjects", [lacking]), None
    if (run.folder / WORKLIST).exists():
        first = _subjects(tally.sample, baseline := Baseline(run, tally.classifier))
        old = known if len(known := baseline.predictions(threshold)) > 1 else None
    else:
        log.warning(lacking)
    return [first, _share_shifts(tally, old), _confidence(tally.sample, old)]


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
