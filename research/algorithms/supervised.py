"""Gradient descent on a loss, as an algorithm for the loop."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from research.train.state import Algorithm, Hyper, Metrics, TrainState

Loss = Callable[[PyTree, Any, Hyper, PRNGKeyArray | None], tuple[Float[Array, ""], Metrics]]
"""(params, batch, hyper, key) -> (what to minimise, metrics). In evaluation there is no key."""


def adamw(
    steps: int, warmup: float = 0.05, decay: str = "linear", b2: float = 0.999
) -> Callable[[Hyper], optax.GradientTransformation]:
    """Clipped AdamW, whose rate climbs to `learning_rate` in the first `warmup` of the steps.

    It falls in a line to zero, or with `inverse_sqrt` as in the Transformer paper.
    """
    climb = max(warmup * steps, 1)

    def share(step: Any) -> Array:
        if decay == "inverse_sqrt":
            return jnp.minimum((step + 1) / climb, jnp.sqrt(climb / (step + 1)))
        return jnp.minimum((step + 1) / climb, 1) * (1 - step / steps)

    return lambda hyper: optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adamw(
            lambda step: hyper["learning_rate"] * share(step),
            b2=b2,
            weight_decay=hyper["weight_decay"],
        ),
    )


def supervised(
    init_params: Callable[[PRNGKeyArray, Any], PyTree],
    loss: Loss,
    optimizer: Callable[[Hyper], optax.GradientTransformation],
) -> Algorithm:
    """`init_params` takes a key and `fixed`. Evaluation adds `validation_` to metrics' names."""

    def init(state: TrainState, fixed: Any) -> TrainState:
        params = init_params(state.rng("init"), fixed)
        return state._replace(params=params, opt_state=optimizer(state.hyper).init(params))

    def step(state: TrainState, batch: Any, fixed: Any) -> tuple[TrainState, Metrics]:
        gradient = jax.grad(loss, has_aux=True)
        grads, metrics = gradient(state.params, batch, state.hyper, state.rng("loss"))
        updates, opt_state = optimizer(state.hyper).update(grads, state.opt_state, state.params)
        params = optax.apply_updates(state.params, updates)
        return state._replace(params=params, opt_state=opt_state), metrics

    def evaluate(state: TrainState, batch: Any, fixed: Any) -> Metrics:
        _, metrics = loss(state.params, batch, state.hyper, None)
        return {f"validation_{name}": value for name, value in metrics.items()}

    return Algorithm(init, step, evaluate)


def averaged(algorithm: Algorithm, horizon: int) -> Algorithm:
    """Evaluate and predict with a moving average of the weights, which is kept in `extra`.

    It reaches back about `horizon` steps, but early in a run only a tenth of the way to the start.
    """

    def init(state: TrainState, fixed: Any) -> TrainState:
        state = algorithm.init(state, fixed)
        return state._replace(extra=state.params)

    def step(state: TrainState, batch: Any, fixed: Any) -> tuple[TrainState, Metrics]:
        state, metrics = algorithm.step(state, batch, fixed)
        share = jnp.maximum(1 / horizon, 10 / (state.step + 10))
        return state._replace(
            extra=optax.incremental_update(state.params, state.extra, share)
        ), metrics

    def evaluate(state: TrainState, batch: Any, fixed: Any) -> Metrics:
        assert algorithm.evaluate
        return algorithm.evaluate(state._replace(params=state.extra), batch, fixed)

    return Algorithm(init, step, evaluate, weights=lambda state: state.extra)
