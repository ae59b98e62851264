"""Dividing a batch among devices and parts, for a loss that knows nothing of padding.

Every piece has the same number of rows, and all of them are real. Where the rows do not divide by
the devices, several devices take the same piece.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.random import define_prng_impl
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from wordlab.research import shards
from wordlab.research.algorithms.supervised.clamps import unclamped
from wordlab.research.algorithms.update import Objective, gradient
from wordlab.research.errors import InputError, SplitBatchError
from wordlab.research.models.dropout import Dropout
from wordlab.research.train.state import Metrics, TrainState, Trial, is_key

_WHOLE = 'Leave out parts=, and use parallel="jit".'
_IDLE = (
    "A batch of %d rows does not divide by %d devices, so only %d share the work. For speed, make"
    " the batch size a multiple of the devices."
)
_MORE_PARTS = (
    "%d rows do not divide by parts=%d, so they are taken in %d parts. For speed, make the batch"
    " size a multiple of parts, times the devices under pmap."
)
_NO_PARTS = (
    "parts=%d is not used, and each step takes its whole batch at once: the model keeps statistics"
    " of the batch, as BatchNorm does, and parts would change them. To save memory, use LayerNorm"
    " or a smaller batch."
)
_TRIED_PARTS = 4
"""A trial takes the rows of so many parts at most, since the whole batch may not fit in memory."""


class Share(NamedTuple):
    """One device's work, as the arguments of `update`."""

    objective: Objective
    state: TrainState
    batch: Any
    key: PRNGKeyArray
    parts: int


def row_count(batch: Any) -> int:
    return next((len(x) for x in jax.tree.leaves(batch) if np.ndim(x)), 1)


def _rows_of(batch: Any, pick: Callable[[Array], Array]) -> Any:
    if len(counts := {len(x) for x in jax.tree.leaves(batch) if np.ndim(x)}) > 1:
        raise SplitBatchError(
            f"The arrays of a batch have {sorted(counts)} rows, so it cannot be divided. Give each"
            f" a row for each example. Or: {_WHOLE}"
        )
    return jax.tree.map(lambda x: pick(x) if np.ndim(x) else x, batch)


def share(whole: Share, warn: Callable[..., None]) -> Share:
    """This device's piece of a whole batch, in the fewest equal parts from those asked for."""
    objective, state, batch, key, parts = whole
    rows, devices = row_count(batch), shards.axis_size()
    if parts == devices == 1:
        return whole
    pieces = math.gcd(rows, devices)
    if pieces < devices:
        warn(_IDLE, rows, devices, pieces)
    size, piece = rows // pieces, shards.axis_index() % pieces
    batch = _rows_of(batch, lambda x: jax.lax.dynamic_slice_in_dim(x, piece * size, size))
    if parts > 1 and _keeps_statistics(objective, state, batch, key):
        warn(_NO_PARTS, parts)
        parts = 1
    asked, parts = parts, next((n for n in range(parts, size) if size % n == 0), size)
    if parts > asked:
        warn(_MORE_PARTS, size, asked, parts)
    joined = partial(_joined, objective, state.extra, devices // pieces)
    return Share(joined, state, batch, jax.random.fold_in(key, piece), parts)


def _keeps_statistics(objective: Objective, state: TrainState, *given: Any) -> bool:
    """Whether the new `extra` depends on the batch or the key. Nothing is computed."""
    if not jax.tree.leaves(state.extra):
        return False
    program = jax.make_jaxpr(lambda *given: objective(state.params, *given)[1][1])(*given)
    return any(dce_jaxpr(program.jaxpr, [True] * len(program.out_avals))[1])


def _joined(
    objective: Objective, before: PyTree, copies: int, *given: Any
) -> tuple[Float[Array, ""], tuple[Metrics, PyTree]]:
    """The devices divide their losses by one count. Weighing their gradients afterwards would be
    wrong where one device's loss depends on another's rows, as through BatchNorm."""

    def agreed(old: Array, new: Array) -> Array:
        if new is old or not jnp.issubdtype(jnp.result_type(new), jnp.inexact):
            return new
        return shards.pmean(new)

    metrics, extra = unclamped(lambda: objective(*given)[1])
    total, count = metrics["loss"]
    count = shards.pmean(_constant(jnp.float32(count)))
    metrics = jax.tree.map(lambda x: jnp.float32(x) / copies, metrics | {"loss": (total, count)})
    extra = jax.tree.map(agreed, before, extra)
    return jnp.divide(total, jnp.where(count, count, 1)), (metrics, extra)


@jax.custom_jvp
def _constant(count: Array) -> Array:
    return count


@partial(_constant.defjvp, symbolic_zeros=True)
def _refuse_slope(counts: tuple[Array], slopes: tuple[Any]) -> tuple[Array, Any]:
    if not isinstance(slopes[0], SymbolicZero):
        raise SplitBatchError(
            "The count of the loss depends on the weights, so the gradients of a batch's pieces do"
            f" not add up to the batch's. Pass the count through jax.lax.stop_gradient."
            f" Or: {_WHOLE}"
        )
    return counts[0], slopes[0]


_NO_NOISE = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jnp.zeros(2, jnp.uint32),
    split=lambda key, shape: jnp.zeros((*shape, 2), jnp.uint32),
    fold_in=lambda key, data: key + 0 * jnp.uint32(data),
    random_bits=lambda key, bits, shape: jnp.full(shape, np.array(0.4 * 2**bits, f"uint{bits}")),
    name="no_noise",
)
"""Its keys draw the same number every time, so a row's noise does not depend on its piece."""


