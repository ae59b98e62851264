"""How well a confidence says how often its label is right."""

import numpy as np
from jaxtyping import Bool, Float

from wordlab.research.reporting.intervals import Proportion

_BINS = 15


def reliability_curve(
    confidence: Float[np.ndarray, "rows"], correct: Bool[np.ndarray, "rows"], groups: int = 5
) -> list[tuple[float, float]]:
    """The mean confidence and the accuracy of equal groups of rows, the least sure first."""
    parts = np.array_split(np.argsort(confidence, kind="stable"), min(groups, len(correct)))
    return [(float(confidence[part].mean()), float(correct[part].mean())) for part in parts]


def calibration_error(
    confidence: Float[np.ndarray, "rows"], correct: Bool[np.ndarray, "rows"]
) -> Proportion:
    """The mean gap between confidence and accuracy, over 15 bins of equal width (Guo 2017).

    Chance alone opens gaps. The interval reaches as far as the bins' noises may add up to.
    """
    bins, gaps = np.minimum(confidence * _BINS, _BINS - 1).astype(int), confidence - correct
    seen, expected = np.bincount(bins, gaps**2), np.bincount(bins, confidence * (1 - confidence))
    variances = np.maximum(seen, expected)
    # Each noise is the size of a normal variable. One more row might have been wholly wrong.
    noise = np.sqrt(2 / np.pi * variances).sum() + 2 * np.sqrt((1 - 2 / np.pi) * variances.sum())
    error, margin = np.abs(np.bincount(bins, gaps)).sum() / len(gaps), (noise + 1) / len(gaps)
    return Proportion(float(error), float(max(error - margin, 0)), float(min(error + margin, 1)))
