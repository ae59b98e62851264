"""Active learning: the rows to label next, some drawn at random and the others chosen.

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
from wordlab.research.data.text.copies import in_large_group, parted
from wordlab.research.tasks.labelling.features.geometry import group_means, principal_components
from wordlab.research.tasks.labelling.features.graph import MOST_ANCHORS, KnnGraph
from wordlab.research.tasks.labelling.features.matrix import ClassScores
from wordlab.research.tasks.labelling.inputs.dataset import Dataset

TextIds = Int[np.ndarray, "texts"]

_SIZE = 96
_FEWEST_LABELS = 50
"""With fewer labels, or with fewer than classes, the model's uncertainty says little."""
_POOL = 20
"""How many of the least certain texts there are for each one that is chosen among them."""
_MOST_CLUSTERS = 1000
_FEWEST_OFFERED = 10


class ReviewBatch(NamedTuple):
    """The distinct texts to label next, in order, and which of them were drawn at random."""

    texts: TextIds
    random: Bool[np.ndarray, "texts"]

    def table(self, dataset: Dataset) -> Table:
        """review.csv. It shows no prediction, which would sway a reader."""
        cells = [
            [int(row) + 1, dataset.rows[row], "", "random" if random else "chosen"]
            for row, random in zip(dataset.bags.first_row[self.texts], self.random, strict=True)
        ]
        return Table("", ["row", "text", "label", "drawn"], cells)


def margins(probabilities: ClassScores, multi_label: bool) -> Float[np.ndarray, "texts"]:
    """Each text's margin to its next likeliest labelling: 0 where the two are even."""
    if multi_label or probabilities.shape[1] < 2:
        return np.abs(2 * probabilities - 1).min(axis=1)
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return first - second


def _representatives(
    smoothed: Vectors, vectors: Vectors, count: int, labelled: Bool[np.ndarray, "texts"], seed: int
) -> TextIds:
    """The most typical text of each of the `count` largest clusters that have no label yet."""
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):  # equal vectors
        clusters = min(count + int(labelled.sum()), len(vectors), _MOST_CLUSTERS)
        groups = KMeans(clusters, n_init=1, max_iter=30, random_state=seed).fit_predict(smoothed)
    similarity = np.einsum("ij,ij->i", vectors, group_means(vectors, groups)[groups])
    ranked = np.lexsort((-similarity, labelled, groups))
    best = ranked[np.unique(groups[ranked], return_index=True)[1]]
    best = best[~labelled[best]]
    sizes, labels = np.bincount(groups), np.bincount(groups, labelled)
    return best[np.lexsort((-sizes[groups[best]], labels[groups[best]]))][:count]


def diverse_sample(
    graph: KnnGraph,
    candidates: TextIds,
    labelled: TextIds,
    margin: np.ndarray | None,
    count: int,
    seed: int,
) -> TextIds:
    """`count` varied candidates, of low margin if there are margins. They come in random order."""
    if not 0 < count < len(candidates):
        return candidates[:count]
    if margin is None:
        pool = np.r_[candidates[:MOST_ANCHORS], labelled]
    else:
        unsure = candidates[np.argsort(margin[candidates], kind="stable")]
        pool = unsure[: max(count, min(_POOL * count, len(candidates) // 4))]
    smoothed = principal_components(graph.smoothed[pool], _SIZE)
    has_label = np.isin(pool, labelled)
    chosen = pool[_representatives(smoothed, graph.vectors[pool], count, has_label, seed)]
    rest = pool[~np.isin(pool, np.r_[chosen, labelled])]  # if the clusters were too few
    return np.r_[chosen, rest, candidates[~np.isin(candidates, pool)]][:count]


def _one_of_each_new_group(
    texts: TextIds, copy_group: TextIds, known: Bool[np.ndarray, "texts"]
) -> TextIds:
    texts = texts[~np.isin(copy_group[texts], copy_group[known])]
    return texts[np.sort(np.unique(copy_group[texts], return_index=True)[1])]


def select_batch(
    dataset: Dataset,
    graph: KnnGraph,
    probabilities: ClassScores,
    size: int,
    random_share: float,
    seed: int,
) -> ReviewBatch:
    """No text is offered that is labelled, in a test split, or a near copy of one that is offered.

    The random rows are drawn first, so the choice of the others cannot bias them.
    """
    if dataset.fully_labelled:
        return ReviewBatch(np.zeros(0, int), np.zeros(0, bool))
    labels = dataset.labels
    rows = np.flatnonzero((dataset.text_of_row >= 0) & ~dataset.in_test_split)
    shuffled = dataset.text_of_row[np.random.default_rng(seed).permutation(rows)]
    texts = _one_of_each_new_group(shuffled, dataset.copy_group, labels.known)
    if len(texts) < min(size, _FEWEST_OFFERED):  # the rest fill in a few forms, each in its way
        groups = parted(dataset.copy_group, dataset.texts, in_large_group(dataset.copy_group))
        texts = _one_of_each_new_group(shuffled, groups, labels.known)

    size = min(size, len(texts))
    drawn, labelled = round(size * random_share), np.flatnonzero(labels.known)
    margin = None
    if len(labelled) >= max(_FEWEST_LABELS, len(labels.classes)):
        margin = margins(probabilities, labels.multi_label)
    chosen = diverse_sample(graph, texts[drawn:], labelled, margin, size - drawn, seed)
    # The two kinds take turns, so that a round which is left half done has its share of each.
    turns = np.r_[
        np.arange(len(chosen)) / max(len(chosen), 1), (np.arange(drawn) + 0.5) / max(drawn, 1)
    ]
    order = np.argsort(turns, kind="stable")
    return ReviewBatch(np.r_[chosen, texts[:drawn]][order], order >= len(chosen))
