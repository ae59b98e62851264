"""Groups of similar texts, found without any label.

The vectors are smoothed far over the neighbour graph, which draws each dense region together.
Ward's tree over a sample then gives the first centres, for any number of groups, and k-means
settles them on all the texts.
"""

import logging

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from sklearn.metrics.pairwise import euclidean_distances

from wordlab.research.algorithms.vectors import Vectors, unit
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.config import GroupsVersion
from wordlab.research.tasks.labelling.features.geometry import group_means, principal_components
from wordlab.research.tasks.labelling.features.graph import KnnGraph

log = logging.getLogger(__name__)

Groups = Int[np.ndarray, "texts"]
"""Each text's group, numbered from 0 by falling size; -1 for a text that is in none."""

_SIZE, _ALPHA, _ITERATIONS = 128, 0.98, 60
_SAMPLE, _SCORED = 5000, 2000
_COUNTS = (*range(2, 21), 25, 30, 35, 40, 50, 60, 70, 80, 100)
_FEW, _CLEAR = 4, 0.5
"""Fewer groups tell a user little, so they are chosen only if their silhouette is clear."""
_ENOUGH, _LARGE, _VERY_CLEAR = 10, 1500, 0.75
"""More texts get more groups, up to this many. For a large corpus, fewer must be very clear, and
each under a quarter."""
_NEARLY = 1.1
"""The smallest count is chosen whose silhouette is at most this many times as far from 1 as the
best one's."""
_CENTRED = 0.8
"""The share of its language's mean that is taken from a vector. The rest holds together a language
that has only one subject."""


def _smoothed(graph: KnnGraph, languages: Int[np.ndarray, "anchors"] | None) -> Vectors:
    vectors = principal_components(graph.vectors[graph.anchors], _SIZE)
    if languages is not None:
        vectors = vectors - _CENTRED * group_means(vectors, languages)[languages].astype(np.float32)
    scale = sparse.diags_array(np.maximum(graph.adjacency.sum(axis=1), 1e-30) ** -0.5)
    walk, smoothed = (_ALPHA * scale @ graph.adjacency @ scale).astype(np.float32), vectors
    for _ in range(_ITERATIONS):
        smoothed = walk @ smoothed + (1 - _ALPHA) * vectors
    return unit(smoothed)


def _cut(tree: np.ndarray, count: int) -> Groups:
    return hierarchy.fcluster(tree, count, "maxclust") - 1


def silhouette(vectors: Vectors, groups: Groups) -> float:
    """How much nearer a text is to its own group than to the next, from -1 to 1."""
    return float(silhouette_score(vectors, groups, sample_size=_SAMPLE, random_state=0))


def _count_range(texts: int, version: GroupsVersion) -> tuple[float, float]:
    """The fewest and the most groups that serve a reader: for 4,000 texts, 10 and 31."""
    root = texts**0.5
    if version == 1:
        return _FEW, root
    return np.clip(root / 2, _FEW, _ENOUGH), min(root, max(20, root / 2))


def _best_count(
    tree: np.ndarray, distances: Float[np.ndarray, "n n"], texts: int, version: GroupsVersion
) -> int:
    """By the silhouette (Rousseeuw 1987)."""
    (fewest, most), small = _count_range(texts, version), version == 1 or texts < _LARGE
    cuts = {count: _cut(tree, count)[:_SCORED] for count in _COUNTS if count <= most}
    scores = {
        count: silhouette_score(distances[:_SCORED, :_SCORED], groups, metric="precomputed")
        for count, groups in cuts.items()
        if np.ptp(groups)
    }

    def serves(count: int, score: float) -> bool:
        if count >= fewest or (small and score >= _CLEAR):
            return True
        return score >= _VERY_CLEAR and 4 * np.bincount(cuts[count]).max() < len(cuts[count])

    scores = {count: score for count, score in scores.items() if serves(count, score)}
    enough = 1 - _NEARLY * (1 - max(scores.values(), default=0))
    return min((count for count, score in scores.items() if score >= enough), default=2)


def find_groups(
    graph: KnnGraph,
    count: int | None = None,
    seed: int = 0,
    version: GroupsVersion = 2,
    languages: Int[np.ndarray, "anchors"] | None = None,
) -> Groups:
    """The groups of the graph's texts. Without a `count`, their number is chosen.

    Given each anchor's language, what a language's texts share counts less than their subjects.
    """
    if len(graph.anchors) < (count or 2):
        raise InputError(
            f"Too few texts can be told apart to make {count or 2} groups: there are"
            f" {len(graph.anchors)}, not counting empty answers. Check --text-column, give more"
            " texts, or lower --topics."
        )
    points = _smoothed(graph, languages)
    sample = points[np.random.default_rng(seed).permutation(len(points))[:_SAMPLE]]
    distances = euclidean_distances(sample)
    tree = hierarchy.ward(squareform(distances, checks=False))
    wanted = count or _best_count(tree, distances, len(points), version)
    centres = group_means(sample, _cut(tree, wanted))
    if len(centres) < 2:
        raise InputError("The texts are too alike to fall into groups. Check --text-column.")
    if len(centres) < (count or 0):
        log.warning("The texts are so alike that they make only %d groups.", len(centres))
    found = KMeans(len(centres), init=centres, n_init=1).fit_predict(points)
    by_size = np.argsort(-np.bincount(found), kind="stable")
    groups = np.full(len(graph.vectors), -1)
    groups[graph.anchors] = np.argsort(by_size)[found]
    return groups


def typical_texts(vectors: Vectors, count: int) -> list[int]:
    """Some of a group's texts that are near its middle, and not near each other.

    This is maximal marginal relevance (Carbonell and Goldstein 1998).
    """
    centrality = vectors @ unit(vectors.mean(axis=0, keepdims=True))[0]
    near = np.argsort(-centrality, kind="stable")[: max(count, min(len(vectors) // 3, 300))]
    chosen, overlap = [], np.zeros(len(near))
    for _ in range(min(count, len(near))):
        chosen.append(int(near[best := np.argmax(centrality[near] - overlap**4)]))
        overlap = np.maximum(overlap, vectors[near] @ vectors[near[best]])
        overlap[best] = np.inf
    return chosen
