"""The rows to label next: some drawn at random, and the others chosen to teach the most.

While labels are few, the chosen rows cover the data. After that they cover the part of it that the
model is unsure of. Either way they are the typical texts of k-means clusters, so they are diverse,
and none is an outlier.
"""

import warnings
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from wordlab.research.algorithms.vectors import Vectors
from wordlab.research.data.io.tables import Table
from wordlab.research.data.text.copies import copy_groups
from wordlab.research.tasks.labelling.features.geometry import group_means, principal_components
from wordlab.research.tasks.labelling.features.matrix import Scores
from wordlab.research.tasks.labelling.features.space import MOST_ANCHORS, Space
from wordlab.research.tasks.labelling.inputs.dataset import Dataset

Texts = Int[np.ndarray, "texts"]

_SIZE = 96
_FEWEST_LABELS = 50
"""With fewer, or with fewer than classes, the model's doubts say little."""
_POOL = 20
"""How many of the least certain texts there are for each one that is chosen among them."""
_MOST_CLUSTERS = 1000


class Offer(NamedTuple):
    """Distinct texts, in the order in which to label them."""

    texts: Texts
    random: Bool[np.ndarray, "texts"]

    def table(self, dataset: Dataset) -> Table:
        """review.csv. It shows no prediction, which would sway a reader."""
        cells = [
            [int(row) + 1, dataset.rows[row], "", "random" if random else "chosen"]
            for row, random in zip(dataset.bags.first_row[self.texts], self.random, strict=True)
        ]
        return Table("", ["row", "text", "label", "drawn"], cells)


def margins(probabilities: Scores, multi_label: bool) -> Float[np.ndarray, "texts"]:
    """How far each text is from getting other labels: 0 where it is a toss-up."""
    if multi_label or probabilities.shape[1] < 2:
        return np.abs(2 * probabilities - 1).min(axis=1)
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return first - second


def _typical(
    smoothed: Vectors, vectors: Vectors, count: int, labelled: Bool[np.ndarray, "texts"], seed: int
) -> Texts:
    """The most typical text of each of the `count` largest clusters that have no label yet."""
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):  # equal vectors
        clusters = min(count + int(labelled.sum()), len(vectors), _MOST_CLUSTERS)
        groups = KMeans(clusters, n_init=1, max_iter=30, random_state=seed).fit_predict(smoothed)
    likeness = np.einsum("ij,ij->i", vectors, group_means(vectors, groups)[groups])
    ranked = np.lexsort((-likeness, labelled, groups))
    best = ranked[np.unique(groups[ranked], return_index=True)[1]]
    best = best[~labelled[best]]
    sizes, labels = np.bincount(groups), np.bincount(groups, labelled)
    return best[np.lexsort((-sizes[groups[best]], labels[groups[best]]))][:count]


def choose(
    space: Space,
    candidates: Texts,
    labelled: Texts,
    margin: np.ndarray | None,
    count: int,
    seed: int,
) -> Texts:
    """`count` of the candidates, which come in random order. With no margins, to cover them all."""
    if not 0 < count < len(candidates):
        return candidates[:count]
    if margin is None:
        pool = np.r_[candidates[:MOST_ANCHORS], labelled]
    else:
        unsure = candidates[np.argsort(margin[candidates], kind="stable")]
        pool = unsure[: max(count, min(_POOL * count, len(candidates) // 4))]
    smoothed = principal_components(space.smoothed[pool], _SIZE)
    chosen = pool[_typical(smoothed, space.vectors[pool], count, np.isin(pool, labelled), seed)]
    rest = pool[~np.isin(pool, np.r_[chosen, labelled])]  # if the clusters were too few
    return np.r_[chosen, rest, candidates[~np.isin(candidates, pool)]][:count]


def offer_rows(
    dataset: Dataset,
    space: Space,
    probabilities: Scores,
    size: int,
    random_share: float,
    seed: int,
) -> Offer:
    """No text is offered that is labelled, in a test split, or a near copy of one that is offered.

    The random rows are drawn first, so the choice of the others cannot bias them.
    """
    if dataset.wholly_labelled:
        return Offer(np.zeros(0, int), np.zeros(0, bool))
    labels, families = dataset.labels, copy_groups(dataset.stripped_texts())
    rows = np.flatnonzero((dataset.of_row >= 0) & ~dataset.tested)
    texts = dataset.of_row[np.random.default_rng(seed).permutation(rows)]
    texts = texts[~np.isin(families[texts], families[labels.known])]
    texts = texts[np.sort(np.unique(families[texts], return_index=True)[1])]

    size = min(size, len(texts))
    drawn, labelled = round(size * random_share), np.flatnonzero(labels.known)
    margin = None
    if len(labelled) >= max(_FEWEST_LABELS, len(labels.classes)):
        margin = margins(probabilities, labels.multi_label)
    chosen = choose(space, texts[drawn:], labelled, margin, size - drawn, seed)
    # The two kinds take turns, so that a round which is left half done has its share of each.
    turns = np.r_[
        np.arange(len(chosen)) / max(len(chosen), 1), (np.arange(drawn) + 0.5) / max(drawn, 1)
    ]
    order = np.argsort(turns, kind="stable")
    return Offer(np.r_[chosen, texts[:drawn]][order], order >= len(chosen))
