"""TF-IDF of words, of pairs of words and of the character n-grams in words.

An n-gram is known by a 64-bit hash, so the pairs of a whole corpus are found with a few array
operations, and a model stores numbers only. Stored runs depend on these rules.
"""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64
from scipy import sparse

from wordlab.research.data.text.spelling import unmarked
from wordlab.research.data.text.tokens import tokenize
from wordlab.research.tasks.labelling.config import MAX_TERMS
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.matrix import FeatureMatrix
from wordlab.research.tasks.labelling.features.segmentation import UNSPACED_RUN

Keys = UInt64[np.ndarray, "entries"]

_LONGEST_NGRAM = 5
_LONGEST_WORD = 40
"""The rest of a longer word, such as an address, gives no character n-grams."""
_SHORT = 24
"""Where most texts have at most this many different words, nearby words and junctions count too."""
_WINDOW, _NEARBY_WORDS, _STEM, _NEARBY_WEIGHT = 4, 64, 5, 0.7
_JUNCTION, _JUNCTION_WEIGHT = 4, 0.5
"""So many characters around a gap, as in `ho|wa` of `who was`."""
_BLOCK = 500_000
"""Characters that are handled together."""
_SAMPLE = 20_000_000
"""Pairs are counted in a sample of the texts with this many characters."""
_MOST_WEIGHTS = 8_000_000
"""The limit on terms times classes, for each kind of n-gram."""
_MIX = np.uint64(0x9E3779B97F4A7C15)


def _hashes(strings: Iterable[str]) -> Keys:
    encoded = (string.encode(errors="surrogatepass") for string in strings)
    return np.frombuffer(
        b"".join(hashlib.blake2b(s, digest_size=8).digest() for s in encoded), "<u8"
    )


def _combined(first: Keys, second: Keys) -> Keys:
    return (first ^ (first >> np.uint64(29))) * _MIX + second


class _Counts(NamedTuple):
    """A matrix with a column for each of its sorted keys. An entry is 1 + log count."""

    matrix: sparse.csr_array
    keys: Keys

    @classmethod
    def of(cls, entries: Sequence[tuple[Int[np.ndarray, "entries"], Keys]], size: int) -> Self:
        """From the row and the key of each occurrence."""
        rows, keys = map(np.concatenate, zip(*entries, strict=True))
        keys, columns = np.unique(keys, return_inverse=True)
        places = rows.astype(np.int32), columns.astype(np.int32)
        matrix = sparse.csr_array((np.ones(len(rows), np.float32), places), (size, len(keys)))
        matrix.data = 1 + np.log(matrix.data)
        return cls(matrix, keys)

    def frequencies(self, groups: Int[np.ndarray, "rows"]) -> Int[np.ndarray, "keys"]:
        """How many groups of rows hold each key."""
        matrix, rows = self.matrix, np.arange(len(groups))
        if len(np.unique(groups)) < len(groups):
            matrix = sparse.csr_array((np.ones(len(rows), np.float32), (groups, rows))) @ matrix
        return np.bincount(matrix.indices, minlength=len(self.keys))


def _ngram_keys(
    rows: np.ndarray, keys: Keys, longest: int
) -> Iterator[tuple[Bool[np.ndarray, "_"], Keys]]:
    """For each n from 2: where an n-gram starts and stays in its row, and its key."""
    joined = keys
    for more in range(1, longest):
        joined = _combined(joined[:-1], keys[more:])
        yield rows[:-more] == rows[more:], joined


