from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from scipy import sparse
from sklearn import semi_supervised
from sklearn.datasets import load_digits

from wordlab.research.algorithms.graphs import Kernel
from wordlab.research.algorithms.labels import one_hot
from wordlab.research.algorithms.propagation import Propagation
from wordlab.research.tasks.spreading.disputes import disputes
from wordlab.research.train.fit import fit

METHODS = ["spreading", "propagation", "poisson"]
X, TRUTH = (part[:300] for part in load_digits(return_X_y=True))
GIVEN = np.where(np.arange(300) < 25, TRUTH, -1)


def solve(graph, given, method="spreading", **settings):
    labels = one_hot(np.asarray(given), max(given) + 1)
    loop = partial(fit, folder=Path(mkdtemp(dir=".")))
    return Propagation(method, **settings).solve(graph, labels, loop)


def chain(length):
    return sparse.diags_array([np.ones(length - 1)] * 2, offsets=[1, -1], format="csr")


@pytest.mark.slow
@pytest.mark.parametrize(
    "kernel", [Kernel(neighbors=20), Kernel("rbf", width=20)], ids=["knn", "rbf"]
)
@pytest.mark.parametrize("method", ["spreading", "propagation"])
def test_distributions_agree_with_scikit_learn_on_a_shared_graph(method, kernel):
    graph = kernel.graph(X)
    shared = {"kernel": lambda *_: graph.toarray().astype(float), "tol": 1e-7, "max_iter": 10**5}
    peer = {
        "spreading": semi_supervised.LabelSpreading(alpha=0.9, **shared),
        "propagation": semi_supervised.LabelPropagation(**shared),
    }[method]
    expected = peer.fit(X, GIVEN).label_distributions_
    np.testing.assert_allclose(solve(graph, GIVEN, method).distributions, expected, atol=1e-5)


def test_poisson_learning_agrees_with_the_papers_iteration():
    graph = Kernel(neighbors=40).graph(X).astype(float)
    degree, labels, known = graph.sum(axis=1)[:, None], one_hot(GIVEN, 10), GIVEN[:, None] >= 0
    source, u = known * (labels - labels[GIVEN >= 0].mean(axis=0, dtype=float)), 0 * labels
    for _ in range(5000):
        u = (source + graph @ u) / degree
    logits = np.log(solve(graph, GIVEN, "poisson").distributions)
    logits -= logits.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(logits / logits.std(), u / u.std(), atol=1e-3)


def test_propagation_along_a_long_chain_is_a_straight_line():
    solution = solve(chain(1001), [0, *[-1] * 999, 1], "propagation")
    np.testing.assert_allclose(solution.distributions[:, 1], np.linspace(0, 1, 1001), atol=1e-4)


def test_rows_with_tiny_scores_converge_too():
    """The scores fall by a factor of 1.6 a link, to 1e-20 in the middle."""
    given = np.array([0, *[-1] * 198, 1])
    degree = chain(200).sum(axis=1)
    system = np.eye(200) - 0.9 * chain(200).toarray() / np.sqrt(np.outer(degree, degree))
    scores = np.linalg.solve(system, one_hot(given, 2))
    expected = scores / scores.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(solve(chain(200), given).distributions, expected, atol=1e-4)


def test_rows_beyond_the_range_of_float32_take_the_nearer_label(caplog):
    solution = solve(chain(1000), [0, *[-1] * 998, 1])
    np.testing.assert_array_equal(solution.distributions.argmax(axis=1), np.arange(1000) >= 500)
    assert solution.converged and "too far from every label" in caplog.text


@pytest.mark.parametrize("kind", ["knn", "rbf"])
@pytest.mark.parametrize("method", METHODS)
def test_a_cluster_without_a_label_gets_no_class(method, kind):
    cluster = np.repeat([0, 1, 2], 30)
    x = np.random.default_rng(0).normal(size=(90, 2)) + 50 * cluster[:, None]
    given = np.full(90, -1)
    given[[0, 30]] = 0, 1
    solution = solve(Kernel(kind).graph(x), given, method)
    np.testing.assert_allclose(solution.distributions, np.eye(3)[cluster, :2], atol=1e-6)
    assert solution.converged


@pytest.mark.parametrize("method", METHODS)
def test_a_label_on_an_outlier_reaches_every_point(method):
    graph = Kernel(neighbors=1).graph(np.array([[0.0], [1], [2], [10]]))
    np.testing.assert_array_equal(solve(graph, [-1, -1, -1, 0], method).distributions, 1)


def test_stopping_short_is_reported(caplog):
    assert not solve(Kernel().graph(X), GIVEN, max_steps=3).converged
    assert "did not converge in 3 steps" in caplog.text


@pytest.mark.parametrize("method", METHODS)
def test_a_wrong_label_heads_a_short_list_of_disputes(method):
    cluster = np.repeat([0, 1], 150)
    x = np.random.default_rng(0).normal(size=(300, 2)) + 4 * cluster[:, None]
    given = np.where(np.arange(300) % 15 == 0, cluster, -1)
    given[wrong := np.linalg.norm(x, axis=1).argmin()] = 1
    graph = Kernel().graph(x)
    found = disputes(graph, given, solve(graph, given, method).distributions)
    assert found[0][:2] == (wrong, 0) and len(found) <= 2
