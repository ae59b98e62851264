import numpy as np
import pytest

from wordlab.research.tasks.labelling.learning.calibration import calibration_error


@pytest.mark.parametrize(("size", "gap"), [(20, 0), (500, 0), (500, 0.2)])
def test_the_calibration_errors_interval_holds_the_true_gap(size, gap):
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.4, 1, (200, size))
    correct = rng.random(confidence.shape) < confidence - gap
    _, low, high = np.array(list(map(calibration_error, confidence, correct))).T
    assert np.mean((low <= gap) & (gap <= high)) >= 0.95 and np.mean(high - low) < 5 / size**0.5
