"""Label spreading, label propagation and Poisson learning, as one linear system.

With P = D⁻¹W, each method seeks the fixed point of  u ← (1 - leak) P u + source:

    spreading (Zhou 2004)        leak = 1 - α            source = (1 - α) D^-½ Y    F = D^½ u
    propagation (Zhu 2002)       leak = 1 where known    source = P Y elsewhere     F = u + Y
    poisson (Calder 2020)        leak = 0                source = D⁻¹ (Y - mean Y)

Repeating that update takes tens of thousands of steps when labels are few. Conjugate gradients
reach the same point in tens or hundreds, at one product with P a step.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int
from scipy import sparse, special
from scipy.sparse import csgraph

from wordlab.research import shards
from wordlab.research.algorithms.labels import Labels
from wordlab.research.train.job import Fitted, Settings
from wordlab.research.train.state import Algorithm, Metrics, TrainState
from wordlab.research.train.stopping import Stopping

log = logging.getLogger(__name__)

Method = Literal["spreading", "propagation", "poisson"]
Scores = Float[Array, "points classes"]

_LINKS = 8
_CONTRAST = 3
"""Poisson scores have no scale. A typical top score becomes this logit."""
_FAINTEST = 1e-25
"""Scores below this share of the strongest source are too near float32's floor to be trusted."""


class SparseWalk(NamedTuple):
    """P in strips of equal length. A point has as many strips as its links need."""

    owners: Int[ArrayLike, "strips"]
    targets: Int[ArrayLike, "links strips"]
    chances: Float[ArrayLike, "links strips"]


class System(NamedTuple):
    walk: SparseWalk | Float[ArrayLike, "points points"]
    degree: Float[ArrayLike, "points 1"]
    leak: Float[ArrayLike, "points 1"]
    source: Float[ArrayLike, "points classes"]
    floor: Float[ArrayLike, ""]
    """A row's residual is measured against its scores plus this."""


def _roughness(walk: SparseWalk | ArrayLike, u: Scores) -> Scores:
    """u - P u. Taking differences first keeps it accurate where neighbours nearly agree."""
    if not isinstance(walk, SparseWalk):
        return u - shards.all_gather(jnp.matmul(shards.local(walk), u, precision="highest"), len(u))
    owners = shards.local(walk.owners, blank=len(u) - 1)
    targets, chances = shards.local(walk.targets, axis=1), shards.local(walk.chances, axis=1)

    def rows(ids: Array) -> Array:
        return u.at[ids].get(mode="promise_in_bounds", wrap_negative_indices=False)

    centres = rows(owners)
    strips = sum(
        p[:, None] * (centres - rows(ids)) for ids, p in zip(targets, chances, strict=True)
    )
    return shards.psum(jax.ops.segment_sum(strips, owners, len(u), indices_are_sorted=True))


def _apply(system: System, u: Scores) -> Scores:
    """u - (1 - leak) P u, which is symmetric and positive definite under `_inner`."""
    return system.leak * u + (1 - system.leak) * _roughness(system.walk, u)


def _inner(system: System, a: Scores, b: Scores) -> Float[Array, ""]:
    return jnp.sum(system.degree * a * b)


def _ratio(a: Array, b: Array) -> Array:
    return jnp.where(b > 0, a / b, 0)


def _init(state: TrainState, system: System) -> TrainState:
    extra = {"residual": system.source, "direction": system.source, "scale": jnp.float32(1)}
    return state._replace(params={"scores": jnp.zeros_like(system.source)}, extra=extra)


def _step(state: TrainState, batch: None, system: System) -> tuple[TrainState, Metrics]:
    """The residual and direction are held divided by `scale`, or their squares would underflow."""
    residual, direction, scale = (state.extra[k] for k in ("residual", "direction", "scale"))
    image, before = _apply(system, direction), _inner(system, residual, residual)
    length = _ratio(before, _inner(system, direction, image))
    u = state.params["scores"] + scale * length * direction
    residual = residual - length * image
    after = _inner(system, residual, residual)
    direction = residual + _ratio(after, before) * direction
    norm = jnp.where(after > 0, jnp.sqrt(after), 1)
    extra = {"residual": residual / norm, "direction": direction / norm, "scale": scale * norm}
    return state._replace(params={"scores": u}, extra=extra), {}


def _evaluate(state: TrainState, batch: None, system: System) -> Metrics:
    """The worst row's residual relative to its own scores, so that faint rows converge too."""
    change = state.extra["scale"] * jnp.abs(state.extra["residual"]).sum(axis=1)
    size = jnp.abs(state.params["scores"]).sum(axis=1) + system.floor
    return {"residual": (jnp.max(change / jnp.maximum(size, change)), 1)}


SOLVER = Algorithm(_init, _step, _evaluate, exact=True)


