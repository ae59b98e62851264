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
