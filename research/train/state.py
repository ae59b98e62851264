"""What the loop carries, and what an algorithm gives it."""

import zlib
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree

Hyper = dict[str, Float[Array, ""]]
"""Settings that change no shape, such as a rate. Each member of a run has its own."""

Metrics = dict[str, tuple[ArrayLike, ArrayLike]]
"""A sum and a count for each name. The history shows total sum / total count."""


class TrainState(NamedTuple):
    """One member's whole state, in arrays only. The loop advances `step`; `key` never changes."""

    step: Int[Array, ""]
    key: PRNGKeyArray
    hyper: Hyper
    params: PyTree = None
    opt_state: PyTree = None
    extra: PyTree = None

    def rng(self, stream: str) -> PRNGKeyArray:
        """The key of one named use of randomness at this step."""
        at_step = jax.random.fold_in(self.key, self.step)
        return jax.random.fold_in(at_step, zlib.crc32(stream.encode()) >> 1)


class Algorithm(NamedTuple):
    """Pure functions of one member. `fixed` holds the arrays that no step changes."""

    init: Callable[[TrainState, Any], TrainState]
    """(blank state, fixed) -> the state with `params`, `opt_state` and `extra` filled in."""

    step: Callable[[TrainState, Any, Any], tuple[TrainState, Metrics]]
    """(state, batch, fixed) -> (state, metrics)."""

    evaluate: Callable[[TrainState, Any, Any], Metrics] | None = None
    """(state, validation batch, fixed) -> metrics."""

    weights: Callable[[TrainState], PyTree] = lambda state: state.params
    """Picks the part of the state that prediction needs: an array, or nested dictionaries."""

    splits: Literal["rows", "members"] = "rows"
    """What several devices share out. A step that splits rows must join them: `shards.py`."""

    parts: int = 1
    """A device's rows of a batch must be a multiple of this."""

    make_fixed: Callable[[Any], Any] | None = None
    """(first batch) -> `fixed`, where the caller gives none. Flax's `init` needs an example."""

    exact: bool = False
    """Whether the step needs true float32 products at any `--precision`, as a solver does."""
