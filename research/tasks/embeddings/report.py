"""What the reports of word2vec and doc2vec share."""

from collections.abc import Sequence

import numpy as np

from wordlab.research.algorithms.vectors import Vectors, unit
from wordlab.research.data.text.corpus import Lexicon
from wordlab.research.reporting.page import Section, excerpt
from wordlab.research.reporting.plots import curves, series
from wordlab.research.tasks.embeddings.similarity import most_similar
from wordlab.research.train.job import Fitted

_SHOWN_PHRASES = 60


def nearest_rows(
    vectors: Vectors, rows: Sequence[int], count: int
) -> tuple[np.ndarray, np.ndarray]:
    ids = np.array(rows, int)
    return most_similar(unit(vectors), vectors[ids], ids[:, None], count)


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


def training_section(fitted: Fitted) -> Section:
    loss = {"sample of the corpus": series(fitted.history, "loss")}
    return Section("Training", [curves(loss, "loss", "The mean loss of one prediction.")])
