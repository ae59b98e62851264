"""Document vectors that need no download: latent semantic analysis (Deerwester 1990)."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from wordlab.research.algorithms.vectors import Vectors, unit
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.terms import TermVectorizer

_SIZE, _SAMPLE = 100, 30_000


class LSA(NamedTuple):
    """A truncated SVD of the TF-IDF matrix, fitted to a sample of the texts."""

    terms: TermVectorizer
    axes: Float[np.ndarray, "terms size"]
    mean: Float[np.ndarray, "size"]

    @classmethod
    def fit(cls, bags: BagOfWords, terms: TermVectorizer, seed: int) -> Self:
        from sklearn.utils.extmath import randomized_svd

        sample = np.random.default_rng(seed).permutation(len(bags.texts))[:_SAMPLE]
        tfidf = terms.transform(bags)[np.sort(sample)]
        if not tfidf.nnz:
            return cls(terms, np.zeros((len(terms.terms), 1), np.float32), np.zeros(1, np.float32))
        size = min(_SIZE, *tfidf.shape)
        axes = randomized_svd(tfidf, size, n_iter=3, random_state=seed)[2].T
        return cls(terms, axes, unit(tfidf @ axes)[np.diff(tfidf.indptr) > 0].mean(axis=0))

    def transform(self, bags: BagOfWords) -> Vectors:
        """Centred and of length 1; zero for a text without a known term."""
        vectors = unit(self.terms.transform(bags) @ self.axes)
        return unit(vectors - self.mean) * vectors.any(axis=1, keepdims=True)
