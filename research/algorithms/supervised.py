"""Training any Flax module on a loss, as an algorithm for the loop."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.core import DenyList, unfreeze
from flax.errors import ModifyScopeVariableError
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from wordlab.research import shards
from wordlab.research.algorithms.optimizers import Optimizer, as_factory
from wordlab.research.algorithms.schedule_free import evaluation_point
from wordlab.research.errors import InputError
from wordlab.research.train.state import Algorithm, Metrics, TrainState

Value = ArrayLike | tuple[ArrayLike, ArrayLike]
"""Numbers to average, or a sum and a count."""

ModuleLoss = Callable[[Any, Any, bool], Value | Mapping[str, Value]]
"""(model, batch, train) -> the loss, or a dictionary of `loss` and other metrics."""


def supervised(
    model: nn.Module,
    loss: ModuleLoss,
    optimizer: optax.GradientTransformation | Optimizer,
    variables: Mapping[str, Any] | None = None,
) -> Algorithm:
    """Gradient descent on a Flax module. Its weights are the module's variables, for `apply`.

    Args:
        model: Any module. Collections such as BatchNorm's `batch_stats` are updated in training.
            What a layer sows is in `model.variables` for the loss, and lasts for that batch only.
        loss: `loss(model, batch, train)`. The model is bound to its variables and to a `dropout`
            key, so `model(x)` and its other methods just work. `train` is False in evaluation.
            It returns the loss, or a dictionary of `loss` and other metrics. Each is an array,
            whose mean counts, or a pair (sum, count), as for tokens under a mask.
        optimizer: Any optax optimiser, or a function that builds one from `state.hyper`.
        variables: Some or all of the variables to start from. The others are initialised.
    """
    build = as_factory(optimizer)

    def run(variables: PyTree, batch: Any, key: PRNGKeyArray, train: bool) -> tuple[Metrics, Any]:
        """The metrics, and the collections other than `params` afterwards."""
        carried = {name: tree for name, tree in variables.items() if name != "params"}

        def apply(*frozen: str) -> tuple[Any, Any]:
            bound = nn.apply(loss, model, mutable=DenyList(frozen))
            return bound(variables, batch, train, rngs=_rngs(key, train))

        try:
            values, updated = apply("params") if train else apply(*variables)
        except ModifyScopeVariableError:  # it changes a variable in evaluation too, to no effect
            values, updated = apply("params")
        found = flatten_dict(updated)
        extra = unflatten_dict({k: found.get(k, v) for k, v in flatten_dict(carried).items()})
        return _as_metrics(values, rows=len(jax.tree.leaves(batch)[0])), extra

    def init(state: TrainState, fixed: Any) -> TrainState:
        rngs = _rngs(state.rng("init"), True)
        fresh, sown = _initialised(model, loss, rngs, fixed["example"])
        others = _overridden(_without(sown, fresh), _without(sown, fixed["variables"]))
        if "params" not in others:
            raise InputError("The loss used none of the model's weights. Call the model in it.")
        params = others.pop("params")
        return state._replace(
            params=params, opt_state=build(state.hyper).init(params), extra=others
        )

    def step(state: TrainState, batch: Any, fixed: Any) -> tuple[TrainState, Metrics]:
        if shards.axis_size() > 1:
            raise InputError("`supervised` shares a batch under jit only. Leave out --parallel.")

        def objective(params: PyTree) -> tuple[Array, tuple[Metrics, PyTree]]:
            given = {"params": params, **state.extra}
            metrics, updated = run(given, batch, state.rng("loss"), True)
            total, count = metrics["loss"]
            return jnp.divide(total, jnp.where(count, count, 1)), (metrics, updated)

        gradient = jax.value_and_grad(objective, has_aux=True)
        (value, (metrics, extra)), grads = gradient(state.params)
        updates, opt_state = optax.with_extra_args_support(build(state.hyper)).update(
            grads, state.opt_state, state.params,
            value=value, grad=grads, value_fn=lambda params: objective(params)[0],
        )  # fmt: skip
        params = optax.apply_updates(state.params, updates)
        return state._replace(params=params, opt_state=opt_state, extra=extra), metrics

    def weights(state: TrainState) -> PyTree:
        return {"params": evaluation_point(state.params, state.opt_state), **state.extra}

    def evaluate(state: TrainState, batch: Any, fixed: Any) -> Metrics:
        metrics, _ = run(weights(state), batch, state.rng("evaluate"), False)
        return {f"validation_{name}": value for name, value in metrics.items()}

    def make_fixed(batch: Any) -> Any:
        return {"example": batch, "variables": unfreeze(dict(variables or {}))}

    return Algorithm(init, step, evaluate, weights, make_fixed=make_fixed)


def _rngs(key: PRNGKeyArray, train: bool) -> dict[str, PRNGKeyArray]:
    """Flax draws from `params` for any stream that it is not given."""
    params, dropout = jax.random.split(key)
    return {"params": params, "dropout": dropout} if train else {"params": params}


def _initialised(
    model: nn.Module, loss: ModuleLoss, rngs: dict[str, PRNGKeyArray], batch: Any
) -> tuple[Mapping[str, Any], set[tuple[str, str]]]:
    """The variables, and the collection and name of each that was sown.

    Flax keeps no mark of that, and with a `reduce_fn` a sown value looks like any other variable.
    """
    sown = set()

    def sow(module: nn.Module, col: str, name: str, *args: Any, **kwargs: Any) -> bool:
        sown.add((col, name))
        return type(module).sow(module, col, name, *args, **kwargs)

    def watch(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        object.__setattr__(context.module, "sow", partial(sow, context.module))
        return method(*args, **kwargs)

    with nn.intercept_methods(watch):
        return nn.init(loss, model, mutable=True)(rngs, batch, True), sown


def _without(sown: set[tuple[str, str]], variables: Mapping[str, Any]) -> dict[str, Any]:
    kept = {
        path: value
        for path, value in flatten_dict(variables).items()
        if path[0] != "intermediates" and sown.isdisjoint((path[0], name) for name in path[1:])
    }
    return unflatten_dict(kept)


def _as_metrics(values: Value | Mapping[str, Value], rows: int) -> Metrics:
    named = values if isinstance(values, Mapping) else {"loss": values}
    if "loss" not in named:
        raise InputError(f"The loss returned {list(named)}. One of them must be named loss.")

    def sum_and_count(name: str, value: Value) -> tuple[ArrayLike, ArrayLike]:
        if not isinstance(value, tuple):
            return rows * jnp.mean(jnp.asarray(value, jnp.float32)), rows
        if len(value) != 2 or any(isinstance(x, Mapping) or np.ndim(x) for x in value):
            raise InputError(
                f"As a tuple, {name} must be two numbers: a sum and a count. Return further metrics"
                ' in a dictionary, such as {"loss": losses, "accuracy": correct}.'
            )
        return value

    return {name: sum_and_count(name, value) for name, value in named.items()}


def _overridden(fresh: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    flat = flatten_dict(fresh, sep="/")
    for path, value in flatten_dict(given, sep="/").items():
        shape, wanted = jax.tree.map(np.shape, (value, flat.get(path)))
        if shape != wanted:
            found = f"has the shape {wanted}" if path in flat else "does not exist"
            raise InputError(
                f"variables has {path} of shape {shape}, but in the model that {found}. Give it as"
                ' `init` makes it, under "params".'
            )
        flat[path] = optax.tree.cast_like(value, flat[path])
    return unflatten_dict(flat, sep="/")