def _pairs(texts: Sequence[str], nearby: bool) -> tuple[_Counts, _Counts, _Counts]:
    """Adjacent tokens; and with `nearby`, the stems of nearby words in either order, and the
    characters on both sides of each gap between tokens.

    Punctuation also counts alone. In a script without spaces, where a token is a character, the
    runs of one to four count.
    """
    ids: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    lists = [[ids[token] for token in ("", *tokenize(unmarked(text)), "")] for text in texts]
    tokens = np.fromiter(itertools.chain.from_iterable(lists), int)
    rows = np.repeat(np.arange(len(texts)), list(map(len, lists)))
    keys = _hashes(ids)[tokens]
    unspaced = np.array([bool(UNSPACED_RUN.match(token)) for token in ids])[tokens]
    is_word = np.array([token[:1].isalnum() for token in ids])[tokens]
    alone = (unspaced | ~is_word) & (tokens != ids[""])
    adjacent = [(rows[alone], _combined(keys[alone], keys[alone] * _MIX))]
    for more, (inside, joined) in enumerate(_ngram_keys(rows, keys, 4), 1):
        kept = inside if more == 1 else inside & unspaced[:-more] & unspaced[more:]
        adjacent.append((rows[:-more][kept], joined[kept]))

    early = np.arange(len(rows)) - np.searchsorted(rows, rows) <= _NEARBY_WORDS
    used = is_word & early & nearby
    gaps = np.flatnonzero(early[1:] & nearby & (rows[:-1] == rows[1:]) & ~unspaced[1:])
    junctions = []
    for left in range(1, _JUNCTION):
        ends = _hashes(f"{left}{token[-left:]}" for token in ids)[tokens[gaps]]
        starts = _hashes(token[: _JUNCTION - left] for token in ids)[tokens[gaps + 1]]
        junctions.append((rows[gaps], _combined(ends, starts)))
    rows, stems = rows[used], _hashes(token[:_STEM] for token in ids)[tokens[used]]
    near = []
    for gap in range(1, _WINDOW + 1):
        inside = rows[:-gap] == rows[gap:]
        one, other = stems[:-gap][inside], stems[gap:][inside]
        near.append((rows[gap:][inside], _combined(np.minimum(one, other), np.maximum(one, other))))
    size = len(texts)
    return _Counts.of(adjacent, size), _Counts.of(near, size), _Counts.of(junctions, size)


def _char_ngrams(words: Sequence[str]) -> _Counts:
    """Words by their character n-grams, with a space on either side of a word."""
    padded = [f" {word[:_LONGEST_WORD]} " for word in words]
    codes = np.frombuffer("".join(padded).encode("utf-32-le", "surrogatepass"), "<u4")
    rows = np.repeat(np.arange(len(words)), np.array(list(map(len, padded)), int))
    ngrams = _ngram_keys(rows, codes.astype(np.uint64) * _MIX, _LONGEST_NGRAM)
    return _Counts.of([(rows[: len(ok)][ok], keys[ok]) for ok, keys in ngrams], len(words))


def _blocks(texts: Sequence[str], groups: Int[np.ndarray, "texts"] | None = None) -> list[slice]:
    """None of the sorted `groups` is cut in two."""
    ends = np.cumsum([len(text) for text in texts]) // _BLOCK
    ends = ends if groups is None else ends[np.searchsorted(groups, groups)]
    edges = [0, *(np.flatnonzero(np.diff(ends)) + 1), len(texts)]
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def _squared_norms(matrix: sparse.csr_array) -> Float[np.ndarray, "rows"]:
    parts = matrix.data**2, matrix.indices, matrix.indptr
    return sparse.csr_array(parts, matrix.shape).sum(axis=1)


def _normalized(
    matrix: sparse.csr_array, squared_norms: Float[np.ndarray, "rows"]
) -> sparse.csr_array:
    return sparse.diags_array(np.maximum(squared_norms, 1e-12).astype(np.float32) ** -0.5) @ matrix


class IdfTable(NamedTuple):
    """The sorted keys of one kind of n-gram, with their inverse document frequencies."""

    keys: Keys
    idf: Float[np.ndarray, "keys"]
    unseen_idf: Float[np.ndarray, ""]
    """The idf of any other key. It has no column, but adds to a text's norm."""

    @classmethod
    def fit(
        cls, found: Sequence[tuple[Keys, np.ndarray]], texts: int, max_features: int, min_df: int
    ) -> Self:
        """The commonest keys. `found` has the keys and document frequencies of each block."""
        keys, counts = map(np.concatenate, zip(*found, strict=True))
        keys, places = np.unique(keys, return_inverse=True)
        counts = np.bincount(places, counts, len(keys))
        kept = np.argsort(-counts, kind="stable")[:max_features]
        kept = np.sort(kept[counts[kept] >= min_df])
        idf = 1 + np.log((texts + 1) / (np.append(counts[kept], 1) + 1), dtype=np.float32)
        return cls(keys[kept], idf[:-1], idf[-1])

    def columns(self, keys: Keys) -> tuple[sparse.csr_array, sparse.dia_array]:
        """Two matrices that multiply by the idf: keys by this table's columns, and keys by keys."""
        places = np.searchsorted(self.keys, keys).astype(np.int32)
        known = np.append(self.keys, ~keys[:1])[places] == keys
        idf = np.where(known, np.append(self.idf, self.unseen_idf)[places], self.unseen_idf)
        entries = idf[known], (np.flatnonzero(known).astype(np.int32), places[known])
        return sparse.csr_array(entries, (len(keys), len(self.keys))), sparse.diags_array(idf)

    def tfidf(self, counts: _Counts) -> tuple[sparse.csr_array, Float[np.ndarray, "rows"]]:
        """The TF-IDF, and each row's squared norm, to which unseen keys add too."""
        known, all_idf = self.columns(counts.keys)
        return counts.matrix @ known, _squared_norms(counts.matrix @ all_idf)


