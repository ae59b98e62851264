"""optax's optimisers by name, with the clipping and the schedules that the experiments use."""

import difflib
import inspect
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, PyTree

from wordlab.research.errors import InputError
from wordlab.research.train.state import Hyper, TrainState

Optimizer = Callable[[Hyper], optax.GradientTransformation]
"""Builds an optimiser from the numbers in `TrainState.hyper`, so that a sweep can vary them."""


def as_factory(optimizer: optax.GradientTransformation | Optimizer) -> Optimizer:
    """An optax optimiser is taken as it is, whatever `hyper` holds."""
    return optimizer if callable(optimizer) else lambda hyper: optimizer


def take_step(
    optimizer: optax.GradientTransformation,
    state: TrainState,
    grads: PyTree,
    value: Array,
    loss_at: Callable[[PyTree], Array],
) -> TrainState:
    """One update. Some optimisers need the loss too: its `value`, or `loss_at` other weights.

    optax cannot say what an optimiser takes, and SAM refuses what L-BFGS needs, so each is offered.
    """
    offers: list[dict[str, Any]] = [
        {"value": value, "grad": grads, "value_fn": loss_at},
        {"grad_fn": lambda params, _: jax.grad(loss_at)(params)},
        {},
    ]
    update, errors = optax.with_extra_args_support(optimizer).update, []
    for offer in offers:
        try:
            updates, opt_state = update(grads, state.opt_state, state.params, **offer)
        except (AttributeError, TypeError, ValueError) as error:
            errors.append(error)
        else:
            params = optax.apply_updates(state.params, updates)
            return state._replace(params=params, opt_state=opt_state)
    parts = re.findall(r"(\w+)State\b", str(jax.tree.structure(state.opt_state)))
    name = ", ".join(part for part in dict.fromkeys(parts) if part != "Empty") or "without a state"
    raise InputError(
        f"The optimiser ({name}) cannot make an update from the weights, their gradients and the"
        f" loss: {errors[0]}. Choose another, or call it in an Algorithm of your own."
    ) from errors[0]


@cache
def _factories() -> dict[str, Callable[..., optax.GradientTransformation]]:
    found = {**vars(optax.contrib), **vars(optax)}
    return {
        name: factory
        for name, factory in found.items()
        if inspect.isfunction(factory)
        and not name.startswith("scale_by")
        and next(iter(inspect.signature(factory).parameters), None) == "learning_rate"
    }


def named_optimizer(
    name: str,
    learning_rate: optax.ScalarOrSchedule,
    weight_decay: ArrayLike = 0.0,
    **adamw_options: Any,
) -> optax.GradientTransformation:
    """The optimiser of that name in `optax` or `optax.contrib`, with optax's own defaults.

    It gets `weight_decay` if it has one. Only AdamW gets the other options, which suit it alone.
    """
    factory = _factories()[name]
    options = adamw_options if name == "adamw" else {}
    if "weight_decay" in inspect.signature(factory).parameters:
        options["weight_decay"] = weight_decay
    return factory(learning_rate, **options)


@cache
def checked_name(name: str) -> str:
    """The name as optax spells it. Refuses an optimiser that needs more than gradients."""
    if (name := name.lower()) not in _factories():
        near = difflib.get_close_matches(name, _factories(), n=1) or ["adamw, lion, muon or sgd"]
        raise InputError(f"optax has no such optimiser. Try {near[0]}")

    def one_update(params: PyTree, number: Array) -> PyTree:
        optimizer = named_optimizer(name, lambda step: number, number)
        return optimizer.update(params, optimizer.init(params), params)

    try:
        jax.eval_shape(one_update, {"kernel": jnp.ones((2, 2)), "bias": jnp.ones(2)}, 0.1)
    except (TypeError, ValueError) as error:
        raise InputError(
            "This optimiser needs more than a rate schedule and the gradients. Choose another, or"
            " build it in Python"
        ) from error
    return name


def scheduled(
    steps: int,
    warmup: float = 0.05,
    decay: str = "linear",
    b2: float = 0.999,
    matrices_only: bool = False,
    name: str = "adamw",
) -> Optimizer:
    """An optimiser with a warm-up and a decay, after the gradient's norm is clipped to 1.

    Args:
        steps: The length of the training.
        warmup: The share of the steps in which the rate climbs to `hyper["learning_rate"]`.
        decay: "linear" falls in a line to zero, and "inverse_sqrt" as in Vaswani (2017).
        b2: AdamW's decay of its second moment.
        matrices_only: Whether AdamW spares biases and norms its weight decay.
        name: That of an optimiser in optax.

    Returns:
        A function from `state.hyper` to the optimiser. It also reads any `weight_decay` there.
    """
    climb = max(warmup * steps, 1)

    def share(step: Any) -> Array:
        if decay == "inverse_sqrt":
            return jnp.minimum((step + 1) / climb, jnp.sqrt(climb / (step + 1)))
        return jnp.minimum((step + 1) / climb, 1) * (1 - step / steps)

    def matrices(params: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: leaf.ndim > 1, params)

    return lambda hyper: optax.chain(
        optax.clip_by_global_norm(1.0),
        named_optimizer(
            name,
            lambda step: hyper["learning_rate"] * share(step),
            hyper.get("weight_decay", 0.0),
            b2=b2,
            mask=matrices if matrices_only else None,
        ),
    )
