import numpy as np
import pytest
from scipy import stats

from wordlab.research.reporting.intervals import proportion


@pytest.mark.parametrize(("hits", "rows"), [(0, 3), (4, 4), (7, 10), (180, 200)])
def test_independent_rows_get_the_exact_binomial_interval(hits, rows):
    exact = stats.binomtest(hits, rows).proportion_ci()
    assert proportion(np.arange(rows) < hits) == pytest.approx((hits / rows, *exact))


def test_copies_add_no_evidence():
    right, copied = np.arange(20) < 15, np.arange(100) % 20
    assert proportion(right[copied], groups=copied) == pytest.approx(proportion(right))


@pytest.mark.parametrize("sentences", [4, 100])
def test_the_interval_holds_where_a_sentences_entities_go_wrong_together(sentences):
    rng = np.random.default_rng(0)
    totals = rng.integers(1, 7, (400, sentences))
    hits = rng.binomial(totals, rng.beta(2, 0.5, totals.shape))
    _, low, high = np.array(list(map(proportion, hits, totals))).T
    assert np.mean((low <= 0.8) & (high >= 0.8)) >= 0.93
    assert np.mean(high - low) < 1.7 / sentences**0.5


def test_nothing_measured_is_no_figure():
    assert proportion(np.zeros(3), np.zeros(3)).cells() == (None, None)
