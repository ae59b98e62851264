"""The parts of a report that show what document vectors have learnt: neighbours and a map."""

from collections.abc import Sequence

import numpy as np

from wordlab.research.algorithms.vectors import Vectors, unit
from wordlab.research.reporting.page import Grid, Section, excerpt
from wordlab.research.reporting.plots import scatter_map
from wordlab.research.reporting.projection import project
from wordlab.research.tasks.embeddings.report import nearest_rows


def document_sections(
    texts: Sequence[str], labels: Sequence[str], vectors: Vectors
) -> list[Section]:
    """Some documents beside their nearest others, and a map. Zero vectors are left out."""
    usable = np.flatnonzero(vectors.any(axis=1))
    vectors = vectors[usable]
    shown = np.random.default_rng(0).permutation(len(usable))[:5].tolist()
    rows: list[list[object]] = []
    for query, near, cosines in zip(shown, *nearest_rows(vectors, shown, 2), strict=True):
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
