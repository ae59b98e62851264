"""The report's pictures of what a confidence is worth."""

import numpy as np
from matplotlib.axes import Axes

from wordlab.research.reporting.intervals import INTERVAL, binomial, proportion
from wordlab.research.reporting.page import Section
from wordlab.research.reporting.plots import GREY, plot
from wordlab.research.tasks.labelling.learning.calibration import calibration_error
from wordlab.research.tasks.labelling.reports.evaluation import Evaluation
from wordlab.research.tasks.labelling.reports.scoring import ScoredRows

_ROWS_A_POINT = 30


def _fair_sample(evaluation: Evaluation) -> tuple[ScoredRows, str] | None:
    """Chosen rows and copies would misstate how many rows are sure, and how often rightly."""
    if new := evaluation.unseen_truth:
        firsts = np.unique(evaluation.dataset.copy_group[new.texts], return_index=True)[1]
        return new.part(firsts), f"{len(firsts):,} different texts with a true label"
    if sample := evaluation.random_sample:
        return sample, f"{len(sample.texts):,} held-out random labels"
    return None


def _unmeasured(evaluation: Evaluation) -> Section:
    new = evaluation.predictions.confidence[~evaluation.dataset.labels.known]

    def histogram(axes: Axes) -> None:
        axes.hist(new, 20, range=(0, 1), rwidth=0.9)
        axes.set(xlabel="confidence", ylabel="texts")

    caption = "Until enough random rows are labelled, the confidence is only a guide."
    return Section("Confidence", [plot(histogram, caption) if len(new) else caption])


def confidence_section(evaluation: Evaluation) -> Section:
    if not (sample := _fair_sample(evaluation)):
        return _unmeasured(evaluation)
    scored, about = sample
    order = np.argsort(-scored.confidence, kind="stable")
    confidence, correct, size = scored.confidence[order], scored.correct[order], len(order)

    def reliability(axes: Axes) -> None:
        parts = np.array_split(np.arange(size), np.clip(size // _ROWS_A_POINT, 1, 10))
        means = [confidence[part].mean() for part in parts]
        accuracy, low, high = np.array([proportion(correct[part]) for part in parts]).T
        axes.plot([0, 1], [0, 1], color=GREY)
        axes.errorbar(means, accuracy, [accuracy - low, high - accuracy], marker="o", markersize=4)
        axes.set(xlabel="confidence", ylabel="accuracy")

    def tradeoff(axes: Axes) -> None:
        counts = np.unique(np.linspace(min(10, size), size, 200).astype(int))
        shares = np.cumsum(correct)[counts - 1] / counts
        precision, low, high = np.array(list(map(binomial, shares, counts))).T
        axes.plot(counts / size, precision, marker="o" * (len(counts) < 5))
        axes.fill_between(counts / size, low, high, alpha=0.2)
        if evaluation.cutoff:
            axes.axhline(evaluation.cutoff.precision, color=GREY)
        axes.set(xlabel="share of the rows labelled, the surest first", ylabel="precision")

    error = calibration_error(confidence, correct).interval()
    captions = (
        f"On the {about}, with {INTERVAL}s. The calibration error is from {error}.",
        f"What holding back the doubtful rows brings, with its {INTERVAL}: see --min-precision.",
    )
    return Section("Confidence", list(map(plot, (reliability, tradeoff), captions)))
