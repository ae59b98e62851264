import numpy as np
import pytest

from wordlab.research.algorithms.vectors import unit
from wordlab.research.tasks.labelling.features.graph import KnnGraph
from wordlab.research.tasks.labelling.inputs.dataset import make_dataset
from wordlab.research.tasks.labelling.review.selection import diverse_sample, margins, select_batch

BLOB = np.repeat(np.arange(8), [200, 60, 40, 30, 20, 20, 15, 15])
NONE = np.zeros(0, int)


@pytest.fixture(scope="module")
def graph():
    noise = np.random.default_rng(0).normal(0, 0.05, (len(BLOB), 16))
    return KnnGraph.of(unit(np.eye(16)[BLOB] + noise).astype(np.float32))


def test_the_first_rows_cover_even_small_clusters_the_largest_first(graph):
    chosen = diverse_sample(graph, np.arange(len(BLOB)), NONE, None, 8, 0)
    assert sorted(BLOB[chosen]) == list(range(8)) and BLOB[chosen[0]] == 0


def test_covering_goes_where_there_is_no_label_yet(graph):
    labelled = np.searchsorted(BLOB, [0, 1, 2, 3])
    candidates = np.setdiff1d(np.arange(len(BLOB)), labelled)
    assert sorted(BLOB[diverse_sample(graph, candidates, labelled, None, 4, 0)]) == [4, 5, 6, 7]


def test_later_rows_are_unsure_and_diverse(graph):
    margin = np.where(np.isin(BLOB, [4, 5, 6]), BLOB / 100, 1)
    assert sorted(BLOB[diverse_sample(graph, np.arange(len(BLOB)), NONE, margin, 3, 0)]) == [
        4,
        5,
        6,
    ]


def test_margins_are_small_for_toss_ups():
    probs = np.array([[0.5, 0.4, 0.1], [0.9, 0.1, 0.0]])
    np.testing.assert_allclose(margins(probs, False), [0.1, 0.8])
    np.testing.assert_allclose(margins(probs, True), [0, 0.8])


def offered(size, share, seed=0, vectors=None):
    """Of 30 texts that each have three near copies, the first two are labelled."""
    words = [a + b for a in "abcdef" for b in "vwxyz"]
    forms = ["where is my {}", "Where is my {}?!", "Re: where is my {}", "where is my {} #48213"]
    rows = [form.format(word) for form in forms for word in words]
    dataset = make_dataset(rows, [("a",), ("b",)] + [None] * (len(rows) - 2))
    if vectors is None:
        vectors = unit(np.random.default_rng(0).normal(size=(len(rows), 8)))
    graph, probs = KnnGraph.of(vectors.astype(np.float32)), np.full((len(rows), 2), 0.5)
    table = select_batch(dataset, graph, probs, size, share, seed).table(dataset)
    assert all(text == rows[row - 1] and not label for row, text, label, _ in table.rows)
    return [((row - 1) % len(words), drawn) for row, _, _, drawn in table.rows]


def test_no_row_is_labelled_already_or_a_near_copy_of_another():
    assert sorted(text for text, _ in offered(100, 0.3)) == list(range(2, 30))
    for vectors in (None, np.zeros((120, 4)), np.ones((120, 4)) / 2):
        texts = {text for text, _ in offered(20, 0, vectors=vectors)}
        assert len(texts) == 20 and min(texts) >= 2


def test_the_random_share_is_kept_throughout_and_does_not_depend_on_the_model():
    rows = offered(20, 0.25)
    assert [sum(d == "random" for _, d in rows[i : i + 4]) for i in range(0, 20, 4)] == [1] * 5
    drawn = [text for text, how in rows if how == "random"]
    assert drawn == [text for text, _ in offered(5, 1)] != [text for text, _ in offered(5, 1, 1)]
