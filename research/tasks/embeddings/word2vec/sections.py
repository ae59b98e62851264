"""The parts of a report that show what word vectors have learnt: neighbours, a map, analogies."""

from collections.abc import Mapping, Sequence

import numpy as np

from wordlab.research.algorithms.vectors import Vectors, unit
from wordlab.research.reporting.page import Grid, Section, excerpt
from wordlab.research.reporting.plots import scatter_map
from wordlab.research.reporting.projection import project
from wordlab.research.tasks.embeddings.report import nearest_rows
from wordlab.research.tasks.embeddings.word2vec.evaluation import BenchmarkScore

_MAPPED_WORDS = 600


def _showcase(words: Sequence[str], chosen: Sequence[int]) -> list[int]:
    """The chosen words, or else ten that are common without being mere grammar."""
    if chosen:
        return list(chosen)
    ranks = np.geomspace(1 + min(80, len(words) // 10), min(len(words), 1500), 10)
    return sorted(set((ranks.astype(int) - 1).tolist()))


def neighbor_section(words: Sequence[str], vectors: Vectors, chosen: Sequence[int]) -> Section:
    shown = _showcase(words, chosen)
    rows = [
        [
            excerpt(words[word], 40),
            ", ".join(f"{excerpt(words[i], 40)} ({c:.2f})" for i, c in zip(*near, strict=True)),
        ]
        for word, *near in zip(shown, *nearest_rows(vectors, shown, 7), strict=True)
    ]
    caption = "--query-words chooses the words, and --predict answers for any list."
    return Section("Neighbours", [Grid(["Word", "Nearest words (cosine)"], rows, caption)])


def word_map(words: Sequence[str], vectors: Vectors, chosen: Sequence[int]) -> Section:
    """The commonest words, with the shown words and their neighbours in colour."""
    shown = _showcase(words, chosen)[:10]
    groups = {
        int(row): words[word]
        for word, near in zip(shown, nearest_rows(vectors, shown, 7)[0], strict=True)
        for row in near
    } | {word: words[word] for word in shown}
    rows = [*groups, *(row for row in range(min(len(words), _MAPPED_WORDS)) if row not in groups)]
    _, places = project(unit(vectors[rows]), most=len(rows))
    named = _apart(places, sorted(range(len(rows)), key=lambda i: rows[i] not in shown))
    caption = "t-SNE of the commonest words. A colour marks a word above and its neighbours."
    names = {i: words[rows[i]] for i in named}
    return Section("Map", [scatter_map(places, [groups.get(r, "") for r in rows], caption, names)])


def _apart(places: np.ndarray, candidates: Sequence[int]) -> list[int]:
    """Those points, taken in order, whose names would not overlap."""
    name_size = np.ptp(places, axis=0) * [0.085, 0.03]
    taken: list[int] = []
    for index in candidates:
        if (np.abs(places[taken] - places[index]) > name_size).any(axis=1).all():
            taken.append(index)
    return taken


def analogy_section(scores: Mapping[str, BenchmarkScore]) -> list[Section]:
    rows = [[name, *score] for name, score in scores.items() if score.asked and name != "all"]
    grid = Grid(["Kind", "Accuracy", "Asked", "In all"], rows)
    return [Section("Analogies by kind", [grid])] if rows else []
