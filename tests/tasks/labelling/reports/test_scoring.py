import numpy as np
import pytest

from wordlab.research.tasks.labelling.reports.scoring import ScoredRows


def f1_scores(truth, predicted, unnamed=(0, 0, 0)):
    rows = np.arange(3), np.array(truth, bool), np.array(unnamed), np.array(predicted, bool)
    return tuple(ScoredRows(*rows, np.ones(3)).f1_scores().values())


def test_f1_leaves_out_absent_classes_and_counts_labels_that_name_no_class():
    truth, predicted = [[1, 0, 0], [1, 1, 0], [0, 0, 0]], [[1, 0, 0], [0, 1, 0], [0, 0, 0]]
    assert f1_scores(truth, predicted) == pytest.approx((4 / 5, (2 / 3 + 1) / 2))
    assert f1_scores(truth, predicted, (0, 0, 1)) == pytest.approx((4 / 6, (2 / 3 + 1 + 0) / 3))
    assert f1_scores([[1], [1], [0]], [[1], [0], [0]]) == pytest.approx((2 / 3, 2 / 3))
    assert f1_scores([[0]] * 3, [[0]] * 3) == (1, 1)


def test_macro_f1_is_measured_only_where_the_classes_have_rows_enough():
    def intervals(size):
        rows = np.arange(size)
        truth = np.eye(4, dtype=bool)[rows % 4]
        return ScoredRows(
            rows, truth, 0 * rows, truth ^ (rows % 7 == 0)[:, None], rows
        ).f1_intervals()

    assert list(intervals(16)) == ["micro_f1"]
    few, many = (intervals(size)["macro_f1"] for size in (28, 2800))
    assert few.low < many.low < many.value < many.high < few.high and many.high - many.low < 0.05