def _walk(graph: sparse.csr_array, degree: Float[np.ndarray, "points"]) -> SparseWalk | np.ndarray:
    size, links = len(degree), np.diff(graph.indptr)
    chances = (graph.data / np.repeat(degree, links)).astype(np.float32)
    if graph.nnz > size * max(size // 8, 100):
        return sparse.csr_array((chances, graph.indices, graph.indptr), graph.shape).toarray()
    strips = np.maximum(-(-links // _LINKS), 1)
    owners = np.repeat(np.arange(size, dtype=np.int32), strips)
    starts = _LINKS * (np.cumsum(strips) - strips)
    places = np.arange(graph.nnz) + np.repeat(starts - graph.indptr[:-1], links)
    targets, padded = np.repeat(owners, _LINKS), np.zeros(_LINKS * len(owners), np.float32)
    targets[places], padded[places] = graph.indices, chances
    return SparseWalk(owners, targets.reshape(-1, _LINKS).T, padded.reshape(-1, _LINKS).T)


class Solution(NamedTuple):
    distributions: Labels
    """Each row sums to 1, or is zero where no path leads to a label."""
    converged: bool
    fitted: Fitted


@dataclass(frozen=True)
class Propagation:
    method: Method = "spreading"
    alpha: float = 0.9
    tolerance: float = 1e-8
    max_steps: int = 10_000
    save_every: int = 500

    def solve(
        self, graph: sparse.csr_array, labels: Labels, fit: Callable[..., Fitted]
    ) -> Solution:
        """Carry the labels over a symmetric graph. `fit` is the loop, with its folder given."""
        problem = _Problem(self.method, self.alpha, graph, labels)
        settings = Settings(
            steps=self.max_steps,
            evaluate_every=5,
            save_every=self.save_every,
            chunk=5,
            stopping=Stopping(converged=lambda record: record["residual"] <= self.tolerance),
        )
        fitted = fit(SOLVER, None, problem.system(), settings)
        residual = fitted.history[-1]["residual"]
        if residual > self.tolerance:
            log.warning(
                "The labels did not converge in %d steps: the residual is %.1g, above the tolerance"
                " of %g.",
                *(fitted.step, residual, self.tolerance),
            )
        distributions = problem.distributions(fitted.weights[0]["scores"])
        return Solution(distributions, residual <= self.tolerance, fitted)


class _Problem:
    """The host's side: from a graph and labels to a `System`, and from scores to distributions."""

    def __init__(self, method: Method, alpha: float, graph: sparse.csr_array, labels: Labels):
        self.method, self.alpha, self.graph, self.labels = method, alpha, graph, labels
        degree = graph.sum(axis=1, dtype=float)
        self.degree = np.where(degree > 0, degree, degree.max() or 1)[:, None]
        # On a symmetric graph the strong components are the components, and need no transpose.
        count, self.part = csgraph.connected_components(graph, connection="strong")
        rows = np.arange(len(labels))
        self._parts = sparse.csr_array((np.ones(len(rows)), (self.part, rows)), (count, len(rows)))
        self.present: Bool[np.ndarray, "points classes"] = (self._parts @ labels > 0)[self.part]

    def _mean(self, values: np.ndarray, weights: Float[np.ndarray, "points 1"]) -> np.ndarray:
        """For each point, the total of the values over the total weight of its component."""
        return (self._parts @ values / np.maximum(self._parts @ weights, 1e-300))[self.part]

    def system(self) -> System:
        mass = self.labels.sum(axis=1, keepdims=True, dtype=float)
        if self.method == "spreading":
            leak = np.full_like(mass, 1 - self.alpha)
            source = leak / np.sqrt(self.degree) * self.labels
        elif self.method == "propagation":
            leak = 1.0 * (mass > 0)
            source = (1 - leak) * (self.graph @ self.labels) / self.degree
        else:
            # Scores are only fixed up to a constant, so each component holds one point at zero.
            by_degree = np.argsort(-self.degree[:, 0], kind="stable")
            anchors = by_degree[np.unique(self.part[by_degree], return_index=True)[1]]
            leak = np.zeros_like(mass)
            leak[anchors] = 1
            source = (1 - leak) * (self.labels - mass * self._mean(self.labels, mass)) / self.degree
        source /= np.abs(source).max() or 1
        floor = np.abs(source).sum(axis=1).mean() if self.method == "poisson" else 0
        arrays = (self.degree / self.degree.max(), leak, source, max(floor, _FAINTEST))
        walk = _walk(self.graph, self.degree[:, 0])
        return System(walk, *(np.asarray(array, np.float32) for array in arrays))

    def distributions(self, scores: Labels) -> Labels:
        if self.method == "poisson":
            u = scores - self._mean(self.degree * scores, self.degree)
            spread = self._mean(self.degree * np.abs(u).max(axis=1, keepdims=True), self.degree)
            logits = np.where(self.present, _CONTRAST * u / np.maximum(spread, 1e-300), -1e300)
            return (special.softmax(logits, axis=1) * self.present).astype(np.float32)
        scores = scores.clip(0) + (self.labels if self.method == "propagation" else 0)
        total = scores.sum(axis=1, keepdims=True)
        clear = total[:, 0] > _FAINTEST
        distributions = scores / np.where(clear[:, None], total, np.inf)
        if (faint := ~clear & self.present.any(axis=1)).any():
            origins = csgraph.dijkstra(
                self.graph,
                indices=np.flatnonzero(clear),
                unweighted=True,
                min_only=True,
                return_predecessors=True,
            )[2]
            faint &= origins >= 0
            distributions[faint] = distributions[origins[faint]]
            log.warning(
                "%d rows lie too far from every label for the scores to reach them, and copy the"
                " nearest row that they do reach.",
                faint.sum(),
            )
        return distributions