def _words(bags: BagOfWords) -> tuple[_Counts, _Counts]:
    """Texts by words, and words by character n-grams."""
    words = list(map(unmarked, bags.words))
    return _Counts(bags.sublinear_tf(), _hashes(words)), _char_ngrams(words)


class NgramVectorizer(NamedTuple):
    """A table for each kind of n-gram. Runs store the tables under these fields' names."""

    words: IdfTable
    adjacent: IdfTable
    nearby: IdfTable
    junctions: IdfTable
    characters: IdfTable

    @classmethod
    def fit(
        cls,
        bags: BagOfWords,
        classes: int,
        max_terms: int = MAX_TERMS,
        min_df: int = 1,
        groups: Int[np.ndarray, "texts"] | None = None,
    ) -> Self:
        """The n-grams of a corpus. With many classes, only the commoner ones are kept.

        The texts of each of the `groups` count as one.
        """
        max_features, size = min(_MOST_WEIGHTS // classes, max_terms), len(bags.texts)
        (words, chars), groups = _words(bags), np.arange(size) if groups is None else groups
        sample = np.random.default_rng(0).permutation(size)
        sample = sample[: 1 + _SAMPLE * size // sum(map(len, bags.texts))]
        sample = sample[np.argsort(groups[sample])]
        texts, tf = [bags.texts[row] for row in sample], words.matrix[sample]
        short = bool(np.median(np.diff(tf.indptr)) <= _SHORT)
        pairs, characters = [], np.zeros(len(chars.keys), int)
        for block in _blocks(texts, groups[sample]):
            own = groups[sample[block]]
            pairs.append([(x.keys, x.frequencies(own)) for x in _pairs(texts[block], short)])
            characters += _Counts(tf[block] @ chars.matrix, chars.keys).frequencies(own)
        adjacent, nearby, junctions = zip(*pairs, strict=True)
        size, sampled = len(np.unique(groups)), len(np.unique(groups[sample]))
        return cls(
            IdfTable.fit([(words.keys, words.frequencies(groups))], size, max_features, min_df),
            IdfTable.fit(adjacent, sampled, max_features, min_df),
            IdfTable.fit(nearby, sampled, max_features, max(min_df, 2)),
            IdfTable.fit(junctions, sampled, max_features, max(min_df, 2)),
            IdfTable.fit([(chars.keys, characters)], sampled, max_features, min_df),
        )

    def word_columns(self, bags: BagOfWords) -> sparse.csr_array:
        """The words of `bags` by the first columns of `FeatureMatrix.terms`."""
        return self.words.columns(_hashes(map(unmarked, bags.words)))[0]

    def transform(self, bags: BagOfWords) -> FeatureMatrix:
        """Words and adjacent pairs together have norm 1, and so have the character n-grams."""
        words, chars = _words(bags)
        single, word_norms = self.words.tfidf(words)
        known_idf, all_idf = self.characters.columns(chars.keys)
        weighted_chars = chars.matrix @ all_idf
        terms, char_norms = [], []
        for block in _blocks(bags.texts):
            pairs, near, across = _pairs(bags.texts[block], len(self.nearby.keys) > 0)
            adjacent, squared_norms = self.adjacent.tfidf(pairs)
            unigrams_bigrams = _normalized(
                sparse.hstack([single[block], adjacent], "csr"), word_norms[block] + squared_norms
            )
            nearby = _normalized(*self.nearby.tfidf(near)) * np.float32(_NEARBY_WEIGHT)
            junctions = _normalized(*self.junctions.tfidf(across)) * np.float32(_JUNCTION_WEIGHT)
            terms.append(sparse.hstack([unigrams_bigrams, nearby, junctions], "csr"))
            char_norms.append(_squared_norms(words.matrix[block] @ weighted_chars))
        return FeatureMatrix(
            sparse.vstack(terms, "csr"),
            _normalized(words.matrix, np.concatenate(char_norms)),
            chars.matrix @ known_idf,
            np.zeros((len(bags.texts), 0), np.float32),
        )
