"""Similarity graphs over points: symmetric, without self-loops, and the same in any unit."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.spatial.distance import cdist

from wordlab.research.algorithms.near_copies import near_originals
from wordlab.research.algorithms.neighbors import Neighbors, Points, Queries, Search, nearest
from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

MOST_DENSE = 10_000
"""The most points in a dense kernel."""

_SHARPNESS = 4.0
_NEGLIGIBLE = 20.0
"""A link this many powers of e weaker than its point's strongest is no link."""
_BLOCK = 2**22


@dataclass(frozen=True)
class Kernel:
    """The weight of a link is exp(-d² / width²), averaged over its two directions.

    `knn` links each point to its nearest `neighbors`, and `rbf` to all others. Without a `width`
    each point has its own: half the distance to the last of those neighbours (Calder 2020).
    """

    kind: Literal["knn", "rbf"] = "knn"
    neighbors: int = 10
    width: float | None = None
    search: Search = "auto"
    near_copies: bool = False
    """Whether points that differ only by noise count as copies."""

    def check(self, rows: int) -> None:
        """Refuse a graph that cannot be built."""
        if self.kind == "rbf" and rows > MOST_DENSE:
            raise InputError(
                f"A dense kernel on {rows:,} rows would need {4 * rows**2 / 1e9:,.1f} GB of memory"
                f" for each copy; the limit is {MOST_DENSE:,} rows. Use --kernel knn."
            )
        if self.kind == "knn" and self.neighbors >= rows:
            raise InputError(
                f"--neighbors is {self.neighbors}, but of {rows} points each has only {rows - 1}"
                " others. Lower it, or add rows."
            )

    def graph(self, points: Points) -> sparse.csr_array:
        """The weights W. Copies of a point hang on the first, so they never crowd out the rest."""
        self.check(points.shape[0])
        (points,) = _of_one_kind(points)
        frame = _Frame(points)
        originals = _originals(placed := frame.place(points))
        rows = np.arange(len(originals))
        distinct = rows[originals == rows]
        sites = placed[distinct] if len(distinct) < len(rows) else placed
        candidates: Iterable[Neighbors] = self._candidates(sites, None)
        if self.near_copies and len(distinct) > 2 and not sparse.issparse(sites):
            found = next(replace(self, kind="knn")._candidates(sites, None))
            firsts = distinct[near_originals(sites, found, self.search)]
            if merged := np.sum(firsts != distinct):
                log.warning("%d row(s) differ from another only by noise, and follow it.", merged)
                originals = firsts[np.searchsorted(distinct, originals)]
                distinct = rows[originals == rows]
                candidates = self._candidates(sites := placed[distinct], None)
            elif self.kind == "knn":
                candidates = [found]
        copies = rows[originals != rows]
        blocks = self._links(candidates, len(distinct), frame.unit, among_points=True)
        links = sparse.vstack(list(blocks), format="csr")
        if len(copies):
            spots = links.tocoo()
            ends = np.r_[distinct[spots.row], copies], np.r_[distinct[spots.col], originals[copies]]
            weights = np.r_[spots.data, np.full(len(copies), 2, np.float32)]
            links = sparse.csr_array((weights, ends), shape=(len(rows), len(rows)))
        links.data /= 2
        return links + links.T

    def average(
        self, points: Points, values: Float[np.ndarray, "points values"], queries: Queries
    ) -> Float[np.ndarray, "queries values"]:
        """For each new point, the mean of `values` over the points that it would link to."""
        points, queries = _of_one_kind(points, queries)
        frame = _Frame(points)
        originals = _originals(placed := frame.place(points))
        distinct = originals == np.arange(len(originals))
        candidates = self._candidates(sites := placed[distinct], frame.place(queries))
        blocks = self._links(candidates, sites.shape[0], frame.unit, among_points=False)
        values = values[distinct].astype(float)
        return np.concatenate([b @ values / b.sum(axis=1, dtype=float)[:, None] for b in blocks])

    def _links(
        self, candidates: Iterable[Neighbors], points: int, unit: float, among_points: bool
    ) -> Iterator[sparse.csr_array]:
        """Directed weights among the points, or else from new ones to them, in blocks of rows."""
        if among_points and points == 1:
            yield sparse.csr_array((1, 1), dtype=np.float32)
            return
        for squared, ids in candidates:
            if self.width:
                energy = squared.astype(float) * (unit / self.width) ** 2
            else:
                last = min(self.neighbors, squared.shape[1]) - 1
                reach = np.partition(squared, last, axis=1)[:, last, None]
                energy = _SHARPNESS * squared.astype(float) / np.maximum(reach, 1e-30)
            excess = energy - energy.min(axis=1, keepdims=True)
            # A new point's weights are only compared with each other, so they need not underflow.
            weights = np.exp(-(energy if among_points else excess)).astype(np.float32)
            kept = (excess < _NEGLIGIBLE) & (weights > 1e-30)
            starts = np.r_[0, np.cumsum(kept.sum(axis=1))].astype(np.int32)
            yield sparse.csr_array(
                (weights[kept], ids[kept].astype(np.int32), starts), (len(ids), points)
            )

    def _candidates(self, points: Points, queries: Queries | None) -> Iterator[Neighbors]:
        among_themselves = queries is None
        queries = points if queries is None else queries
        size = points.shape[0]
        count = min(self.neighbors + among_themselves, size)
        if self.kind == "knn" and not sparse.issparse(points):
            found = nearest(points, queries, count, self.search)
            if self.search == "faiss" and not among_themselves:  # it rounds by the other queries
                for rank, ids in enumerate(found.ids.T):
                    offsets = points[ids] - queries
                    found.squared[:, rank] = np.einsum("ij,ij->i", offsets, offsets)
            yield _without_self(found, 0) if among_themselves else found
            return
        for first in range(0, queries.shape[0], step := 1 + _BLOCK // size):
            squared = _squared_distances(queries[first : first + step], points)
            found = Neighbors(squared, np.broadcast_to(np.arange(size), squared.shape))
            if self.kind == "knn":
                ids = np.argpartition(squared, count - 1)[:, :count]
                found = Neighbors(np.take_along_axis(squared, ids, axis=1), ids)
            yield _without_self(found, first) if among_themselves else found


def given_graph(weights: Any, rows: int) -> sparse.csr_array:
    """Someone else's weights, dense or sparse, made symmetric and without self-loops."""
    links = sparse.csr_array(weights, dtype=float)
    if links.shape != (rows, rows) or not (np.isfinite(links.data) & (links.data >= 0)).all():
        raise InputError(f"The kernel must give {rows} × {rows} finite weights, none below zero.")
    links = links - sparse.diags_array(links.diagonal())
    return (links + links.T) / 2


def _of_one_kind(*matrices: Any) -> list[Any]:
    """Dense arrays, unless one is sparse and too large for that, such as word counts."""
    if any(sparse.issparse(x) and x.shape[0] * x.shape[1] > _BLOCK for x in matrices):
        return list(map(sparse.csr_array, matrices))
    return [x.toarray() if sparse.issparse(x) else x for x in matrices]


def _squared_distances(queries: Any, points: Any) -> Float[np.ndarray, "queries points"]:
    if not sparse.issparse(points):
        return cdist(queries, points, "sqeuclidean")
    from sklearn.metrics import euclidean_distances

    return euclidean_distances(queries, points, squared=True)


def _without_self(found: Neighbors, first: int) -> Neighbors:
    """Drop each point from its own row, or the last entry where the search missed it."""
    others = found.ids != first + np.arange(len(found.ids))[:, None]
    others[others.all(axis=1), -1] = False
    return Neighbors(*(part[others].reshape(len(part), -1) for part in found))


class _Frame:
    """An origin and a unit taken from the points.

    In it, data in any unit rounds to the same float32 values, so even ties break the same way.
    """

    def __init__(self, points: Any) -> None:
        if sparse.issparse(points):  # another origin would fill it
            self.unit = float(np.abs(points.data).max(initial=0)) or 1.0
            return
        sample = points[:: 1 + len(points) // 2000].astype(float)
        self.origin = np.median(sample, axis=0)
        sizes = np.abs(sample - self.origin).max(axis=1)
        self.unit = float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0

    def place(self, points: Any) -> Any:
        if sparse.issparse(points):
            scaled = points.astype(float) / self.unit
            scaled.sum_duplicates()
            scaled.eliminate_zeros()
            return scaled
        placed = np.empty(points.shape, np.float32)
        step = 1 + 2**16 // points.shape[1]
        for first in range(0, len(points), step):
            block = (points[first : first + step] - self.origin) / self.unit
            placed[first : first + step] = block.clip(-1e15, 1e15) + 0.0  # no overflow, no -0.0
        return placed


def _originals(points: Any) -> Int[np.ndarray, "points"]:
    """For each point, the first that equals it."""
    if sparse.issparse(points):
        seen: dict[tuple[bytes, bytes], int] = {}
        parts = (np.split(x, points.indptr[1:-1]) for x in (points.indices, points.data))
        keys = ((at.tobytes(), values.tobytes()) for at, values in zip(*parts, strict=True))
        return np.array([seen.setdefault(key, row) for row, key in enumerate(keys)])
    originals = np.arange(len(points))
    _, by_sum, sharing = np.unique(points.sum(axis=1), return_inverse=True, return_counts=True)
    suspects = originals[sharing[by_sum] > 1]
    whole_rows = points[suspects].view(f"V{points.itemsize * points.shape[1]}").ravel()
    _, firsts, which = np.unique(whole_rows, return_index=True, return_inverse=True)
    originals[suspects] = suspects[firsts[which]]
    return originals
