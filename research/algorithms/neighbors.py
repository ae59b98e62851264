"""Nearest neighbours by Euclidean distance: exact, or approximate with faiss."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple

import faiss
import numpy as np
from jaxtyping import Float, Int
from threadpoolctl import threadpool_limits

Points = Float[np.ndarray, "points features"]
Queries = Float[np.ndarray, "queries features"]
Search = Literal["auto", "exact", "faiss"]

MOST_EXACT = 20_000
"""`auto` searches this many points exactly, and any number of those that a k-d tree suits."""

_TREE_FEATURES = 3
_PROBES = 16
_SLICE = 25_000
"""Queries that a thread takes at a time. It is fixed, so that no result depends on the cores."""
_BLOCK = 2**18
"""The most distances held at once."""
_TILE = 512
"""Queries and points on each side of one product of the exact search, which fits the cache."""
_SPARE = 6


class Neighbors(NamedTuple):
    """Nearest first."""

    squared: Float[np.ndarray, "queries count"]
    ids: Int[np.ndarray, "queries count"]


def nearest(points: Points, queries: Queries, count: int, search: Search = "auto") -> Neighbors:
    """The `count` points nearest to each query. The same arguments give the same answer."""
    small = len(points) <= MOST_EXACT or points.shape[1] <= _TREE_FEATURES
    if search != "faiss" and small:
        return _exact(points, queries, count)
    if search == "exact":
        return _exact_in_two_passes(points, queries, count)
    found = _approximate(np.asarray(points, np.float32), np.asarray(queries, np.float32), count)
    if (short := found.ids[:, -1] < 0).any():
        found.squared[short], found.ids[short] = _exact(points, queries[short], count)
    return found


def _exact(points: Points, queries: Queries, count: int) -> Neighbors:
    from sklearn.neighbors import NearestNeighbors  # slow to import

    distances, ids = NearestNeighbors(n_neighbors=count).fit(points).kneighbors(queries)
    return Neighbors(distances**2, ids)


def _groups(keys: Int[np.ndarray, "items"]) -> dict[int, Int[np.ndarray, "_"]]:
    """The positions that hold each key."""
    order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")  # by radix
    groups = np.split(order, np.cumsum(np.bincount(keys))[:-1])
    return {key: group for key, group in enumerate(groups) if len(group)}


def _lifted(points: Points, origin: Float[np.ndarray, "features"], query: bool) -> Points:
    """A query as [q, |q|², 1] and a point as [-2p, 1, |p|²], whose product is |q - p|².

    A nearby origin keeps float32 accurate.
    """
    offsets = points - origin
    lifted = np.ones((len(points), points.shape[1] + 2), np.float32)
    lifted[:, :-2] = offsets if query else -2 * offsets
    lifted[:, -2 if query else -1] = np.einsum("ij,ij->i", offsets, offsets)
    return lifted


class _Cell:
    """Some points, ready to meet many queries in one matrix product."""

    def __init__(self, points: Points, ids: Int[np.ndarray, "members"]) -> None:
        self.ids, self.origin = ids, np.mean(members := points[ids], axis=0)
        self.lifted = _lifted(members, self.origin, query=False).T

    def offer(self, heap: faiss.ResultHeap, queries: Queries, rows: Int[np.ndarray, "_"]) -> None:
        step = 1 + _BLOCK // len(self.ids)
        for first in range(0, len(rows), step):
            some = rows[first : first + step]
            squared = _lifted(queries[some], self.origin, query=True) @ self.lifted
            heap.add_result_subset(some, squared, self.ids)


def _scan(
    cells: Mapping[int, _Cell], queries: Queries, visits: Int[np.ndarray, "queries _"], count: int
) -> Neighbors:
    """The nearest points to each query, among the cells that it visits."""

    def answer(first: int) -> faiss.ResultHeap:
        faiss.omp_set_num_threads(1)  # for this thread alone
        part = queries[first : first + _SLICE]
        heap = faiss.ResultHeap(len(part), count)
        for key, places in _groups(visits[first : first + _SLICE].ravel()).items():
            if key in cells:
                cells[key].offer(heap, part, places // visits.shape[1])
        heap.finalize()
        return heap

    return _in_threads(answer, range(0, len(queries), _SLICE))


def _in_threads(answer: Callable[[int], faiss.ResultHeap], firsts: range) -> Neighbors:
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(faiss.omp_get_max_threads()) as pool:
        heaps = list(pool.map(answer, firsts))
    squared = np.concatenate([heap.D for heap in heaps]).clip(0)
    return Neighbors(squared, np.concatenate([heap.I for heap in heaps]))


def _exact_in_two_passes(points: Points, queries: Queries, count: int) -> Neighbors:
    """Find a few more candidates than needed in float32, and rank those in float64.

    Where rounding could have hidden a nearer point, the query is searched again in float64.
    """
    origin, wanted = points.mean(axis=0, dtype=float), min(count + _SPARE, len(points))
    centred, asked = ((x - origin).astype(np.float32) for x in (points, queries))
    rough = _all_pairs(centred, asked, wanted)
    squared = np.stack(
        [np.square(queries - points[ids], dtype=float).sum(1) for ids in rough.ids.T], 1
    )
    order = np.argsort(squared, axis=1, kind="stable")[:, :count]
    found = Neighbors(*(np.take_along_axis(x, order, axis=1) for x in (squared, rough.ids)))
    # A nearer point lies within `reach` of the origin, which bounds the error of its product.
    reach = np.linalg.norm(asked, axis=1) + np.sqrt(found.squared[:, -1])
    error = 4 * (points.shape[1] + 4) * np.finfo(np.float32).eps * reach**2
    if (unsure := ~(found.squared[:, -1] + error < rough.squared[:, -1])).any():
        found.squared[unsure], found.ids[unsure] = _exact(points, queries[unsure], count)
    return found


def _all_pairs(points: Points, queries: Queries, count: int) -> Neighbors:
    origin = np.zeros(points.shape[1], np.float32)
    lifted, ids = _lifted(points, origin, query=False), np.arange(len(points))

    def answer(first: int) -> faiss.ResultHeap:
        faiss.omp_set_num_threads(1)  # for this thread alone
        part = _lifted(queries[first : first + _TILE], origin, query=True)
        heap = faiss.ResultHeap(len(part), count)
        for start in range(0, len(points), _TILE):
            squared = part @ lifted[start : start + _TILE].T
            rows = np.flatnonzero(squared.min(axis=1) < heap.D[:, 0])  # the heaps' farthest
            heap.add_result_subset(rows, squared[rows], ids[start : start + _TILE])
        heap.finalize()
        return heap

    return _in_threads(answer, range(0, len(queries), _TILE))


def _approximate(points: Points, queries: Queries, count: int) -> Neighbors:
    """An inverted file: k-means cuts the points into cells, and a query visits its nearest few.

    `faiss.IndexIVFFlat` scans for one query at a time. Serving all the visitors of a cell at
    once is several times faster.
    """
    size = max(1, min(int(1.5 * len(points) ** 0.5), len(points) // (4 * count)))
    kmeans = faiss.Kmeans(
        points.shape[1], size, niter=4, min_points_per_centroid=1, max_points_per_centroid=32
    )
    kmeans.train(points - (origin := points.mean(axis=0)))
    centres = {0: _Cell(np.asarray(kmeans.centroids) + origin, np.arange(size))}

    def nearest_cells(rows: Queries, number: int) -> Int[np.ndarray, "queries number"]:
        return _scan(centres, rows, np.zeros((len(rows), 1), int), number).ids

    visits = nearest_cells(queries, min(_PROBES, size))
    homes = visits if queries is points else nearest_cells(points, 1)
    cells = {key: _Cell(points, ids) for key, ids in _groups(homes[:, 0]).items()}
    return _scan(cells, queries, visits, count)
