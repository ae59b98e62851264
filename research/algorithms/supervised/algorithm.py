"""Training any Flax module on a loss, as an algorithm for the loop."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from wordlab.research import shards
from wordlab.research.algorithms.optimizers import Optimizer, as_factory
from wordlab.research.algorithms.schedule_free import evaluation_point
from wordlab.research.algorithms.supervised import division
from wordlab.research.algorithms.supervised.linen_model import LinenModel
from wordlab.research.algorithms.supervised.loss_schedule import schedule
from wordlab.research.algorithms.supervised.variables import (
    BoundLoss,
    Trainable,
    Variables,
    by_path,
    frozen_paths,
    overridden,
    partition,
    takes_path,
)
from wordlab.research.algorithms.update import asked_for, checked_parts, update
from wordlab.research.errors import InputError
from wordlab.research.train.checkpoint_reader import merged
from wordlab.research.train.devices import on_cpu
from wordlab.research.train.members import blank_state
from wordlab.research.train.state import Algorithm, Hyper, Metrics, TrainState, Trial

if TYPE_CHECKING:  # NNX is slow to import
    from flax import nnx
    from flax.nnx.filterlib import Filter

    from wordlab.research.algorithms.supervised.nnx_model import Builder, NNXModel

log = logging.getLogger(__name__)

Value = ArrayLike | tuple[ArrayLike, ArrayLike]
"""Numbers to average, or a sum and a count."""

ModuleLoss = Callable[..., Value | Mapping[str, Value]]
"""(model, batch, train) -> the loss, or a dictionary of `loss` and other metrics."""


def supervised(
    model: "nn.Module | nnx.Module | Builder",
    loss: ModuleLoss,
    optimizer: optax.GradientTransformation | Optimizer,
    variables: Mapping[str, Any] | None = None,
    *,
    trainable: "Trainable | Filter" = None,
    parts: int = 1,
) -> Algorithm:
    """Gradient descent on a Flax module. Its weights are for Linen's `apply`, or for `nnx.update`.

    Args:
        model: A Linen module; an NNX module, whose weights every seed starts from, and which is
            not changed; or a function that builds one from `nnx.Rngs`, anew for each seed.
            Variables such as BatchNorm's statistics are updated in training, also in frozen layers.
            An NNX layer that is set to evaluation stays so, unless the module that you give is
            in evaluation as a whole: then only frozen BatchNorm layers do.
            What a layer sows is there for the loss, and lasts for that batch only. With Linen's
            `reduce_fn` it lasts from step to step, unless it is a sum of penalties.
        loss: `loss(model, batch, train)`. The model has its variables and its random keys, so
            `model(x)` and its other methods just work. `train` is False in evaluation, and an NNX
            module is in that mode. Further parameters named `step` and `hyper` get the state's.
            It returns the loss, or a dictionary of `loss` and other metrics. Each is an array,
            whose mean counts, or a pair (sum, count), as for tokens under a mask.
        optimizer: Any optax optimiser, or a function that builds one from `state.hyper`.
        variables: Some or all of the variables to start from. The others are initialised.
        trainable: From a weight's path, such as "head/kernel", to whether it is trained. The others
            are frozen, and all seeds share them: those that are not given start as for seed 0.
            An NNX module also takes a filter, such as `nnx.LoRAParam`, and a weight that it ties
            is trained if any of its paths is chosen.
        parts: Accumulate each gradient over this many equal parts of the batch, or over the next
            number that divides its rows. Validation takes its batches whole.
    """
    may_be_filter = callable(trainable) or isinstance(trainable, tuple | list)
    if not (
        trainable is None
        or takes_path(trainable)
        or (may_be_filter and not isinstance(model, nn.Module))
    ):
        raise InputError(
            'trainable must be a function of a weight\'s path, such as lambda path: "head" in path,'
            f" or for an NNX module a filter, such as nnx.LoRAParam, not {trainable!r}."
        )
    network, trains = _wrapped(model, variables, trainable)
    build, parts = as_factory(optimizer), checked_parts(parts)
    asked, warn_once = asked_for(loss, 3, ("step", "hyper")), cache(log.warning)

    def bound(state: TrainState, batch: Any) -> BoundLoss:
        def on_batch(module: Any, train: bool) -> tuple[Array, Metrics]:
            values = loss(module, batch, train, **{name: getattr(state, name) for name in asked})
            metrics = _as_metrics(values, division.row_count(batch))
            total, count = metrics["loss"]
            return jnp.divide(total, jnp.where(count, count, 1)), metrics

        return on_batch

    def start(state: TrainState, batch: Any, given: Variables) -> Variables:
        variables = network.init(bound(state, batch), state.rng("init"), given)
        if not network.split(variables)[0]:
            raise InputError("The loss used none of the model's weights. Call the model in it.")
        return variables

    def make_fixed(batch: Any) -> Any:
        given = network.given()
        if trainable is None:
            return {"example": batch, "variables": given}

        def first_seeds(batch: Any, given: Variables) -> Variables:
            """What all members share cannot depend on `hyper`, in which they may differ."""
            hyper: Hyper = defaultdict(lambda: jnp.float32(jnp.nan))
            return start(blank_state(jnp.uint32(0), hyper), batch, given)

        params = network.split(jax.eval_shape(first_seeds, batch, given))[0]
        shapes = network.join(partition(params, frozen_paths(params, trains))[0], {})
        pretrained, others = partition(given, by_path(shapes))
        weights = _filled(shapes, pretrained, lambda batch: first_seeds(batch, {}), batch)
        return {"example": batch, "variables": others, "frozen": weights}

    def frozen(fixed: Any) -> Variables | None:
        return fixed.get("frozen") or None

    def init(state: TrainState, fixed: Any) -> TrainState:
        variables = start(state, fixed["example"], fixed["variables"])
        params, extra = network.split(partition(variables, by_path(frozen(fixed) or {}))[1])
        return state._replace(params=params, opt_state=build(state.hyper).init(params), extra=extra)

    def whole_batch(state: TrainState, batch: Any, fixed: Any) -> division.Share:
        def objective(params: PyTree, rows: Any, key: PRNGKeyArray) -> tuple[Array, Any]:
            variables = merged(network.join(params, state.extra), frozen(fixed))
            return network.train(bound(state, rows), variables, key)

        return division.Share(objective, state, batch, state.rng("loss"), parts)

    def step(state: TrainState, batch: Any, fixed: Any) -> tuple[TrainState, Metrics]:
        return update(build, *division.share(whole_batch(state, batch, fixed), warn_once))

    def trial(state: TrainState, batch: Any, fixed: Any, devices: int, attempt: Array) -> Trial:
        def loss_at(step: Array, data: PyTree) -> Array:
            params, extra, key, rows, fixed = data
            objective = whole_batch(state._replace(step=step, extra=extra), rows, fixed).objective
            return objective(params, rows, key)[0]

        found = division.trial(whole_batch(state, batch, fixed), devices, attempt)
        if "step" not in asked:
            return found
        data = state.params, state.extra, state.rng("loss"), batch, fixed
        return found._replace(schedule=schedule(loss_at, state.step, data))

    def weights(state: TrainState) -> PyTree:
        return network.join(evaluation_point(state.params, state.opt_state), state.extra)

    def evaluate(state: TrainState, batch: Any, fixed: Any) -> Metrics:
        key, variables = state.rng("evaluate"), merged(weights(state), frozen(fixed))
        on_example = bound(state, fixed["example"])
        metrics = network.evaluate(bound(state, batch), variables, key, on_example)
        return {f"validation_{name}": value for name, value in metrics.items()}

    return Algorithm(
        init,
        step,
        evaluate,
        weights,
        parts=parts,
        make_fixed=make_fixed,
        frozen=frozen,
        trial=trial,
    )


def _wrapped(
    model: Any, variables: Mapping[str, Any] | None, trainable: Any
) -> tuple["LinenModel | NNXModel", Trainable]:
    if isinstance(model, nn.Module):
        return LinenModel(model, variables), trainable
    from wordlab.research.algorithms.supervised.nnx_model import NNXModel

    network = NNXModel(model, variables, trainable)
    return network, network.trained.__contains__


def _filled(
    shapes: Variables, given: Variables, draw: Callable[[Any], Variables], batch: Any
) -> Variables:
    """Arrays of these shapes, on the host unless they are split. Those that are not given are drawn
    on the CPU, so that a resume on another kind of device has the same."""
    if missing := by_path(shapes).keys() - by_path(given).keys():
        with on_cpu():
            drawn = jax.jit(lambda batch: partition(draw(batch), missing)[0])(jax.device_get(batch))
        given = by_path(given) | by_path(drawn)
    filled = overridden(shapes, given)
    return jax.tree.map(lambda x: x if shards.is_split(x) else jax.device_get(x), filled)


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
