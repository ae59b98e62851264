"""The classic keyword recipe's model: a text takes the labels of its neighbours."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from wordlab.research.algorithms.labels import Labels, one_hot
from wordlab.research.algorithms.neighbors import nearest
from wordlab.research.algorithms.vectors import Vectors
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.graph import kernel_for
from wordlab.research.tasks.labelling.features.hashes import digests
from wordlab.research.tasks.labelling.keywords.matching import Matches
from wordlab.research.tasks.labelling.keywords.word_model import (
    NAMED,
    Labelling,
    fallback,
    listed,
    outweighed,
)


class NeighborModel(NamedTuple):
    """The classic recipe's result, stored under its fields' names. A keyword's vote stands."""

    digests: np.ndarray
    vectors: Vectors
    distributions: Labels
    seeds: Int[np.ndarray, "texts"]
    """The class that each text spread, or -1."""
    rows: Int[np.ndarray, "texts"]
    """Each text's row in the training data, from 1."""

    def label(
        self,
        bags: BagOfWords,
        matches: Matches,
        embed: Callable[[list[str]], Vectors],
        neighbors: int,
    ) -> Labelling:
        return self.label_placed(matches, *self._place(bags, embed, neighbors))

    def label_placed(self, matches: Matches, vectors: Vectors, shares: Labels) -> Labelling:
        voted, classes = matches.votes >= 0, shares.shape[1]
        connected = shares.sum(axis=1) > 0
        shares[voted] = (shares[voted] + 1.001 * one_hot(matches.votes[voted], classes)) / 2.001
        labels, confidence = shares.argmax(axis=1), shares.max(axis=1).astype(float)
        sources = self._nearest_seeds(vectors, np.where(connected & ~voted, labels, -1))
        reasons = []
        for row, label in enumerate(labels):
            if voted[row]:
                parts = listed("keyword", (k.typed for k in matches.of(row, label)))
            elif not connected[row]:
                labels[row], confidence[row], _ = fallback(matches, self.distributions.mean(axis=0))
                parts = ["near no matched text: a guess"]
            elif label == matches.keywords.other:
                parts = ["fits no class: far from the matched texts"]
            else:
                parts = listed("nearest matched rows", map(str, sources.get(row, ())))
            reasons.append("; ".join(parts + outweighed(matches, row, labels[row])))
        return Labelling(labels, confidence, reasons)

    def _place(
        self, bags: BagOfWords, embed: Callable[[list[str]], Vectors], neighbors: int
    ) -> tuple[Vectors, Labels]:
        """A text of the training data keeps its labels; a new one takes its neighbours' mean."""
        places = {digest: index for index, digest in enumerate(self.digests.tolist())}
        found = np.array([places.get(digest, -1) for digest in digests(bags.texts)], int)
        vectors, shares = self.vectors[found], self.distributions[found]
        if len(new := np.flatnonzero(found < 0)):
            vectors[new], shares[new] = embed([bags.texts[row] for row in new]), 0
            old = self.vectors.any(axis=1)
            if len(new := new[vectors[new].any(axis=1)]):
                kernel = kernel_for(neighbors, old.sum())
                shares[new] = kernel.average(
                    self.vectors[old], self.distributions[old], vectors[new]
                )
        return vectors, shares

    def _nearest_seeds(
        self, vectors: Vectors, labels: Int[np.ndarray, "texts"]
    ) -> dict[int, np.ndarray]:
        sources: dict[int, np.ndarray] = {}
        for label in np.intersect1d(labels[labels >= 0], self.seeds):
            asking, seeds = np.flatnonzero(labels == label), np.flatnonzero(self.seeds == label)
            ids = nearest(self.vectors[seeds], vectors[asking], min(NAMED, len(seeds))).ids
            sources.update(zip(asking.tolist(), self.rows[seeds[ids]], strict=True))
        return sources
