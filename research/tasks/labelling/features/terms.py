"""TF-IDF of words and their stems, for the document vectors and the keywords' model.

The classifier's SVM has another TF-IDF, in `ngrams.py`. Stored runs depend on the rules of both.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from wordlab.research.tasks.labelling.features.bags import Bags

_FEWEST_SHARED = 100


def _terms_in(bags: Bags, terms: Sequence[str]) -> sparse.csr_array:
    """Words by terms, with a 1 where the term is the word or its stem."""
    ids = {term: index for index, term in enumerate(terms)}
    forms = enumerate(zip(bags.words, bags.stems, strict=True))
    pairs = [(word, ids[term]) for word, both in forms for term in set(both) if term in ids]
    places = tuple(np.array(pairs, np.int32).reshape(-1, 2).T)
    shape = len(bags.words), len(terms)
    return sparse.csr_array((np.ones(len(pairs), np.float32), places), shape)


@dataclass(frozen=True)
class Terms:
    """The words and stems that a model knows. Its fields are JSON."""

    terms: list[str]
    frequencies: list[int]
    texts: int
    usual_length: float
    """The median number of terms in a text."""

    @classmethod
    def of(cls, bags: Bags, most: int) -> Self:
        """The commonest terms; unless the corpus is tiny, only those that texts share."""
        terms = sorted({*bags.words, *bags.stems})
        held = bags.counts @ _terms_in(bags, terms)
        frequencies = np.bincount(held.indices, minlength=len(terms))
        if (shared := int((frequencies > 1).sum())) >= _FEWEST_SHARED:
            most = min(most, shared)
        kept = np.argsort(-frequencies, kind="stable")[:most]
        length = float(np.median(np.diff(held[:, kept].indptr)))
        return cls([terms[i] for i in kept], frequencies[kept].tolist(), len(bags.texts), length)

    def factors(self, bags: Bags) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Texts by words (1 + log count) and words by terms (log rarity).

        A term of very few texts counts less, or near copies would only confirm each other.
        """
        frequencies = np.array(self.frequencies, np.float32)
        rarity = np.log((self.texts + 1) / frequencies) * (1 - 0.99 / frequencies)
        return bags.sublinear_tf(), _terms_in(bags, self.terms) @ sparse.diags_array(rarity)

    def tfidf(self, bags: Bags) -> sparse.csr_array:
        """The product of the factors. A row has length 1, or is zero if it holds no known term."""
        often, rarity = self.factors(bags)
        weights = often @ rarity
        weights.sort_indices()
        lengths = np.sqrt(weights.power(2).sum(axis=1))
        weights.data /= np.repeat(lengths, np.diff(weights.indptr))
        return weights
