"""The parts of a report that show what vectors have learnt: neighbours, maps and analogies."""

from collections.abc import Mapping, Sequence

import numpy as np

from wordlab.research.data.text.corpus import Lexicon
from wordlab.research.reporting.page import Grid, Section, excerpt
from wordlab.research.reporting.plots import curves, scatter_map, series
from wordlab.research.reporting.projection import project
from wordlab.research.tasks.embeddings.similarity import Score, Vectors, most_similar, unit
from wordlab.research.train.job import Fitted

_MAPPED_WORDS = 600
_SHOWN_PHRASES = 60


def _showcase(words: Sequence[str], chosen: Sequence[int]) -> list[int]:
    """The chosen words, or else ten that are common without being mere grammar."""
    if chosen:
        return list(chosen)
    ranks = np.geomspace(1 + min(80, len(words) // 10), min(len(words), 1500), 10)
    return sorted(set((ranks.astype(int) - 1).tolist()))


def _nearest(vectors: Vectors, rows: Sequence[int], count: int) -> tuple[np.ndarray, np.ndarray]:
    ids = np.array(rows, int)
    return most_similar(unit(vectors), vectors[ids], ids[:, None], count)


def neighbor_section(words: Sequence[str], vectors: Vectors, chosen: Sequence[int]) -> Section:
    shown = _showcase(words, chosen)
    rows = [
        [
            excerpt(words[word], 40),
            ", ".join(f"{excerpt(words[i], 40)} ({c:.2f})" for i, c in zip(*near, strict=True)),
        ]
        for word, *near in zip(shown, *_nearest(vectors, shown, 7), strict=True)
    ]
    caption = "--query-words chooses the words, and --predict answers for any list."
    return Section("Neighbours", [Grid(["Word", "Nearest words (cosine)"], rows, caption)])


def word_map(words: Sequence[str], vectors: Vectors, chosen: Sequence[int]) -> Section:
    """The commonest words, with the shown words and their neighbours in colour."""
    shown = _showcase(words, chosen)[:10]
    groups = {
        int(row): words[word]
        for word, near in zip(shown, _nearest(vectors, shown, 7)[0], strict=True)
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


def phrase_section(lexicon: Lexicon) -> list[Section]:
    phrases = {pair.replace(" ", "_") for pairs in lexicon.phrases for pair in pairs}
    if not (known := [row for row, word in enumerate(lexicon.words) if word in phrases]):
        return []
    shown = ", ".join(
        f"{excerpt(lexicon.words[row], 40)} ({lexicon.counts[row]:,})"
        for row in known[:_SHOWN_PHRASES]
    )
    about = f"The vocabulary has {len(known):,} phrase(s); a higher --phrase-threshold gives fewer."
    return [Section("Phrases", [about, f"The commonest, with their counts: {shown}."])]


def analogy_section(scores: Mapping[str, Score]) -> list[Section]:
    rows = [[name, *score] for name, score in scores.items() if score.asked and name != "all"]
    grid = Grid(["Kind", "Accuracy", "Asked", "In all"], rows)
    return [Section("Analogies by kind", [grid])] if rows else []


def document_sections(
    texts: Sequence[str], labels: Sequence[str], vectors: Vectors
) -> list[Section]:
    """Some documents beside their nearest others, and a map. Zero vectors are left out."""
    usable = np.flatnonzero(vectors.any(axis=1))
    vectors = vectors[usable]
    shown = np.random.default_rng(0).permutation(len(usable))[:5].tolist()
    rows: list[list[object]] = []
    for query, near, cosines in zip(shown, *_nearest(vectors, shown, 2), strict=True):
        for cosine, index in [(None, usable[query]), *zip(cosines, usable[near], strict=True)]:
            number = f"{'' if cosine is None else '↳ '}{index + 1}"
            rows.append([number, cosine, excerpt(labels[index], 40), texts[index]])
    shades = [[0.15 * (row[1] is None)] * 4 for row in rows]
    caption = "Each shaded document, numbered from 1, is followed by its two nearest."
    grid = Grid(["Document", "Cosine", "Label", "Begins"], rows, caption, shades)

    mapped, places = project(unit(vectors))
    groups = [labels[index] for index in usable[mapped]]
    if len(set(groups)) > 20:  # more than there are colours to tell apart
        groups = [""] * len(groups)
    caption = f"t-SNE of {len(mapped):,} documents{', coloured by label' if any(groups) else ''}."
    return [
        Section("Similar documents", [grid]),
        Section("Map", [scatter_map(places, groups, caption)]),
    ]


def training_section(fitted: Fitted) -> Section:
    loss = {"sample of the corpus": series(fitted.history, "loss")}
    return Section("Training", [curves(loss, "loss", "The mean loss of one prediction.")])
