"""Training any Flax module on a loss, as an algorithm for the loop."""

import logging
from collections.abc import Callable, Iterable, Mapping
from functools import cache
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
from wordlab.research.algorithms import sown
from wordlab.research.algorithms.optimizers import Optimizer, as_factory, take_step
from wordlab.research.algorithms.schedule_free import evaluation_point
from wordlab.research.errors import InputError
from wordlab.research.train.state import Algorithm, Metrics, TrainState

log = logging.getLogger(__name__)

_DOUBTFUL = (
    "%s/%s is sown with a reduce_fn, so it gathers over all steps, and the gradient depends on it."
    " If it is a penalty for one batch, sow it without reduce_fn. If it should last, make it a"
    " self.variable."
)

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
            With a `reduce_fn` it lasts from step to step, unless it is a sum of penalties.
        loss: `loss(model, batch, train)`. The model is bound to its variables and to a `dropout`
            key, so `model(x)` and its other methods just work. `train` is False in evaluation.
            It returns the loss, or a dictionary of `loss` and other metrics. Each is an array,
            whose mean counts, or a pair (sum, count), as for tokens under a mask.
        optimizer: Any optax optimiser, or a function that builds one from `state.hyper`.
        variables: Some or all of the variables to start from. The others are initialised.
    """
    build = as_factory(optimizer)
    warn_once = cache(log.warning)

    def run(
        variables: PyTree, batch: Any, key: PRNGKeyArray, train: bool, frozen: Iterable[str] = ()
    ) -> tuple[Metrics, PyTree]:
        """The metrics, and the collections that may change, as they are afterwards."""
        apply = nn.apply(loss, model, mutable=DenyList(("params", *frozen)))
        values, updated = apply(variables, batch, train, rngs=_rngs(key, train))
        return _as_metrics(values, rows=len(jax.tree.leaves(batch)[0])), updated

    def forward(variables: PyTree, batch: Any, key: PRNGKeyArray) -> tuple[Array, Any]:
        metrics, updated = run(variables, batch, key, True)
        total, count = metrics["loss"]
        return jnp.divide(total, jnp.where(count, count, 1)), (metrics, updated)

    def initialised(key: PRNGKeyArray, batch: Any) -> tuple[PyTree, dict[sown.Name, sown.Kind]]:
        def loss_and_collections(variables: PyTree) -> tuple[Array, PyTree]:
            value, (_, updated) = forward(variables, batch, key)
            return value, updated

        with sown.watching() as reduced:
            fresh = nn.init(loss, model, mutable=True)(_rngs(key, True), batch, True)
        return fresh, sown.kinds(reduced, loss_and_collections, fresh)

    def init(state: TrainState, fixed: Any) -> TrainState:
        fresh, kinds = initialised(state.rng("init"), fixed["example"])
        for name in (name for name in kinds if kinds[name] == "doubtful"):
            warn_once(_DOUBTFUL, *name)
        brief = [name for name in kinds if kinds[name] == "of one batch"]
        others = _overridden(sown.without(brief, fresh), sown.without(brief, fixed["variables"]))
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
            return forward({"params": params, **state.extra}, batch, state.rng("loss"))

        gradient = jax.value_and_grad(objective, has_aux=True)
        (value, (metrics, updated)), grads = gradient(state.params)
        found = flatten_dict(updated)
        extra = unflatten_dict({k: found.get(k, v) for k, v in flatten_dict(state.extra).items()})
        after = take_step(build(state.hyper), state, grads, lambda p: objective(p)[0], value)
        return after._replace(extra=extra), metrics

    def weights(state: TrainState) -> PyTree:
        return {"params": evaluation_point(state.params, state.opt_state), **state.extra}

    def evaluate(state: TrainState, batch: Any, fixed: Any) -> Metrics:
        key = state.rng("evaluate")
        kinds = initialised(key, fixed["example"])[1] if state.extra else {}
        anew = {col for (col, _), kind in kinds.items() if kind in ("of one batch", "replaced")}
        try:
            metrics, _ = run(weights(state), batch, key, False, sorted(state.extra.keys() - anew))
        except ModifyScopeVariableError:  # it changes a variable in evaluation too, to no effect
            metrics, _ = run(weights(state), batch, key, False)
        return {f"validation_{name}": value for name, value in metrics.items()}

    def make_fixed(batch: Any) -> Any:
        return {"example": batch, "variables": unfreeze(dict(variables or {}))}

    return Algorithm(init, step, evaluate, weights, make_fixed=make_fixed)


def _rngs(key: PRNGKeyArray, train: bool) -> dict[str, PRNGKeyArray]:
    """Flax draws from `params` for any stream that it is not given."""
    params, dropout = jax.random.split(key)
    return {"params": params, "dropout": dropout} if train else {"params": params}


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
