import jax.numpy as jnp
import numpy as np
from scipy import sparse

from wordlab.research.tasks.labelling import self_training


def test_a_texts_scores_come_from_the_counts_of_the_others(monkeypatch):
    monkeypatch.setattr(self_training, "_BLOCK", 21)  # several blocks, and a padded last one
    rng = np.random.default_rng(0)
    tfidf = rng.random((6, 5), np.float32) * (rng.random((6, 5)) < 0.7)
    own = rng.random((6, 3), np.float32)
    lesson = self_training.lesson(sparse.csr_array(tfidf), own, own, own, own)
    lift = self_training._count(lesson, jnp.asarray(own)) / lesson.background

    background = tfidf.sum(axis=0) / tfidf.sum()
    for text, found in enumerate(self_training._left_out(lesson, lift, jnp.asarray(own))):
        replaced = tfidf.copy()
        replaced[text] = tfidf[text].sum() * background
        wanted = tfidf[text] @ np.log1p(replaced.T @ own / background[:, None])
        np.testing.assert_allclose(found, wanted, rtol=1e-4)
