"""What the held-out random labels say of the model that learnt from every label."""

import bisect
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special

from wordlab.research.reporting.intervals import Proportion
from wordlab.research.tasks.labelling.learning.methods import GivenLabels
from wordlab.research.tasks.labelling.learning.validation import Validation, equal_class_size

FEWEST_RANDOM = 10
FEWEST_TO_FORECAST = 100

_Z = 2.0
_MOST_INFLATION = 2.5
_WIDENING = 1.25
"""Of an interval, where the folds do not err independently and it is not measured how far."""
_FLATTENING = 0.7
"""A doubling of the labels brings about this much of what the last one brought."""
_EVEN_ODDS = 0.5
"""A row that is likelier wrong than right is held back, however good the others are."""
_SIGNIFICANCE = 0.05
"""The probability that the precision that was asked for is missed, over the whole search."""


class AccuracyEstimate(NamedTuple):
    """An accuracy, with its interval. Its fields are public, and are keys of summary.json."""

    value: float
    low: float
    high: float
    """A 95% interval."""
    rows: int
    """The random labels that it rests on."""
    with_double: float = math.nan
    """The accuracy to expect from twice as many labels; NaN with too few random ones to tell."""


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
    sample = labels._replace(random=np.isin(np.arange(len(labels.known)), validation.rows[random]))
    too_few_a_class = {equal_class_size(labels), equal_class_size(sample)} & {1, 2}
    return random & (random.sum() >= FEWEST_RANDOM and not too_few_a_class)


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
    supported = gain_with_double(validation, labels) is not None
    return AccuracyEstimate(value, low, high, len(correct), with_double if supported else math.nan)


def of_final_model(score: Proportion, train_share: float) -> Proportion:
    """The interval of a score of the folds, widened to hold for the model that learnt from all.

    That model is better, but its errors fall no faster than the labels grow.
    """
    value, low, high = score
    low, high = value - _WIDENING * (value - low), value + _WIDENING * (high - value)
    return Proportion(value, max(low, 0), min(high + (1 - value) * (1 - train_share), 1))


def gain_with_double(validation: Validation, labels: GivenLabels) -> tuple[float, float] | None:
    """The least and the most accuracy that twice as many labels should add.

    The range is the interval of what the last doubling brought: all of it, or a small part.
    """
    lost = validation.correct(labels) - validation.correct_with_half
    lost = lost[in_random_sample(validation, labels) & np.isfinite(lost)]
    if len(lost) < FEWEST_TO_FORECAST:
        return None
    margin = _Z * math.sqrt(np.sum(lost**2) + 1) / len(lost)
    doublings = max(math.log2(2 * validation.train_share), 0.5)
    least, most = (lost.mean() - margin) * _FLATTENING / 2, max(lost.mean(), 0) + margin
    return float(max(least, 0) / doublings), float(most / doublings)


class PrecisionThreshold(NamedTuple):
    """The confidence from which labels are as precise as was asked."""

    precision: float
    threshold: float
    """Above 1 where no confidence is enough."""
    labels_needed: int
    """In that case, about how many random labels would do; 0 if the model is too weak for any."""


def fewest_for(precision: float) -> int:
    """The random labels that prove a precision if the model gets every one right."""
    return math.ceil(math.log(_SIGNIFICANCE) / math.log(precision))


def reaches(hits: np.ndarray, rows: np.ndarray, precision: float) -> Bool[np.ndarray, "cuts"]:
    """Whether Clopper and Pearson's lower bound reaches the precision."""
    return special.betainc(np.maximum(hits, 1e-9), rows - hits + 1, precision) <= _SIGNIFICANCE


def _cuts_to_test(
    confidence: Float[np.ndarray, "rows"], precision: float
) -> Int[np.ndarray, "cuts"]:
    """How many of the surest rows each test takes, in order. `confidence` is sorted, falling.

    The first test that fails ends the search, so none should fail for want of rows. They begin
    where the confidences expect the clearest pass, and each is the first to allow one more error.
    """
    from scipy import stats  # here, as it is slow to import

    rows = np.flatnonzero(np.diff(confidence, append=-1)) + 1  # equal rows go together
    errors = stats.binom.ppf(_SIGNIFICANCE, rows, 1 - precision)
    errors -= ~reaches(rows - errors, rows, precision)
    useful = (errors >= 0) & ((np.diff(errors, prepend=-1) > 0) | (rows == len(confidence)))
    if not len(rows := rows[useful]):
        return rows
    to_spare = errors[useful] + 0.5 - np.cumsum(1 - confidence)[rows - 1]
    return rows[np.argmax(to_spare / np.sqrt(rows)) :]


def _labels_needed(
    confidence: Float[np.ndarray, "rows"], hits: Int[np.ndarray, "rows"], precision: float
) -> int:
    """Further rows are expected to do as these did, or as their confidence says while few."""
    fewest, have = fewest_for(precision), len(hits)

    rows = np.flatnonzero(np.diff(confidence, append=-1)) + 1
    rates = (hits[rows - 1] + fewest * np.cumsum(confidence)[rows - 1] / rows) / (rows + fewest)

    def enough(size: float) -> bool:
        more = rows * size / max(have, 1)
        return bool(reaches(rates * more, more, precision).any())

    sizes = np.geomspace(max(fewest, 1.1 * have), 100 * max(fewest, have), 60)
    if enough(sizes[-1]):
        needed = sizes[bisect.bisect(sizes, False, key=enough)]
        unit = 10 ** max(int(math.log10(needed)), 1)  # not even the first digit is sure
        return unit * math.ceil(needed / unit)
    return 0 if have >= fewest else fewest


def precision_threshold(
    confidence: Float[np.ndarray, "rows"], correct: Bool[np.ndarray, "rows"], precision: float
) -> PrecisionThreshold:
    """The lowest threshold above which independent held-out rows prove the precision.

    Ever lower ones are tested, in an order that the outcomes have no say in, until one fails. So
    the whole search runs the risk of a single test (Angelopoulos et al. 2021, "Learn then Test").
    """
    order = np.argsort(-confidence, kind="stable")
    confidence, hits = confidence[order], np.cumsum(correct[order])
    rows = _cuts_to_test(confidence, precision)
    passed = rows[np.logical_and.accumulate(reaches(hits[rows - 1], rows, precision))]
    if not len(passed):
        return PrecisionThreshold(precision, 2.0, _labels_needed(confidence, hits, precision))
    lowest = float(confidence[passed[-1] - 1])
    return PrecisionThreshold(precision, max(lowest, min(precision, _EVEN_ODDS)), 0)
