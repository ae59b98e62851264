"""Finding the given labels that a graph speaks against."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.sparse import csgraph

_FEWEST = 3
"""A class with fewer labels has too few to vouch for each other."""
_MAJORITY = 2 / 3


class Dispute(NamedTuple):
    row: int
    rival: int
    share: float
    """The rival class's share of the vote."""


def _votes(
    graph: sparse.csr_array, given: Int[np.ndarray, "points"], classes: int
) -> Float[np.ndarray, "points classes"]:
    """Each point joins the label nearest along the graph, and bordering territories vote.

    Spread scores cannot judge a label, because near it they are mostly its own echo.
    """
    lengths = graph.astype(float)
    lengths.data = 1 + np.log(lengths.data.max(initial=1) / lengths.data)
    owners = csgraph.dijkstra(
        lengths, indices=np.flatnonzero(given >= 0), min_only=True, return_predecessors=True
    )[2]
    links = graph.tocoo()
    here, there = owners[links.row], owners[links.col]
    border = here != there
    spots = (here[border], given[there[border]])
    votes = sparse.coo_array((links.data[border], spots), (len(given), classes)).toarray()
    return votes / np.maximum(votes.sum(axis=1, keepdims=True), 1e-37)


def disputes(
    graph: sparse.csr_array,
    given: Int[np.ndarray, "points"],
    distributions: Float[np.ndarray, "points classes"],
) -> list[Dispute]:
    """The labels that were overruled, or that the labels around them outvote; surest first."""
    rows = np.flatnonzero(given >= 0)
    labels, votes = given[rows], _votes(graph, given, distributions.shape[1])[rows]
    outvoted = (votes.argmax(axis=1) != labels) & (votes.max(axis=1) >= _MAJORITY)
    outvoted &= np.bincount(labels)[labels] >= _FEWEST
    votes = np.where(outvoted[:, None], votes, distributions[rows])
    found = [
        Dispute(int(rows[i]), int(votes[i].argmax()), float(votes[i].max()))
        for i in np.flatnonzero(votes.max(axis=1) > votes[np.arange(len(rows)), labels])
    ]
    return sorted(found, key=lambda dispute: -dispute.share)
