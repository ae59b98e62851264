"""Texts as bags of words, their TF-IDF terms, and document vectors made from those."""

import itertools
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from wordlab.research.data.text.tokens import normalize, tokenize
from wordlab.research.tasks.labelling.segmentation import RUN, Costs, learn_costs, pieces

STEM = 5
"""A longer word also counts as its first letters, which joins its forms in most languages."""

_FEWEST_SHARED = 100

Vectors = Float[np.ndarray, "texts size"]


def plain(text: str) -> str:
    """A text without its letter case and spacing. Texts that are alike in this are equal."""
    return " ".join(normalize(text.replace("\u200b", " ").replace("\ufeff", " ")).split())


def words_of(text: str, costs: Costs) -> list[str]:
    """The tokens of a `plain` text, with `costs` cutting the scripts that have no spaces."""
    if text.isascii():
        return tokenize(text.replace("'", " "))
    unspaced = [piece for run in RUN.findall(text) for piece in pieces(run, costs)]
    return tokenize(RUN.sub(" ", text).replace("'", " ")) + unspaced


def _is_word(token: str) -> bool:
    return token.isalnum() or not (token.isascii() or unicodedata.category(token[0])[0] == "P")


class Bags:
    """The distinct texts among some rows, sorted, so that neither copies nor order matter."""

    def __init__(self, rows: Iterable[str], costs: Costs | None = None) -> None:
        """New texts are cut by the `costs` of the corpus that the model was trained on."""
        keys = list(map(plain, rows))
        self.texts = sorted(set(keys) - {""})
        places = {text: index for index, text in enumerate(self.texts)}
        self.of_row = np.array([places.get(key, -1) for key in keys], int)
        """Which text each row holds; -1 for an empty one."""
        self.copies = np.bincount(self.of_row[self.of_row >= 0], minlength=len(self.texts))
        self.first_row = np.unique(self.of_row, return_index=True)[1][int("" in keys) :]

        self.costs = learn_costs(self.texts) if costs is None else costs
        ids: defaultdict[str, int] = defaultdict(itertools.count().__next__)
        columns, counts, starts = array("i"), array("f"), [0]
        for text in self.texts:
            bag = Counter(words_of(text, self.costs))
            columns.extend(map(ids.__getitem__, bag))
            counts.extend(bag.values())
            starts.append(len(columns))
        parts = np.asarray(counts), np.asarray(columns), np.array(starts, np.int32)
        kept = np.array(list(map(_is_word, ids)), bool)
        self.words = list(itertools.compress(ids, kept))
        self.counts = sparse.csr_array(parts, (len(self.texts), len(ids)))[:, kept]
        """How often each text holds each word. Punctuation is left out."""

    @cached_property
    def ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words)}

    @cached_property
    def frequencies(self) -> Int[np.ndarray, "words"]:
        """How many texts hold each word."""
        return np.bincount(self.counts.indices, minlength=len(self.words))

    @cached_property
    def _by_word(self) -> sparse.csc_array:
        return self.counts.tocsc()

    def with_word(self, word: int) -> Int[np.ndarray, "_"]:
        return self._by_word.indices[slice(*self._by_word.indptr[word : word + 2])]

    def holding(self, phrase: str) -> list[int]:
        """The texts that may hold a `plain` phrase: they have its rarest word, and its letters."""
        ids = [self.ids.get(w, -1) for w in words_of(RUN.sub(" ", phrase), {}) if _is_word(w)]
        if -1 in ids:
            return []
        rows: Iterable[int] = range(len(self.texts))
        if ids:
            rows = self.with_word(min(ids, key=self.frequencies.__getitem__)).tolist()
        return [row for row in rows if phrase in self.texts[row]]

    def by_row(self, values: np.ndarray, empty: object) -> np.ndarray:
        """From a value for each distinct text to one for each row."""
        return np.append(values, np.array([empty], values.dtype))[self.of_row]


def _terms_in(words: Sequence[str], terms: Sequence[str]) -> sparse.csr_array:
    """A 1 where a term is a word or its stem."""
    ids = {term: index for index, term in enumerate(terms)}
    pairs = [(i, ids[t]) for i, word in enumerate(words) for t in {word, word[:STEM]} if t in ids]
    places = tuple(np.array(pairs, np.int32).reshape(-1, 2).T)
    return sparse.csr_array((np.ones(len(pairs), np.float32), places), (len(words), len(terms)))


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
        terms = sorted({*bags.words, *(word[:STEM] for word in bags.words)})
        held = bags.counts @ _terms_in(bags.words, terms)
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
        often = bags.counts.copy()
        often.data = 1 + np.log(often.data)
        frequencies = np.array(self.frequencies, np.float32)
        rarity = np.log((self.texts + 1) / frequencies) * (1 - 0.99 / frequencies)
        return often, _terms_in(bags.words, self.terms) @ sparse.diags_array(rarity)

    def tfidf(self, bags: Bags) -> sparse.csr_array:
        """The product of the factors. A row has length 1, or is zero if it holds no known term."""
        often, rarity = self.factors(bags)
        weights = often @ rarity
        weights.sort_indices()
        lengths = np.sqrt(weights.power(2).sum(axis=1))
        weights.data /= np.repeat(lengths, np.diff(weights.indptr))
        return weights


def unit(vectors: Vectors) -> Vectors:
    """Rows of length 1. A row of zeros stays one."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def latent_vectors(tfidf: sparse.csr_array, size: int, seed: int) -> Vectors:
    """Latent semantic analysis (Deerwester 1990), less the direction that all texts share."""
    from sklearn.utils.extmath import randomized_svd

    known = np.diff(tfidf.indptr) > 0
    if not known.any():
        return np.zeros((len(known), 1), np.float32)
    left, values, _ = randomized_svd(tfidf, min(size, *tfidf.shape), n_iter=3, random_state=seed)
    vectors = unit(left * values)
    return unit(vectors - vectors[known].mean(axis=0)) * known[:, None]