def _without_hashed_masks() -> AbstractContextManager[None]:
    """wordlab's own dropout does not draw through the key's generator."""

    def intercept(method: Callable[..., Any], args: Any, named: Any, context: Any) -> Any:
        if isinstance(context.module, Dropout) and context.method_name == "__call__":
            return args[0] if args else named["inputs"]
        return method(*args, **named)

    return nn.intercept_methods(intercept)


def _shaken(params: PyTree, attempt: Array) -> PyTree:
    """Weights that start at zero would hide a fault."""

    def shake(x: Array) -> Array:
        noise = jnp.sin((1.7 + attempt) * jnp.arange(1.0, x.size + 1)).reshape(x.shape)
        return jnp.where(x == 0, 0.05 * noise, x * (1 + 0.01 * noise)).astype(x.dtype)

    return jax.tree.map(shake, params)


def trial(whole: Share, devices: int, attempt: Array) -> Trial:
    """What a step reports and keeps, from a batch as a whole and in pieces. `vmap` stands for the
    devices, and the gradients are not computed."""
    objective, state, batch, _, parts = whole
    state = state._replace(params=_shaken(state.params, attempt))
    rows, key = row_count(batch), jax.random.key(0, impl=_NO_NOISE)
    if (most := _TRIED_PARTS * devices * math.ceil(rows / (devices * parts))) < rows:
        chosen = np.linspace(0, rows - 1, most).astype(int)
        batch, parts = _rows_of(batch, lambda x: x[chosen]), _TRIED_PARTS

    def named(metrics: Metrics, extra: PyTree) -> dict[str, Array]:
        results = {f"the metric {name}": jnp.divide(*pair) for name, pair in metrics.items()}
        for path, x in jax.tree.leaves_with_path(extra):
            if not is_key(x):
                results[
                    f"the variable {jax.tree_util.keystr(path, simple=True, separator='/')}"
                ] = x
        return results

    def in_pieces() -> dict[str, Array]:
        piece = share(Share(objective, state, batch, key, parts), lambda *_: None)
        # No backward pass is traced: JAX 0.7 cannot map that of a convolution.
        found = gradient(lambda *given: jax.lax.stop_gradient(piece.objective(*given)), *piece[1:])
        return named(found.metrics, found.extra)

    def at_once() -> dict[str, Array]:
        return named(*objective(state.params, batch, key)[1])

    try:
        with _without_hashed_masks():
            program, shapes = jax.make_jaxpr(at_once, return_shape=True)()
            divided = jax.vmap(in_pieces, axis_name=shards.AXIS, axis_size=devices)()
    except InputError:
        raise
    except (TypeError, ValueError, IndexError, AssertionError, NotImplementedError) as failure:
        cause = str(failure).partition("\n")[0].rstrip(".")
        raise SplitBatchError(
            f"The loss fails when it is tried on pieces of the batch ({cause}). It must take any"
            f" number of rows, and any kind of key. Or: {_WHOLE}"
        ) from failure
    results = jax.core.eval_jaxpr(program.jaxpr, program.consts)
    rounding = 2e-3 if "f16[" in str(program) else 1e-5
    return Trial(jax.tree.unflatten(jax.tree.structure(shapes), results), divided, rounding)
