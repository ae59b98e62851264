"""Nearest neighbours by Euclidean distance: exact, or approximate with faiss."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple

import faiss
import numpy as np
from jaxtyping import Float, Int
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

Points = Float[np.ndarray, "points features"]
Queries = Float[np.ndarray, "queries features"]
Search = Literal["auto", "exact", "faiss"]

MOST_EXACT = 20_000
"""`auto` searches this many points exactly, and any number of those that a k-d tree suits."""

_TREE_FEATURES = 3
_PROBES = 12
_SLICE = 25_000
"""Queries that a thread takes at a time. It is fixed, so that no result depends on the cores."""
_BLOCK = 2**18
"""The most distances held at once."""


class Neighbors(NamedTuple):
    """Nearest first."""

    squared: Float[np.ndarray, "queries count"]
    ids: Int[np.ndarray, "queries count"]


def nearest(points: Points, queries: Queries, count: int, search: Search = "auto") -> Neighbors:
    """The `count` points nearest to each query. The same arguments give the same answer."""
    small = len(points) <= MOST_EXACT or points.shape[1] <= _TREE_FEATURES
    if search == "exact" or (search == "auto" and small):
        return _exact(points, queries, count)
    found = _approximate(np.asarray(points, np.float32), np.asarray(queries, np.float32), count)
    if (short := found.ids[:, -1] < 0).any():
        found.squared[short], found.ids[short] = _exact(points, queries[short], count)
    return found


def _exact(points: Points, queries: Queries, count: int) -> Neighbors:
    distances, ids = NearestNeighbors(n_neighbors=count).fit(points).kneighbors(queries)
    return Neighbors(distances**2, ids)


def _groups(keys: Int[np.ndarray, "items"], size: int) -> list[Int[np.ndarray, "_"]]:
    """For each key below `size`, the positions that hold it."""
    order = np.argsort(keys.astype(np.min_scalar_type(size)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(keys, minlength=size))[:-1])


def _padded(offsets: Points, order: int) -> Points:
    """[x, 1, |x|²] or [x, |x|², 1]: the product of one of each adds both squared lengths."""
    padded = np.ones((len(offsets), offsets.shape[1] + 2), np.float32)
    padded[:, :-2], padded[:, order] = offsets, np.einsum("ij,ij->i", offsets, offsets)
    return padded


def _approximate(points: Points, queries: Queries, count: int) -> Neighbors:
    """An inverted file: k-means cuts the points into cells, and a query visits its nearest few.

    `faiss.IndexIVFFlat` scans for one query at a time. Here all the visitors of a cell meet its
    points in one matrix product, which is several times faster.
    """
    size = max(1, min(int(1.5 * len(points) ** 0.5), len(points) // (4 * count)))
    kmeans = faiss.Kmeans(
        points.shape[1], size, niter=4, min_points_per_centroid=1, max_points_per_centroid=32
    )
    kmeans.train(points)
    centres = kmeans.centroids
    visits = faiss.knn(queries, centres, min(_PROBES, size))[1]
    homes = visits if queries is points else faiss.knn(points, centres, 1)[1]
    members = _groups(homes[:, 0], size)
    # Measuring from the cell's centre keeps float32 accurate far from the origin.
    cells = [_padded(points[ids] - c, -1) for ids, c in zip(members, centres, strict=True)]
    for cell in cells:
        cell[:, :-2] *= -2

    def answer(start: int) -> faiss.ResultHeap:
        faiss.omp_set_num_threads(1)  # for this thread alone
        own = queries[start : start + _SLICE]
        heap = faiss.ResultHeap(len(own), count)
        visitors = _groups(visits[start : start + _SLICE].ravel(), size)
        for centre, cell, ids, places in zip(centres, cells, members, visitors, strict=True):
            step = 1 + _BLOCK // max(len(ids), 1)
            for first in range(0, len(places) if len(ids) else 0, step):
                rows = places[first : first + step] // visits.shape[1]
                heap.add_result_subset(rows, _padded(own[rows] - centre, -2) @ cell.T, ids)
        heap.finalize()
        return heap

    threads = min(faiss.omp_get_max_threads(), os.cpu_count() or 1)
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as pool:
        heaps = list(pool.map(answer, range(0, len(queries), _SLICE)))
    squared = np.concatenate([heap.D for heap in heaps]).clip(0)
    return Neighbors(squared, np.concatenate([heap.I for heap in heaps]))
