import numpy as np
import pytest
from scipy import stats

from wordlab.research.reporting.intervals import Proportion
from wordlab.research.tasks.labelling.learning.estimates import (
    estimate_accuracy,
    gain_with_double,
    of_final_model,
    precision_threshold,
)
from wordlab.research.tasks.labelling.learning.methods import GivenLabels
from wordlab.research.tasks.labelling.learning.validation import Validation


def validated(correct, random=True, with_half=None, share=0.8):
    size, ones = len(correct), np.ones(len(correct), bool)
    targets = np.tile([True, False], (size, 1))
    half = np.float64(correct if with_half is None else with_half)
    predicted = np.c_[correct, ~correct]
    validation = Validation(np.arange(size), ones, predicted, ones, ones, half, share, [], [])
    return validation, GivenLabels(["a", "b"], False, targets, ones, ones & random)


def estimate(*arguments, **options):
    return estimate_accuracy(*validated(*arguments, **options))


def assert_kept_in_95_percent(kept):
    assert stats.binomtest(int(np.sum(kept)), len(kept), 0.95, "less").pvalue > 0.01


@pytest.mark.parametrize(("size", "truth"), [(20, 0.7), (100, 0.97), (400, 0.85)])
def test_the_interval_holds_the_truth(size, truth):
    draws = [estimate(correct) for correct in np.random.default_rng(0).random((400, size)) < truth]
    assert 0.93 <= np.mean([draw.low <= truth <= draw.high for draw in draws]) < 1


def test_an_unstable_learner_gets_a_wider_interval():
    rows = np.arange(400)
    steady, unstable = estimate(rows < 200), estimate(rows < 200, with_half=np.roll(rows < 200, 50))
    assert unstable.value == pytest.approx(steady.value)
    assert unstable.high - unstable.low == pytest.approx(2**0.5 * (steady.high - steady.low), 0.02)


def test_only_random_labels_count():
    correct = np.arange(100) < 40
    assert estimate(correct, np.arange(100) < 50).value == pytest.approx(0.8)
    assert estimate(correct, np.arange(100) < 9) is None


def test_a_rising_curve_lifts_the_estimate_above_the_folds_accuracy():
    rows = np.arange(1000)
    rising = estimate(rows < 800, with_half=rows < 760)
    assert 0.805 < rising.value < 0.82 < rising.with_double < 0.86
    assert estimate(rows < 800, with_half=rows < 760, share=0.99).value < 0.801


def test_the_interval_of_the_folds_f1_leaves_room_for_a_better_final_model():
    halves, tenths = (of_final_model(Proportion(0.6, 0.56, 0.64), share) for share in (0.5, 0.9))
    assert halves.low == tenths.low < 0.56 and 0.68 < tenths.high < 0.7 < 0.8 < halves.high


def test_a_promised_precision_is_kept_without_holding_back_much_more_than_it_must():
    rng, thresholds = np.random.default_rng(0), []
    for _ in range(200):
        confidence = rng.uniform(0.5, 1, 3000)  # so the precision above t is (1 + t) / 2
        thresholds.append(
            precision_threshold(confidence, rng.random(3000) < confidence, 0.9).threshold
        )
    assert_kept_in_95_percent(np.array(thresholds) >= 0.8)
    assert np.median(thresholds) < 0.85


@pytest.mark.slow
def test_the_whole_search_runs_the_risk_of_one_test():
    """Every threshold is just short of the precision, so each test is a chance to be wrong."""
    rng, confidence = np.random.default_rng(0), np.linspace(1, 0.7, 400)
    draws = rng.random((1500, 400)) < 0.899
    assert_kept_in_95_percent([precision_threshold(confidence, d, 0.9)[1] > 1 for d in draws])


def test_a_few_wrong_labels_among_the_surest_rows_do_not_stop_the_search():
    confidence, correct = np.linspace(1, 0.97, 1000), np.arange(1000) >= 3
    assert precision_threshold(confidence, correct, 0.95).threshold == 0.97


def test_a_forecast_is_a_range_and_needs_enough_random_labels():
    rows = np.arange(1000)
    least, most = gain_with_double(*validated(rows < 800, with_half=rows < 740))
    assert 0 < least < 0.03 and 0.06 < most < 0.12
    least, most = gain_with_double(*validated(rows < 800, with_half=np.roll(rows < 800, 50)))
    assert least == 0 and 0.01 < most < 0.04
    few = validated(rows[:200] % 3 > 0, rows[:200] < 60)
    assert gain_with_double(*few) is None and np.isnan(estimate_accuracy(*few).with_double)


def test_sure_rows_do_not_carry_a_row_that_is_probably_wrong():
    confidence = np.r_[np.full(990, 0.99), np.full(10, 0.1)]
    assert precision_threshold(confidence, confidence > 0.5, 0.95).threshold == 0.5


def test_too_few_labels_say_how_many_are_needed():
    def perfect(size):
        return precision_threshold(np.full(size, 0.9999), np.ones(size, bool), 0.95)

    assert perfect(59).threshold < 1 < perfect(58).threshold
    assert perfect(0).labels_needed == 59 and 59 <= perfect(20).labels_needed <= 70
    assert precision_threshold(np.full(500, 0.7), np.arange(500) < 350, 0.95)[1:] == (2, 0)


def test_the_labels_needed_have_one_digit():
    needed = precision_threshold(np.full(300, 0.91), np.arange(300) < 273, 0.9).labels_needed
    assert needed > 1000 and len(str(needed).rstrip("0")) == 1
