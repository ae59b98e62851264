"""What the held-out random labels say of the model that learnt from every label."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from wordlab.research.tasks.labelling.learning.methods import GivenLabels
from wordlab.research.tasks.labelling.learning.validation import Validation, equal_class_size

FEWEST_RANDOM = 10

_Z = 2.0
_MOST_INFLATION = 2.5
_FLATTENING = 0.7
"""A doubling of the labels brings about this much of what the last one brought."""
_EVEN_ODDS = 0.5
"""A row that is likelier wrong than right is held back, however good the others are."""
_SIGNIFICANCE = 0.05
"""The probability that the precision that was asked for is missed."""


class AccuracyEstimate(NamedTuple):
    """An accuracy, with its interval. Its fields are public, and are keys of summary.json."""

    value: float
    low: float
    high: float
    """A 95% interval."""
    rows: int
    """The random labels that it rests on."""
    with_double: float = math.nan
    """The accuracy to expect from twice as many labels."""


def _wilson(accuracy: float, rows: float, z: float) -> tuple[float, float]:
    """Wilson's score interval, `z` standard errors wide. `rows` need not be a whole number."""
    centre, scale = accuracy + z**2 / (2 * rows), 1 + z**2 / rows
    half_width = z * math.sqrt(accuracy * (1 - accuracy) / rows + (z / (2 * rows)) ** 2)
    return (centre - half_width) / scale, (centre + half_width) / scale


def sample_estimate(correct: Bool[np.ndarray, "rows"]) -> AccuracyEstimate:
    """The accuracy of a model on a random sample, none of which it learnt from."""
    accuracy = float(correct.mean())
    low, high = _wilson(accuracy, len(correct), float(special.ndtri(0.975)))
    low, high = low if correct.any() else 0.0, 1.0 if correct.all() else high
    return AccuracyEstimate(accuracy, low, high, len(correct))


def estimate_metrics(estimate: AccuracyEstimate) -> dict[str, float]:
    return {
        "estimated_accuracy": estimate.value,
        "estimated_accuracy_low": estimate.low,
        "estimated_accuracy_high": estimate.high,
    }


def in_random_sample(validation: Validation, labels: GivenLabels) -> Bool[np.ndarray, "held"]:
    """The held-out labels that are a random sample; none if they are too few to measure by."""
    random = labels.random[validation.rows] & validation.independent
    return random & (random.sum() >= FEWEST_RANDOM and equal_class_size(labels) not in (1, 2))


def estimate_accuracy(
    validation: Validation | None, labels: GivenLabels
) -> AccuracyEstimate | None:
    """The cross-validated accuracy, extrapolated along the learning curve to all the labels.

    A fold learns from fewer labels than the final model, which is therefore a little better. The
    models that learnt from half of the labels show by how much.
    """
    if validation is None or not (random_sample := in_random_sample(validation, labels)).any():
        return None
    correct = validation.correct(labels)[random_sample]
    accuracy, share = float(correct.mean()), float(validation.train_share)
    lost = np.r_[0, correct - validation.correct_with_half[random_sample]]
    drop = max(float(np.nanmean(lost)), 0)
    noise = float(np.nanvar(lost) / np.isfinite(lost).sum())
    drop *= drop**2 / (drop**2 + noise + 1e-12)
    # Each doubling removes a share of the errors.
    fall = math.log((1 - accuracy + drop + 1e-9) / (1 - accuracy + 1e-9))
    rate = _FLATTENING * min(fall, 1) / max(math.log2(2 * share), 0.5)
    value = 1 - (1 - accuracy) * math.exp(rate * math.log2(share))
    # Folds share their training texts, so they do not err independently. In simulations, that adds
    # to the variance about the share of texts whose outcome changes with the training texts.
    inflation = min(1 + float(np.nanmean(lost**2)) / (correct.var() + 1e-9), _MOST_INFLATION)
    gain, (low, high) = value - accuracy, _wilson(accuracy, len(correct) / inflation, _Z)
    low = min(max(low + gain / 2, 0), value)
    high = max(min(high + 1.5 * gain + 1 / len(correct), 1), value)  # small folds are pessimistic
    with_double = 1 - (1 - value) * math.exp(-_FLATTENING * rate)
    return AccuracyEstimate(value, low, high, len(correct), with_double)


def reliability_curve(
    confidence: Float[np.ndarray, "rows"], correct: Bool[np.ndarray, "rows"], groups: int = 5
) -> list[tuple[float, float]]:
    """The mean confidence and the accuracy of equal groups of rows, the least sure first."""
    parts = np.array_split(np.argsort(confidence, kind="stable"), min(groups, len(correct)))
    return [(float(confidence[part].mean()), float(correct[part].mean())) for part in parts]


def calibration_error(
    confidence: Float[np.ndarray, "rows"], correct: Bool[np.ndarray, "rows"]
) -> float:
    """The mean gap between confidence and accuracy, over 15 bins of equal width (Guo 2017)."""
    bins = np.minimum(confidence * 15, 14).astype(int)
    return float(np.abs(np.bincount(bins, confidence - correct)).sum() / len(correct))


class PrecisionThreshold(NamedTuple):
    """The confidence from which labels are as precise as was asked."""

    precision: float
    threshold: float
    """Above 1 where no confidence is enough."""
    labels_needed: int
    """In that case, about how many random labels would do; 0 if the model is too weak for any."""


def _reaches(hits: np.ndarray, rows: np.ndarray, precision: float) -> Bool[np.ndarray, "cuts"]:
    """Whether Clopper and Pearson's lower bound reaches the precision."""
    return special.betainc(np.maximum(hits, 1e-9), rows - hits + 1, precision) <= _SIGNIFICANCE


def precision_threshold(
    confidence: Float[np.ndarray, "rows"], correct: Bool[np.ndarray, "rows"], precision: float
) -> PrecisionThreshold:
    """The lowest threshold above which the held-out rows prove the precision."""
    fewest = math.ceil(math.log(_SIGNIFICANCE) / math.log(precision))
    if not len(correct):
        return PrecisionThreshold(precision, 2.0, fewest)
    order = np.argsort(-confidence, kind="stable")
    cuts = np.flatnonzero(np.diff(confidence[order], append=-1))  # equal rows go together
    hits, rows = np.cumsum(correct[order])[cuts], cuts + 1
    if (reached := _reaches(hits, rows, precision)).any():
        lowest = float(confidence[order][cuts[reached][-1]])
        return PrecisionThreshold(precision, max(lowest, min(precision, _EVEN_ODDS)), 0)
    # Further rows are expected to do as these did, or as their confidence says while they are few.
    expected = np.cumsum(confidence[order])[cuts] / rows
    rates = (hits + fewest * expected) / (rows + fewest)
    for size in np.geomspace(max(fewest, 1.1 * len(correct)), 100 * max(fewest, len(correct)), 60):
        more = rows * size / len(correct)
        if _reaches(rates * more, more, precision).any():
            return PrecisionThreshold(precision, 2.0, 10 * math.ceil(size / 10))
    return PrecisionThreshold(precision, 2.0, 0 if len(correct) >= fewest else fewest)
