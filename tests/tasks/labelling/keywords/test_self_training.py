import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax

from wordlab.research.tasks.labelling.features.whitening import Whitening
from wordlab.research.tasks.labelling.keywords import self_training
from wordlab.research.train.fit import fit


def test_a_texts_scores_come_from_the_counts_of_the_others(monkeypatch):
    monkeypatch.setattr(self_training, "_BLOCK", 21)  # several blocks, and a padded last one
    rng = np.random.default_rng(0)
    tfidf = rng.random((6, 5), np.float32) * (rng.random((6, 5)) < 0.7)
    own = rng.random((6, 3), np.float32)
    lesson = self_training.make_problem(sparse.csr_array(tfidf), own, own, own, own)
    lift = self_training._count(lesson, jnp.asarray(own)) / lesson.background

    background = tfidf.sum(axis=0) / tfidf.sum()
    for text, found in enumerate(self_training._left_out(lesson, lift, jnp.asarray(own))):
        replaced = tfidf.copy()
        replaced[text] = tfidf[text].sum() * background
        wanted = tfidf[text] @ np.log1p(replaced.T @ own / background[:, None])
        np.testing.assert_allclose(found, wanted, rtol=1e-4)


def oracle_round(tfidf, labels, anchor, votes, density, known, vectors, hyper):
    """One round with dense float64 matrices, in which every left-out model is fitted anew."""
    texts, classes = labels.shape
    targets = labels ** hyper["sharpness"] + (hyper["anchor"] + anchor) * votes
    targets[known.any(axis=1)] = 3 * known[known.any(axis=1)]
    background = tfidf.sum(axis=0) / tfidf.sum()

    def log_lifts(corpus):
        counts = corpus.T @ targets
        return np.log1p(counts / counts.sum(axis=0) / background[:, None])

    def ridge(x, y):
        return np.linalg.solve(x.T @ x + 2 * np.eye(x.shape[1]), x.T @ y)

    words, meanings = np.zeros((2, texts, classes))
    centred = targets - targets.mean(axis=0)
    for text in range(texts):
        others = np.arange(texts) != text
        corpus = np.where(others[:, None], tfidf, tfidf[text].sum() * background)
        words[text] = tfidf[text] @ log_lifts(corpus)
        if vectors is not None:
            meanings[text] = vectors[text] @ ridge(vectors[others], centred[others])
    words, meanings = (x - x.mean(axis=1, keepdims=True) for x in (words, meanings))

    share = hyper.get("features_share", 0)
    word_scale = (1 - share) * min(hyper["spread"] / words.std(), 30)
    meaning_scale = share * hyper["spread"] / meanings.std() if share else 0
    bias = hyper["prior"] * np.log((labels.sum(axis=0) + 1) / (texts + classes))
    scores = word_scale * words + meaning_scale * meanings + bias

    voted, probs = votes.any(axis=1), softmax(scores, axis=1)
    observed = probs[voted, votes[voted].argmax(axis=1)].mean()
    by_chance = votes[voted].mean(axis=0) @ probs.mean(axis=0)
    kappa = (observed - by_chance) / (1 - by_chance)
    anchor = (1 / np.clip(kappa, 0.1, 1) - 1) ** 2
    bonus = hyper["bonus"] * (1 + anchor)
    after = softmax(scores + bonus * density, axis=1)
    weights = {"terms": word_scale * log_lifts(tfidf), "bias": bias, "bonus": bonus}
    if vectors is not None:
        weights["fitted"] = meaning_scale * vectors @ ridge(vectors, centred)
    return after, anchor, kappa, weights


@pytest.mark.parametrize("with_features", [False, True])
def test_whole_rounds_agree_with_a_dense_oracle(with_features):
    rng, truth = np.random.default_rng(0), np.arange(18) % 3
    topical = truth[:, None] == np.arange(12) % 3
    tfidf = rng.random((18, 12)) * (rng.random((18, 12)) < 0.3 + 0.4 * topical)
    classes, rows = np.eye(3)[truth], np.arange(18)[:, None]
    labels = softmax(rng.normal(size=(18, 3)) + 1.5 * classes, axis=1)
    votes, known = classes * (rows < 9), np.roll(classes, 1, axis=1) * (rows == 17)
    density, vectors, features = 0.01 * votes, None, None
    if with_features:
        raw = rng.normal(size=(18, 4)) + np.eye(4)[truth]
        whitening = Whitening.fit(raw)
        vectors, features = whitening.centred(raw), whitening.whitened(raw)
    problem = self_training.make_problem(
        sparse.csr_array(tfidf.astype("f")), labels, votes, density, known, features
    )
    settings = self_training.schedule(2, with_features)
    fitted = fit(self_training.SELF_TRAINING, None, problem, settings)

    anchor = 0
    for record in fitted.history[-2:]:
        before = labels
        labels, anchor, kappa, weights = oracle_round(
            tfidf, labels, anchor, votes, density, known, vectors, settings.hyper
        )
        assert 0.1 < kappa < 1  # so the anchor is neither clipped nor zero
        assert record["agreement"] == pytest.approx(kappa, rel=1e-3)
        assert record["changed"] == pytest.approx(np.mean(labels.argmax(1) != before.argmax(1)))
    found = dict(fitted.weights[0])
    if with_features:
        found["fitted"] = features @ found["features"]
    for name, wanted in weights.items():
        np.testing.assert_allclose(found[name], wanted, rtol=2e-3, atol=1e-3, err_msg=name)
