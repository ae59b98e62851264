"""Gradient descent on a loss, as an algorithm for the loop."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from wordlab.research.algorithms.optimizers import Optimizer, as_factory
from wordlab.research.algorithms.schedule_free import evaluation_point
from wordlab.research.algorithms.update import asked_for, checked_parts, update
from wordlab.research.train.state import Algorithm, Hyper, Metrics, TrainState

Loss = Callable[[PyTree, Any, Hyper, PRNGKeyArray | None], tuple[Float[Array, ""], Metrics]]
"""(params, batch, hyper, key) -> (what to minimise, metrics). In evaluation there is no key.

A blank row of the batch must count for nothing.
"""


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
            A further parameter named `step` gets the state's.
        optimizer: Any optax optimiser, or a function that builds one from `state.hyper`.
        parts: Accumulate each gradient over this many parts of the batch.
    """
    optimizer, parts = as_factory(optimizer), checked_parts(parts)
    asked = asked_for(loss, 4, ("step",))

    def loss_in(state: TrainState, params: PyTree, batch: Any, key: PRNGKeyArray | None) -> Any:
        return loss(params, batch, state.hyper, key, **{n: getattr(state, n) for n in asked})

    def init(state: TrainState, fixed: Any) -> TrainState:
        params = init_params(state.rng("init"), fixed)
        return state._replace(params=params, opt_state=optimizer(state.hyper).init(params))

    def step(state: TrainState, batch: Any, fixed: Any) -> tuple[TrainState, Metrics]:
        def objective(params: PyTree, rows: Any, key: PRNGKeyArray) -> tuple[Array, Any]:
            value, metrics = loss_in(state, params, rows, key)
            return value, (metrics, state.extra)

        return update(optimizer, objective, state, batch, state.rng("loss"), parts)

    def evaluate(state: TrainState, batch: Any, fixed: Any) -> Metrics:
        _, metrics = loss_in(state, _weights(state), batch, None)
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
