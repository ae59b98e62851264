"""Running an algorithm's compiled functions for several seeds, in turn or under `vmap`."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PyTree

from research.train.state import Algorithm, Metrics, TrainState


def unstack(tree: PyTree, member: int | slice | Array) -> PyTree:
    """Pick members from a tree whose leaves have a leading member axis."""
    return jax.tree.map(lambda leaf: leaf[member], tree)


def stack(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _lift(function: Callable[..., PyTree], size: int) -> Callable[..., PyTree]:
    """Map `function(own, shared)` over the member axis of `own`.

    A lone member skips `vmap`, which would turn its branches into selects and slow its scatters.
    """
    if size > 1:
        return jax.vmap(function, in_axes=(0, None))
    return lambda own, shared: jax.tree.map(
        lambda leaf: jnp.asarray(leaf)[None], function(unstack(own, 0), shared)
    )


def _run_chunk(
    algorithm: Algorithm,
    capacity: int,
    state: TrainState,
    batches: PyTree,
    count: Int[Array, ""],
    fixed: Any,
) -> tuple[TrainState, Metrics]:
    """Take the first `count` steps of a chunk, and return each step's metrics.

    The count is an argument and not a shape. So a chunk that a pause cuts short runs the same
    machine code as a whole one, which is what makes a resume exact.
    """
    step = jax.jit(algorithm.step)

    def body(index: Array, carry: tuple[TrainState, Metrics]) -> tuple[TrainState, Metrics]:
        before, log = carry
        after, metrics = step(before, unstack(batches, index), fixed)
        log = jax.tree.map(lambda row, value: row.at[index].set(jnp.float32(value)), log, metrics)
        return after._replace(step=before.step + 1), log

    shapes = jax.eval_shape(step, state, unstack(batches, 0), fixed)[1]
    log = jax.tree.map(lambda _: jnp.zeros(capacity, jnp.float32), shapes)
    return jax.lax.fori_loop(0, count, body, (state, log))


@lru_cache(maxsize=8)
def _programs(
    algorithm: Algorithm, hyper: tuple[tuple[str, float], ...], size: int, capacity: int
) -> tuple[Any, Any, Any]:
    """A group's `init`, `advance` and `evaluate`. Fitting an algorithm again compiles nothing."""

    def init(seed: Array, fixed: Any) -> TrainState:
        values = {name: jnp.float32(value) for name, value in hyper}
        blank = TrainState(jnp.int32(0), jax.random.PRNGKey(seed), values)
        # Weakly typed leaves would make the first step differ from a restored one.
        state = jax.tree.map(
            lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), algorithm.init(blank, fixed)
        )
        return state._replace(step=None)

    def advance(own: PyTree, shared: PyTree) -> tuple[TrainState, Metrics]:
        (state, batches), (step, count, fixed) = own, shared
        state = state._replace(step=step)
        state, log = _run_chunk(algorithm, capacity, state, batches, count, fixed)
        return state._replace(step=None), log  # type: ignore[arg-type]

    def evaluate(state: TrainState, shared: PyTree) -> Metrics:
        step, batch, fixed = shared
        assert algorithm.evaluate
        return algorithm.evaluate(state._replace(step=step), batch, fixed)

    def advance_all(state: TrainState, batches: PyTree, shared: PyTree) -> PyTree:
        return _lift(advance, size)((state, batches), shared)

    advancing = jax.jit(advance_all, donate_argnums=0)
    return jax.jit(_lift(init, size)), advancing, jax.jit(_lift(evaluate, size))


class Members:
    """The device states of a run's members, in groups that each run as one program.

    Stacked states hold no step: all members share one counter, and keeping it unbatched lets a
    `lax.cond` on the step run one branch only.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        fixed: Any,
        seeds: Sequence[int],
        hyper: Mapping[str, float],
        vectorize: bool,
        capacity: int,
    ) -> None:
        size = len(seeds) if vectorize else 1
        self.groups = [slice(start, start + size) for start in range(0, len(seeds), size)]
        self._seeds = np.asarray(seeds, np.uint32)
        self._fixed = jax.device_put(fixed)
        self._states: list[TrainState] = []
        self._init, self._advance, self._evaluate = _programs(
            algorithm, tuple(hyper.items()), size, capacity
        )

    def start(self) -> None:
        self._states = [self._init(self._seeds[group], self._fixed) for group in self.groups]

    def template(self) -> TrainState:
        """The shapes of `snapshot()`, without computing anything."""
        shapes = jax.eval_shape(self._init, self._seeds[self.groups[0]], self._fixed)
        return jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((len(self._seeds), *leaf.shape[1:]), leaf.dtype),
            shapes,
        )

    def restore(self, snapshot: TrainState) -> None:
        self._states = [jax.tree.map(jnp.array, unstack(snapshot, group)) for group in self.groups]

    def snapshot(self, part: Callable[[TrainState], PyTree] = lambda state: state) -> PyTree:
        """A part of every member's state on the host, stacked, whatever the grouping.

        It is read-only: on the CPU, a lone group's arrays are not copied.
        """
        parts = [part(state) for state in self._states]
        if len(parts) == 1:
            return jax.device_get(parts[0])
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)

    def advance(self, group: int, step: int, batches: PyTree, count: int) -> Metrics:
        """Start `count` steps of one group, given batches stacked as [member, capacity, ...]."""
        shared = (np.int32(step), np.int32(count), self._fixed)
        self._states[group], log = self._advance(self._states[group], batches, shared)
        return log

    def evaluate(self, group: int, step: int, batch: PyTree) -> Metrics:
        return self._evaluate(self._states[group], (np.int32(step), batch, self._fixed))
