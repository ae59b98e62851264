import faiss
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

from wordlab.research.algorithms import neighbors
from wordlab.research.algorithms.neighbors import nearest

DIGITS = load_digits().data + np.random.default_rng(0).normal(0, 0.1, (1797, 64))


def test_faiss_finds_nearly_all_true_neighbours_with_their_distances():
    points, queries = DIGITS[:1500] + 1e4, DIGITS[1500:] + 1e4
    squared = cdist(queries, points, "sqeuclidean")
    true = squared.argsort(axis=1)[:, :5]
    np.testing.assert_array_equal(nearest(points, queries, 5, "exact").ids, true)
    found = nearest(points, queries, 5, "faiss")
    assert np.mean(found.ids == true) > 0.97
    np.testing.assert_allclose(found.squared, np.take_along_axis(squared, found.ids, 1), 1e-3)


def test_the_number_of_threads_changes_no_bit(monkeypatch):
    monkeypatch.setattr(neighbors, "_SLICE", 300)
    answers = []
    for threads in (1, 3):
        monkeypatch.setattr(faiss, "omp_get_max_threads", lambda threads=threads: threads)
        answers.append(nearest(DIGITS, DIGITS, 5, "faiss"))
    np.testing.assert_array_equal(*answers)


def test_a_query_whose_cells_are_too_small_still_gets_all_its_neighbours(monkeypatch):
    monkeypatch.setattr(neighbors, "_PROBES", 1)
    points = np.random.default_rng(0).standard_cauchy((2000, 6))
    ids = nearest(points, points, 10, "faiss").ids
    assert ids.min() >= 0 and all(len(set(row)) == 10 for row in ids)


@pytest.mark.parametrize("gap, searched_again", [(0, False), (1e6, True)])
def test_many_points_are_searched_exactly_also_where_float32_cannot_tell(
    monkeypatch, gap, searched_again
):
    monkeypatch.setattr(neighbors, "MOST_EXACT", 100)
    again, exact = [], neighbors._exact
    monkeypatch.setattr(neighbors, "_exact", lambda *given: again.append(1) or exact(*given))
    points = DIGITS + gap * (np.arange(len(DIGITS)) % 2)[:, None] * np.eye(64)[0]
    for queries in (points, points[:50] + 0.5):
        squared, found = cdist(queries, points, "sqeuclidean"), nearest(points, queries, 5, "exact")
        np.testing.assert_allclose(found.squared, np.sort(squared)[:, :5], atol=0.01)
        np.testing.assert_allclose(
            np.take_along_axis(squared, found.ids, 1), found.squared, atol=0.01
        )
    assert bool(again) == searched_again
