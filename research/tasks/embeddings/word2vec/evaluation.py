"""The analogy and word similarity tests that gensim ships."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import spearmanr

from wordlab.research.algorithms.vectors import Vectors, unit
from wordlab.research.tasks.embeddings.similarity import most_similar

ANALOGY_WORDS = 30_000
"""Questions are asked and answered among this many of the commonest words."""
_FEWEST_PAIRS = 3


class BenchmarkScore(NamedTuple):
    value: float
    """NaN where too few of the test's words are known."""
    asked: int
    total: int


def _test_lines(name: str) -> list[str]:
    from gensim.test.utils import datapath

    return Path(datapath(name)).read_text("utf-8").casefold().splitlines()


def _ids(words: Sequence[str]) -> dict[str, int]:
    """The tests ignore letter case: a word stands for its commonest spelling."""
    return {word.casefold(): index for index, word in reversed(list(enumerate(words)))}


def analogies(words: Sequence[str], vectors: Vectors) -> dict[str, BenchmarkScore]:
    """The share of questions `a : b :: c : d` in which d is nearest to b - a + c, by section.

    The section `all` comes first. Questions with an unknown word are not asked.
    """
    words, units = words[:ANALOGY_WORDS], unit(vectors[:ANALOGY_WORDS])
    ids = _ids(words)
    spelt_as = np.array([ids[word.casefold()] for word in words])
    sections: defaultdict[str, list[list[int]]] = defaultdict(list)
    for line in _test_lines("questions-words.txt"):
        if line.startswith(":"):
            questions = sections[line[2:]]
        else:
            questions.append([ids.get(word, -1) for word in line.split()])

    right = {}
    for name, questions in sections.items():
        known = np.array([question for question in questions if -1 not in question], int)
        a, b, c, d = known.reshape(-1, 4).T
        given = np.stack([a, b, c], axis=1)
        right[name] = np.zeros(0, bool)
        if len(given) and len(units) > 3:
            count = 1 if len(ids) == len(words) else 5
            near = spelt_as[most_similar(units, units[b] - units[a] + units[c], given, count)[0]]
            new = (near[:, :, None] != given[:, None, :]).all(axis=2)  # not a given word respelt
            right[name] = near[np.arange(len(near)), new.argmax(axis=1)] == d
    totals = {"all": sum(map(len, sections.values()))} | {n: len(q) for n, q in sections.items()}
    return {
        name: BenchmarkScore(float(hits.mean()) if len(hits) else np.nan, len(hits), totals[name])
        for name, hits in {"all": np.concatenate(list(right.values())), **right}.items()
    }


def similarity(
    words: Sequence[str], vectors: Vectors, test: str = "wordsim353.tsv"
) -> BenchmarkScore:
    """Spearman's correlation of cosines with people's ratings, over the known pairs of words."""
    ids = _ids(words)
    pairs = [line.split("\t") for line in _test_lines(test) if not line.startswith("#")]
    known = [(ids[a], ids[b], float(rating)) for a, b, rating in pairs if a in ids and b in ids]
    if len(known) < _FEWEST_PAIRS:
        return BenchmarkScore(np.nan, len(known), len(pairs))
    first, second, ratings = map(list, zip(*known, strict=True))
    cosines = (unit(vectors[first]) * unit(vectors[second])).sum(axis=1)
    return BenchmarkScore(float(spearmanr(cosines, ratings).statistic), len(known), len(pairs))
