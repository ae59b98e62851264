import numpy as np
import pytest
from scipy.sparse import csgraph
from sklearn.datasets import load_digits
from sklearn.metrics.pairwise import rbf_kernel

from wordlab.research.algorithms.graphs import Kernel
from wordlab.research.errors import InputError

POINTS = np.random.default_rng(0).normal(size=(60, 5))


def test_a_far_point_with_one_neighbour_is_linked_both_ways_and_not_to_itself():
    graph = Kernel(neighbors=1).graph(np.array([[0.0], [1], [2], [10]])).toarray()
    np.testing.assert_array_equal(graph, graph.T)
    assert not graph.diagonal().any()
    assert graph[2, 3] == pytest.approx(np.exp(-4) / 2)
    assert csgraph.connected_components(graph)[0] == 1


def test_a_dense_kernel_of_a_given_width_is_the_gaussian():
    expected = rbf_kernel(POINTS, gamma=1 / 2.5**2) - np.eye(len(POINTS))
    np.testing.assert_allclose(Kernel("rbf", width=2.5).graph(POINTS).toarray(), expected, 1e-5)


@pytest.mark.parametrize("kernel", [Kernel(), Kernel("rbf"), Kernel(search="faiss")], ids=str)
def test_the_unit_and_the_origin_change_no_weight_even_among_ties(kernel):
    x = load_digits().data[:400]
    for moved in (x * 1000, x / 1000, x + 1e9):
        assert abs(kernel.graph(moved) - kernel.graph(x)).max() < 1e-6


def test_a_constant_feature_changes_no_weight():
    padded = np.c_[POINTS, np.full(len(POINTS), 1e12)]
    assert abs(Kernel().graph(padded) - Kernel().graph(POINTS)).max() < 1e-6


def test_copies_of_a_point_form_no_island_and_leave_the_rest_as_it_was():
    graph = Kernel().graph(np.r_[POINTS, np.repeat(POINTS[:1], 50, axis=0)])
    assert csgraph.connected_components(graph)[0] == 1
    assert abs(graph[:60, :60] - Kernel().graph(POINTS)).max() < 1e-6


def test_points_that_are_all_the_same_are_connected():
    assert csgraph.connected_components(Kernel().graph(np.ones((20, 3))))[0] == 1


@pytest.mark.parametrize("kernel", [Kernel(), Kernel("rbf"), Kernel(width=0.01)], ids=str)
def test_a_new_point_gets_a_mean_however_far_it_lies(kernel):
    means = kernel.average(POINTS, np.full((60, 1), 7.0), np.r_[POINTS[:2], 1e30 * POINTS[:2]])
    np.testing.assert_allclose(means, 7)


def test_impossible_graphs_are_refused():
    with pytest.raises(InputError, match="40.0 GB"):
        Kernel("rbf").graph(np.zeros((100_000, 1)))
    with pytest.raises(InputError, match="only 59 others"):
        Kernel(neighbors=60).graph(POINTS)


@pytest.mark.parametrize(("copies", "noise"), [(3, 1e-5), (10, 1e-3), (11, 1e-5), (40, 1e-6)])
@pytest.mark.parametrize("kind", ["knn", "rbf"])
def test_near_copies_give_the_graph_of_exact_ones(copies, noise, kind):
    exact, kernel = np.tile(POINTS[:30], (copies, 1)), Kernel(kind, near_copies=True)
    noisy = exact + noise * np.random.default_rng(1).normal(size=exact.shape)
    assert abs(kernel.graph(noisy) - kernel.graph(exact)).max() < 20 * noise + 1e-5


@pytest.mark.parametrize("features", [1, 2, 5])
def test_dense_points_and_tight_clusters_are_no_near_copies(features):
    dense = np.random.default_rng(0).normal(size=(5000, features))
    clusters = np.arange(90)[:, None] % 3 + 1e-4 * dense[:90]
    for x in (dense, clusters):
        assert (Kernel(near_copies=True).graph(x) != Kernel().graph(x)).nnz == 0
