"""The distinct texts of a corpus, with the counts of their words."""

import itertools
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import regex
from jaxtyping import Int
from scipy import sparse

from wordlab.research.data.text.boilerplate import NO_BOILERPLATE, Boilerplate
from wordlab.research.data.text.spelling import JOINERS, SpellingVersion, plain, unmarked
from wordlab.research.data.text.tokens import tokenize
from wordlab.research.tasks.labelling.features.segmentation import (
    UNSPACED_RUN,
    Costs,
    learn_costs,
    segment,
)

STEM = 5
"""A longer word also counts as its first letters, which joins its forms in most languages."""

_JOINED = regex.compile(rf"[\p{{Hangul}}{JOINERS}]")
_AFFIXED = regex.compile(rf"[\p{{Hangul}}\p{{Arabic}}\p{{Hebrew}}{JOINERS}]")
"""In these scripts, a keyword may be only a part of a token."""
_BREAKS = dict.fromkeys(map(ord, f" -{JOINERS}"))


def words_of(text: str, costs: Costs) -> list[str]:
    """The tokens of a `plain` text, with `costs` cutting the scripts that have no spaces."""
    if text.isascii():
        return tokenize(text.replace("'", " "))
    unspaced = [piece for run in UNSPACED_RUN.findall(text) for piece in segment(run, costs)]
    return tokenize(UNSPACED_RUN.sub(" ", text).replace("'", " ")) + unspaced


def _is_word(token: str) -> bool:
    return token.isalnum() or not (token.isascii() or unicodedata.category(token[0])[0] == "P")


class BagOfWords:
    """The word counts of the distinct texts among some rows.

    The texts are normalised and sorted, so neither copies nor the order of the rows matter.
    """

    def __init__(
        self,
        rows: Iterable[str],
        costs: Costs | None = None,
        version: SpellingVersion = 2,
        boilerplate: Boilerplate = NO_BOILERPLATE,
    ) -> None:
        """New texts take `costs`, `version` and `boilerplate` from the training corpus."""
        self.version, self.boilerplate = version, boilerplate
        keys = list(map(self.plain, rows))
        self.texts = sorted(set(keys) - {""})
        places = {text: index for index, text in enumerate(self.texts)}
        self.text_of_row = np.array([places.get(key, -1) for key in keys], int)
        """Which text each row holds; -1 for an empty one."""
        self.copies = np.bincount(
            self.text_of_row[self.text_of_row >= 0], minlength=len(self.texts)
        )
        """How many rows hold each text."""
        self.first_row = np.unique(self.text_of_row, return_index=True)[1][int("" in keys) :]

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

    def plain(self, row: str) -> str:
        """A row's text, as `texts` has it."""
        return plain(self.boilerplate.strip(row), self.version)

    @cached_property
    def ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words)}

    @cached_property
    def document_frequency(self) -> Int[np.ndarray, "words"]:
        """How many texts hold each word."""
        return np.bincount(self.counts.indices, minlength=len(self.words))

    @cached_property
    def _by_word(self) -> sparse.csc_array:
        return self.counts.tocsc()

    def sublinear_tf(self) -> sparse.csr_array:
        """Texts by words, with 1 + log count."""
        tf = self.counts.copy()
        tf.data = 1 + np.log(tf.data)
        return tf

    def texts_with(self, word: int) -> Int[np.ndarray, "_"]:
        """The texts that hold the word of this number."""
        return self._by_word.indices[slice(*self._by_word.indptr[word : word + 2])]

    @cached_property
    def _spellings(self) -> dict[str, list[int]]:
        """The words that have each `unmarked` form."""
        spellings = defaultdict(list)
        for index, word in enumerate(self.words):
            spellings[unmarked(word)].append(index)
        return spellings

    @cached_property
    def _joined(self) -> list[int]:
        return [
            i for i, text in enumerate(self.texts) if not text.isascii() and _JOINED.search(text)
        ]

    @cached_property
    def _letters(self) -> list[str]:
        return [unmarked(text).translate(_BREAKS) for text in self.texts]

    def candidates(self, phrase: str) -> list[int]:
        """The texts that may hold a `plain` phrase: those with its rarest word, or its letters."""
        if self.version == 1:
            return self._candidates_as_spelt(phrase)
        words = words_of(UNSPACED_RUN.sub(" ", phrase := unmarked(phrase)), {})
        whole = [w for w in words if w[0].isalnum() and not _AFFIXED.search(w)]
        rows: set[int] = set()
        searched: Sequence[int] = range(len(self.texts))
        if whole and "\u200b" not in phrase:
            spellings = (self._spellings.get(word, []) for word in whole)
            for word in min(spellings, key=lambda ids: self.document_frequency[ids].sum()):
                rows.update(self.texts_with(word).tolist())
            searched = self._joined
        letters = max(phrase.replace("-", " ").split() or [""], key=len).translate(_BREAKS)
        return sorted(rows.union(row for row in searched if letters in self._letters[row]))

    def _candidates_as_spelt(self, phrase: str) -> list[int]:
        ids = [
            self.ids.get(w, -1) for w in words_of(UNSPACED_RUN.sub(" ", phrase), {}) if _is_word(w)
        ]
        if -1 in ids:
            return []
        rows: Iterable[int] = range(len(self.texts))
        if ids:
            rows = self.texts_with(min(ids, key=self.document_frequency.__getitem__)).tolist()
        return [row for row in rows if phrase in self.texts[row]]

    @cached_property
    def stems(self) -> list[str]:
        """Each word's first letters, without accents. In Korean, two syllables are as many."""
        if self.version == 1:
            return [word[:STEM] for word in self.words]
        return [w[: 2 if "가" <= w[:1] <= "힣" else STEM] or "-" for w in map(unmarked, self.words)]

    def by_row(self, values: np.ndarray, empty: object) -> np.ndarray:
        """From a value for each distinct text to one for each row."""
        return np.append(values, np.array([empty], values.dtype))[self.text_of_row]
