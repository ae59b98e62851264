"""The one update of `supervised` and `gradient_descent`: a gradient that is gathered over the
parts of a batch and over the devices, and then the optimiser's step."""

import inspect
import logging
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from wordlab.research import shards
from wordlab.research.algorithms.optimizers import Optimizer, take_step
from wordlab.research.errors import InputError
from wordlab.research.train.state import Metrics, TrainState

log = logging.getLogger(__name__)

Objective = Callable[[PyTree, Any, PRNGKeyArray], tuple[Float[Array, ""], tuple[Metrics, PyTree]]]
"""(params, batch, key) -> (a mean over what the metric `loss` counts, (metrics, the new extra))."""

FLOOR = "floor of the count of "
"""A metric of this and another's name is the least count that the other has in a whole batch."""


class Gradient(NamedTuple):
    """An objective's results on a whole batch, with its gradient."""

    grads: PyTree
    loss: Float[Array, ""]
    metrics: Metrics
    extra: PyTree


def checked_parts(parts: int) -> int:
    if not isinstance(parts, Integral) or parts < 1:
        raise InputError(f"parts must be a whole number from 1, not {parts!r}.")
    return int(parts)


def asked_for(loss: Callable[..., Any], given: int, names: tuple[str, ...]) -> list[str]:
    """Which of these fields of the state a loss names after its first `given` parameters.

    A parameter that has a value already, other than None, keeps it.
    """
    try:
        parameters = list(inspect.signature(loss).parameters.values())[given:]
    except (TypeError, ValueError):  # it has no signature
        return []
    named = [
        p for p in parameters if p.name in names and p.name not in getattr(loss, "keywords", ())
    ]
    asked = [p.name for p in named if p.default is p.empty or p.default is None]
    for name in (p.name for p in named if p.name not in asked):
        log.warning("The loss keeps its default for %s. Remove it, to get the training's.", name)
    return asked


def _count(metrics: Metrics) -> ArrayLike:
    """What the loss is a mean over. Without a metric `loss`, all parts of a batch count alike."""
    return metrics["loss"][1] if "loss" in metrics else 1


def _unless_blank(grads: PyTree, metrics: Metrics) -> tuple[PyTree, Metrics]:
    """Under `pmap` a part may be only padding. Its means are then NaN, and count for nothing."""
    if shards.axis_size() == 1:
        return grads, metrics
    grads = jax.tree.map(lambda grad: jnp.where(_count(metrics), grad, 0), grads)
    return grads, {name: (jnp.where(n, total, 0), n) for name, (total, n) in metrics.items()}


def _mean(total: PyTree, count: ArrayLike) -> PyTree:
    return optax.tree.scale(1 / jnp.where(count, count, 1), total)


def of_whole_batch(grads: PyTree, metrics: Metrics) -> tuple[PyTree, Metrics]:
    """Join the devices' parts. The loss must be a mean over what its metric `loss` counts."""
    if shards.axis_size() == 1:
        return grads, metrics
    grads, metrics = _unless_blank(grads, metrics)
    count = _count(metrics)
    total, count, metrics = shards.psum((optax.tree.scale(count, grads), count, metrics))
    return _mean(total, count), metrics


def _floored(found: Gradient) -> Gradient:
    metrics = dict(found.metrics)
    for name in [name for name in metrics if FLOOR + name in metrics]:
        (total, count), floor = metrics[name], jnp.divide(*metrics.pop(FLOOR + name))
        metrics[name] = total, jnp.maximum(count, floor)
        if name == "loss":
            share = jnp.where(count < floor, count / floor, 1)
            grads = jax.tree.map(lambda x, share=share: (share * x).astype(x.dtype), found.grads)
            found = found._replace(grads=grads, loss=share * found.loss)
    return found._replace(metrics=metrics)


def gradient(
    objective: Objective, state: TrainState, batch: Any, key: PRNGKeyArray, parts: int = 1
) -> Gradient:
    """In several `parts`, a batch needs less memory and has the same gradient.

    The new `extra` is the last part's.
    """
    of_part = partial(jax.value_and_grad(objective, has_aux=True), state.params)
    if parts == 1:
        (loss, (metrics, extra)), grads = of_part(batch, key)
        (grads, loss), metrics = of_whole_batch((grads, loss), metrics)
        return _floored(Gradient(grads, loss, metrics, extra))

    def add(so_far: PyTree, part: tuple[Any, PRNGKeyArray]) -> tuple[PyTree, PyTree]:
        (loss, (metrics, extra)), grads = of_part(*part)
        (grads, loss), metrics = _unless_blank((grads, loss), metrics)
        count = _count(metrics)
        return (optax.tree.add_scale(so_far[0], count, grads), extra), (
            loss * count,
            count,
            metrics,
        )

    def cut(x: Array) -> Array:
        if not jnp.ndim(x):
            return jnp.full(parts, x)
        if len(x) % parts:
            raise InputError(
                f"A batch of {len(x)} rows cannot be cut into parts={parts}. Make the batch size a"
                " multiple of parts."
            )
        return shards.interleaved(x, parts)

    split, start = jax.tree.map(cut, batch), (optax.tree.zeros_like(state.params), state.extra)
    (total, extra), each = jax.lax.scan(add, start, (split, jax.random.split(key, parts)))
    total, (loss, count, metrics) = shards.psum((total, jax.tree.map(jnp.sum, each)))
    return _floored(Gradient(_mean(total, count), _mean(loss, count), metrics, extra))


def update(
    optimizer: Optimizer,
    objective: Objective,
    state: TrainState,
    batch: Any,
    key: PRNGKeyArray,
    parts: int = 1,
) -> tuple[TrainState, Metrics]:
    """One step. Under `pmap`, the batch is this device's rows."""

    def loss_at(params: PyTree) -> Float[Array, ""]:
        """For a line search. Over several parts or devices, its derivative is `gradient`'s."""
        if parts == shards.axis_size() == 1:
            return objective(params, batch, key)[0]
        here = jax.lax.stop_gradient(params)
        there = gradient(objective, state._replace(params=here), batch, key, parts)
        return there.loss + optax.tree.vdot(there.grads, optax.tree.sub(params, here))

    grads, loss, metrics, extra = gradient(objective, state, batch, key, parts)
    after = take_step(optimizer(state.hyper), state, grads, loss, loss_at)
    return after._replace(extra=extra), metrics
