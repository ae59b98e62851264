import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from wordlab.research.algorithms.vectors import unit
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.features.graph import KnnGraph
from wordlab.research.tasks.labelling.groups.topics import find_groups, typical_texts


def blobs(sizes):
    truth = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(0).normal(0, 0.1, (len(truth), 20))
    return truth, unit(np.eye(20)[truth] + noise).astype(np.float32)


@pytest.mark.parametrize("sizes", [[90, 40], [80, 70, 60, 50, 40, 30, 25]])
def test_the_number_of_groups_is_found_and_they_are_numbered_by_size(sizes):
    truth, vectors = blobs(sizes)
    assert find_groups(KnnGraph.of(vectors)).tolist() == truth.tolist()


def test_a_given_number_is_kept_and_a_text_without_a_vector_has_no_group():
    _, vectors = blobs([50, 40, 30])
    vectors[0] = 0
    groups = find_groups(KnnGraph.of(vectors), 5)
    assert groups[0] == -1 and set(groups[1:]) == set(range(5))
    with pytest.raises(InputError, match="there are 0"):
        find_groups(KnnGraph.of(0 * vectors))


def test_typical_texts_are_central_but_not_copies_of_each_other():
    _, vectors = blobs([60, 3])
    vectors[:5] = unit(vectors[:60].mean(axis=0, keepdims=True))
    chosen = typical_texts(vectors, 4)
    assert chosen[0] == 0 and all(5 <= text < 60 for text in chosen[1:])


def test_a_small_corpus_without_clear_groups_gets_enough_to_tell_something():
    vectors = unit(np.random.default_rng(0).normal(size=(366, 40))).astype(np.float32)
    assert 10 <= find_groups(KnnGraph.of(vectors)).max() + 1 <= 19


def test_the_subjects_within_a_language_are_parted():
    rng, subjects = np.random.default_rng(0), np.arange(300) % 6
    languages = subjects // 3
    vectors = np.eye(20)[subjects] + 3 * np.eye(20)[10 + languages] + rng.normal(0, 0.25, (300, 20))
    graph = KnnGraph.of(unit(vectors).astype(np.float32))
    assert find_groups(graph).max() + 1 == 2
    assert adjusted_rand_score(subjects, find_groups(graph, languages=languages)) > 0.8


@pytest.mark.slow
def test_a_large_corpus_gets_enough_groups_to_tell_something():
    rng, subjects = np.random.default_rng(0), np.arange(2400) % 12
    vectors = np.eye(30)[subjects // 3] + 0.4 * np.eye(30)[4 + subjects]
    graph = KnnGraph.of(unit(vectors + rng.normal(0, 0.22, vectors.shape)).astype(np.float32))
    assert find_groups(graph, version=1).max() + 1 == 4
    assert 8 <= find_groups(graph).max() + 1 <= 20
