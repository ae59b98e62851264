"""Gradient descent on a loss, as an algorithm for the loop."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from wordlab.research import shards
from wordlab.research.algorithms.optimizers import Optimizer, as_factory, take_step
from wordlab.research.algorithms.schedule_free import evaluation_point
from wordlab.research.errors import InputError
from wordlab.research.train.state import Algorithm, Hyper, Metrics, TrainState

Loss = Callable[[PyTree, Any, Hyper, PRNGKeyArray | None], tuple[Float[Array, ""], Metrics]]
"""(params, batch, hyper, key) -> (what to minimise, metrics). In evaluation there is no key.

A blank row of the batch must count for nothing.
"""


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


def gradients(
    loss: Loss, params: PyTree, batch: Any, hyper: Hyper, key: PRNGKeyArray, parts: int = 1
) -> tuple[PyTree, Metrics]:
    """In several `parts`, a batch needs less memory and has the same gradient.

    The parts interleave, so that every device has its share of each.
    """
    gradient = jax.grad(loss, has_aux=True)
    if parts == 1:
        return of_whole_batch(*gradient(params, batch, hyper, key))

    def add(total: PyTree, part: tuple[Any, PRNGKeyArray]) -> tuple[PyTree, PyTree]:
        grads, metrics = _unless_blank(*gradient(params, part[0], hyper, part[1]))
        count = _count(metrics)
        return optax.tree.add_scale(total, count, grads), (count, metrics)

    if (rows := len(jax.tree.leaves(batch)[0])) % parts:
        raise InputError(
            f"A batch of {rows} rows cannot be cut into parts={parts}. Make the batch size a"
            " multiple of parts."
        )
    split = jax.tree.map(lambda x: x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1), batch)
    blank = optax.tree.zeros_like(params)
    total, each = jax.lax.scan(add, blank, (split, jax.random.split(key, parts)))
    total, (count, metrics) = shards.psum((total, jax.tree.map(jnp.sum, each)))
    return _mean(total, count), metrics


def _whole_loss(loss: Loss, given: tuple[Any, ...], params: PyTree) -> Float[Array, ""]:
    """The loss over all parts and devices. Its derivative is what `gradients` gives."""

    def as_metric(*arguments: Any) -> tuple[Array, Metrics]:
        value, metrics = loss(*arguments)
        return value, {"loss": (value * _count(metrics), _count(metrics))}

    grads, metrics = gradients(as_metric, here := jax.lax.stop_gradient(params), *given)
    return _mean(*metrics["loss"]) + optax.tree.vdot(grads, optax.tree.sub(params, here))


def descend(state: TrainState, grads: PyTree, optimizer: Optimizer) -> TrainState:
    updates, opt_state = optimizer(state.hyper).update(grads, state.opt_state, state.params)
    return state._replace(params=optax.apply_updates(state.params, updates), opt_state=opt_state)


def _weights(state: TrainState) -> PyTree:
    return evaluation_point(state.params, state.opt_state)


def moving_average(state: TrainState, average: PyTree, horizon: int) -> PyTree:
    """It reaches back about `horizon` steps, but early in a run only a tenth of the way."""
    share = jnp.maximum(1 / horizon, 10 / (state.step + 10))
    return optax.incremental_update(_weights(state), average, share)


def gradient_descent(
    init_params: Callable[[PRNGKeyArray, Any], PyTree],
    loss: Loss,
    optimizer: optax.GradientTransformation | Optimizer,
    parts: int = 1,
) -> Algorithm:
    """Gradient descent on any tree of weights. For a Flax module, `supervised` is simpler.

    Args:
        init_params: `(key, fixed) -> params`.
        loss: `(params, batch, hyper, key) -> (loss, {name: (sum, count)})`. In evaluation the key
            is None, and the names gain `validation_`. A row of zeros must count for nothing.
        optimizer: Any optax optimiser, or a function that builds one from `state.hyper`.
        parts: Accumulate each gradient over this many parts of the batch.
    """
    if not isinstance(parts, Integral) or parts < 1:
        raise InputError(f"parts must be a whole number from 1, not {parts!r}.")
    optimizer = as_factory(optimizer)

    def init(state: TrainState, fixed: Any) -> TrainState:
        params = init_params(state.rng("init"), fixed)
        return state._replace(params=params, opt_state=optimizer(state.hyper).init(params))

    def step(state: TrainState, batch: Any, fixed: Any) -> tuple[TrainState, Metrics]:
        given = batch, state.hyper, state.rng("loss"), parts
        grads, metrics = gradients(loss, state.params, *given)
        loss_at = partial(_whole_loss, loss, given)
        return take_step(optimizer(state.hyper), state, grads, loss_at), metrics

    def evaluate(state: TrainState, batch: Any, fixed: Any) -> Metrics:
        _, metrics = loss(_weights(state), batch, state.hyper, None)
        return {f"validation_{name}": value for name, value in metrics.items()}

    return Algorithm(init, step, evaluate, _weights, parts=parts)


def averaged(algorithm: Algorithm, horizon: int) -> Algorithm:
    """Evaluate and predict with a moving average of the weights, which is kept in `extra`."""

    def init(state: TrainState, fixed: Any) -> TrainState:
        state = algorithm.init(state, fixed)
        return state._replace(extra=state.params)

    def step(state: TrainState, batch: Any, fixed: Any) -> tuple[TrainState, Metrics]:
        state, metrics = algorithm.step(state, batch, fixed)
        return state._replace(extra=moving_average(state, state.extra, horizon)), metrics

    def evaluate(state: TrainState, batch: Any, fixed: Any) -> Metrics:
        assert algorithm.evaluate
        return algorithm.evaluate(state._replace(params=state.extra, opt_state=None), batch, fixed)

    return Algorithm(init, step, evaluate, lambda state: state.extra, parts=algorithm.parts)
