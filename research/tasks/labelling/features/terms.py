"""TF-IDF of words and their stems, for the document vectors and the keywords' model.

The classifier's SVM has another TF-IDF, in `ngrams.py`. Stored runs depend on the rules of both.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords

_FEWEST_SHARED = 100


def _terms_in(bags: BagOfWords, terms: Sequence[str]) -> sparse.csr_array:
    """Words by terms, with a 1 where the term is the word or its stem."""
    ids = {term: index for index, term in enumerate(terms)}
    forms = enumerate(zip(bags.words, bags.stems, strict=True))
    pairs = [(word, ids[term]) for word, both in forms for term in set(both) if term in ids]
    places = tuple(np.array(pairs, np.int32).reshape(-1, 2).T)
    shape = len(bags.words), len(terms)
    return sparse.csr_array((np.ones(len(pairs), np.float32), places), shape)


@dataclass(frozen=True)
class TermVectorizer:
    """A vocabulary of words and stems. Runs store it as JSON, under its fields' names."""

    terms: list[str]
    frequencies: list[int]
    """Each term's document frequency."""
    texts: int
    """The size of the corpus."""
    usual_length: float
    """The median number of terms in a text."""

    @classmethod
    def fit(cls, bags: BagOfWords, max_terms: int) -> Self:
        """The commonest terms; unless the corpus is tiny, only those that texts share."""
        terms = sorted({*bags.words, *bags.stems})
        term_counts = bags.counts @ _terms_in(bags, terms)
        frequencies = np.bincount(term_counts.indices, minlength=len(terms))
        if (shared := int((frequencies > 1).sum())) >= _FEWEST_SHARED:
            max_terms = min(max_terms, shared)
        kept = np.argsort(-frequencies, kind="stable")[:max_terms]
        length = float(np.median(np.diff(term_counts[:, kept].indptr)))
        return cls([terms[i] for i in kept], frequencies[kept].tolist(), len(bags.texts), length)

    def factors(self, bags: BagOfWords) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Texts by words (sublinear tf), and words by terms (idf).

        A term of very few texts counts less, or near copies would only confirm each other.
        """
        frequencies = np.array(self.frequencies, np.float32)
        idf = np.log((self.texts + 1) / frequencies) * (1 - 0.99 / frequencies)
        return bags.sublinear_tf(), _terms_in(bags, self.terms) @ sparse.diags_array(idf)

    def transform(self, bags: BagOfWords) -> sparse.csr_array:
        """The product of the factors. A row has length 1, or is zero if it holds no known term."""
        tf, idf = self.factors(bags)
        weights = tf @ idf
        weights.sort_indices()
        lengths = np.sqrt(weights.power(2).sum(axis=1))
        weights.data /= np.repeat(lengths, np.diff(weights.indptr))
        return weights
