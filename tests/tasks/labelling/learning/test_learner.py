import numpy as np
import pytest
from scipy import sparse, special
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

from wordlab.research.algorithms.vectors import unit
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.graph import KnnGraph, smooth
from wordlab.research.tasks.labelling.features.matrix import FeatureMatrix
from wordlab.research.tasks.labelling.features.ngrams import NgramVectorizer
from wordlab.research.tasks.labelling.learning.blend import Blend
from wordlab.research.tasks.labelling.learning.svm import LinearSVM
from wordlab.research.tasks.labelling.learning.validation import balanced_folds, make_folds
from wordlab.research.train.fit import fit


def written_out(features):
    parts = features.terms, features.words @ features.char_ngrams
    return np.hstack([*(part.toarray() for part in parts), features.dense])


def test_the_svm_ends_where_liblinear_does_and_ignores_the_texts_left_out():
    rng = np.random.default_rng(0)
    shapes = (60, 30), (60, 12), (12, 20)
    parts = (sparse.csr_array(np.float32(rng.random(s) * (rng.random(s) < 0.2))) for s in shapes)
    features = FeatureMatrix(*parts, np.c_[rng.normal(size=(60, 3)), np.ones(60)].astype("f"))
    labels, used = rng.integers(3, size=60), np.arange(60) < 45
    dual_coef = LinearSVM(features, np.eye(3, dtype=bool)[labels]).train(used, 2.0, fit, 1e-7)

    oracle = LinearSVC(C=0.25, fit_intercept=False, tol=1e-8)
    oracle.fit(written_out(features)[used], labels[used])
    np.testing.assert_allclose(features.transpose_dot(dual_coef), oracle.coef_.T, atol=3e-3)
    assert not dual_coef[~used].any()


def test_character_ngrams_in_factors_are_scikit_learns():
    bags = BagOfWords(["cards arrive", "my card arrived", "lost my pin", "a pin code", "späť"])
    features = NgramVectorizer.fit(bags, 2).transform(bags)
    ours = (features.words @ features.char_ngrams).toarray()
    oracle = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), strip_accents="unicode")
    theirs = oracle.fit_transform(bags.texts).toarray()
    np.testing.assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-5)


def test_a_texts_features_do_not_depend_on_the_texts_beside_it():
    texts = ["我要退款", "密码忘了怎么办", "refund my card!", "card, my refund", "?", "x" * 500]
    ngrams = NgramVectorizer.fit(bags := BagOfWords(texts), 2)
    together = written_out(ngrams.transform(bags))
    for text, row in zip(texts, bags.text_of_row, strict=True):
        alone = written_out(ngrams.transform(BagOfWords([text], bags.costs)))
        np.testing.assert_allclose(alone[0], together[row], atol=1e-6)
        assert alone.any()
    forward, backward = written_out(ngrams.transform(BagOfWords(["要退款", "款退要"], bags.costs)))
    assert not np.allclose(forward, backward)


def test_smoothing_solves_its_equation_and_new_texts_join_their_cluster():
    rng = np.random.default_rng(0)
    centres = unit(rng.normal(size=(2, 30)))
    points = unit(centres[np.arange(240) % 2] + rng.normal(0, 0.15, (240, 30))).astype("f")
    graph = KnnGraph.of(points[:200])
    walk = graph.adjacency.toarray() / graph.adjacency.sum(axis=1)[:, None]
    exact = np.linalg.solve(np.eye(200) - 0.9 * walk, 0.1 * graph.vectors)
    assert (
        np.abs(smooth(graph.adjacency, graph.vectors) - exact).mean() < 0.1 * np.abs(exact).mean()
    )
    placed = graph.smoothed_anchors.transform(points[200:], np.full(40, -1))
    likeness = [np.sum(new * centres[np.arange(40) % 2], axis=1) for new in (placed, points[200:])]
    assert likeness[0].min() > 0.9 > likeness[1].mean()


def test_the_blend_finds_the_true_weight_and_drops_a_useless_method():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(2, 3000, 4)).astype("f")
    targets = np.eye(4, dtype=bool)[np.argmax(3 * scores[0] + rng.gumbel(size=(3000, 4)), axis=1)]
    names = ["svm", "graph"]
    blend = Blend.prior(names, targets, None, False).fit(names, scores, targets)
    np.testing.assert_allclose(blend.weights[:, 0], [3, 0], atol=0.2)


def test_a_class_with_keywords_but_no_label_keeps_its_texts():
    targets = np.eye(3, dtype=bool)[np.arange(200) % 2]
    said = np.log(np.where(targets, 0.98, 0.01))
    blend = Blend.prior(["svm", "keywords"], targets, said, False)
    keywords = np.log([[0.05, 0.05, 0.9], [0.9, 0.05, 0.05]])
    total = np.array([[0, 1, -5], [-4, 4, -5]]) + keywords
    assert blend.probabilities(total, keywords).argmax(axis=1).tolist() == [2, 1]


def test_a_rare_and_hard_label_gets_a_lower_threshold_than_an_easy_one():
    logits = np.random.default_rng(0).normal(size=(2000, 2)) * [8, 1.5] - [0, 3]
    blend = Blend.prior(["svm"], np.ones((1, 2), bool), None, True)
    easy, hard = blend.with_thresholds(special.expit(logits)).thresholds
    assert 0.45 < easy <= 0.5 and 0.1 < hard < 0.25


@pytest.mark.parametrize("size", [12, 3000, 100_000])
def test_folds_keep_groups_together_and_hold_out_every_random_label(size):
    groups, random = np.arange(size) // 2, np.arange(size) % 1000 == 7
    fold, half, independent = make_folds(groups, random, 0)
    assert (fold[::2] == fold[1::2]).all() and (half[::2] == half[1::2]).all()
    assert (fold[random] >= 0).all() and (fold >= 0).sum() == min(size, 10_000)
    assert np.bincount(fold[fold >= 0]).max() <= size / 5
    assert independent.sum() == size / 2 and independent[random].all()


def test_balanced_folds_do_not_depend_on_the_order_of_the_classes():
    targets = np.random.default_rng(0).permutation(np.tile(np.eye(5, dtype=bool), (3, 1)))
    renamed = balanced_folds(targets[:, [1, 0, 4, 2, 3]], 0)
    np.testing.assert_equal(tuple(renamed), tuple(balanced_folds(targets, 0)))
