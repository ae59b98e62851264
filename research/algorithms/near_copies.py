"""Points that differ only by noise, such as repeated readings of one sensor.

In a neighbour graph they would link only to each other, and no label would reach them.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.sparse import csgraph

from wordlab.research.algorithms.neighbors import Neighbors, Points, Search, nearest

_GAP = 30.0
"""A clump is this many times narrower than the data, and than the way to its last neighbour."""


def near_originals(points: Points, found: Neighbors, search: Search) -> Int[np.ndarray, "points"]:
    """For each point, the first of its clump; itself if it is in none.

    The points are distinct, in a unit of about their spread, and `found` has their neighbours.
    """
    rows, count = np.arange(len(points)), found.ids.shape[1]
    firsts = _candidate_clumps(found)
    members = rows[firsts != rows]
    squared_radius = np.zeros(len(points))
    np.maximum.at(squared_radius, firsts[members], _squared(points, members, firsts[members]))
    sizes = np.bincount(firsts, minlength=len(points))
    clumps = (sizes > 1) & (squared_radius < _GAP**-2)
    if 4 * sizes[clumps].sum() < len(points):  # a few close pairs crowd nothing out
        clumps &= 2 * sizes > max(count, 8)
    sites = rows[(firsts == rows) | ~clumps[firsts]]
    if not clumps.any() or len(sites) <= max(count, 10):  # so few clumps are clusters
        return rows
    reach = nearest(points[sites], points[clumps], count + 1, search).squared[:, -1]
    clumps[rows[clumps]] = reach > _GAP**2 * squared_radius[clumps]
    return np.where(clumps[firsts], firsts, rows)


def _candidate_clumps(found: Neighbors) -> Int[np.ndarray, "points"]:
    """Join a point to its neighbours up to a gap in the distances, or to all if all are near."""
    squared, size = found.squared, len(found.ids)
    gaps = np.c_[squared[:, 1:] > _GAP**2 * squared[:, :-1], np.zeros(size, bool)]
    gaps[:, -1] = ~gaps.any(axis=1) & (squared[:, -1] < _GAP**-2)
    joined = np.logical_or.accumulate(gaps[:, ::-1], axis=1)[:, ::-1]
    starts = np.r_[0, np.cumsum(joined.sum(axis=1))]
    links = sparse.csr_array((np.ones(starts[-1], bool), found.ids[joined], starts), (size, size))
    components = csgraph.connected_components(links, directed=False)[1]
    return np.unique(components, return_index=True)[1][components]


def _squared(
    points: Points, some: Int[np.ndarray, "pairs"], others: Int[np.ndarray, "pairs"]
) -> Float[np.ndarray, "pairs"]:
    """The squared distance within each pair, a feature at a time to save memory."""
    total = np.zeros(len(some))
    for feature in points.T:
        total += (feature[some].astype(float) - feature[others]) ** 2
    return total
