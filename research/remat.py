"""Recomputing each layer in the backward pass, in place of keeping its activations (Chen 2016).

A layer is marked `@recomputable`. The mark acts only in a step that is traced under `recomputing`.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax.core import lift
from flax.linen.transforms import lift_transform
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, PyTree

F = TypeVar("F", bound=Callable[..., Any])
Numbered = dict[int, Array]

recomputing = jax.make_user_context(False)
"""`with recomputing(True)`. It is part of the key of JAX's caches, so `jit` traces anew."""


def recomputable(layer: F) -> F:
    """Marks a method of a Linen module, or a function whose first argument is a bound one."""

    @wraps(layer)
    def marked(module: nn.Module, *args: Any, **named: Any) -> Any:
        def call(module: nn.Module) -> Any:
            return layer(module, *args, **named)

        if not recomputing.value or module.is_initializing():
            return call(module)
        return lift_transform(_lifted, call)(module)

    return cast(F, marked)


def _lifted(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """As `nn.remat`, which keeps the paths, the keys and the sown values, with `_checkpointed`."""

    def inner(make_scope: Any, changed_variables: Any, variables: PyTree, rngs: PyTree) -> PyTree:
        def run() -> PyTree:
            scope = make_scope(variables, rngs)
            return function(scope), changed_variables(scope)

        traced, shapes = jax.make_jaxpr(run, return_shape=True)()
        outputs = _checkpointed(traced.jaxpr, *traced.consts)
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return lift.pack(inner, (True,), (True,), (True,))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _checkpointed(jaxpr: Any, *inputs: Array) -> list[Array]:
    """As `jax.checkpoint`, whose barrier XLA drops on the CPU, to recompute all layers at once.

    XLA moves nothing out of a branch that it cannot foresee, so the backward pass is put in one.
    """
    return jax.core.eval_jaxpr(jaxpr, inputs)


def _forward(jaxpr: Any, *inputs: Any) -> tuple[list[Array], tuple[list[Array], Numbered]]:
    values = [x.value for x in inputs]
    varied = {n: x.value for n, x in enumerate(inputs) if x.perturbed and _is_real(x.value)}
    layer = partial(jax.core.eval_jaxpr, jaxpr, values)
    if not jax.sharding.get_abstract_mesh().auto_axes:
        return layer(), (values, varied)

    def blank() -> list[Array]:
        return [jnp.zeros(x.aval.shape, x.aval.dtype) for x in jaxpr.outvars]

    # Outside a branch, XLA on the CPU would gather every layer's split weights at the start.
    return jax.lax.switch(_unforeseen_zero(), [layer, blank]), (values, varied)


def _unforeseen_zero() -> Array:
    return jax.lax.platform_dependent(jnp.int32(0), cpu=jax.lax.optimization_barrier, default=abs)


def _backward(jaxpr: Any, kept: tuple[list[Array], Numbered], given: list[Any]) -> tuple:
    used = {n: x for n, x in enumerate(given) if _is_real(x) and not isinstance(x, SymbolicZero)}
    (inputs, varied), used = jax.lax.optimization_barrier((kept, used))

    def again(varied: Numbered) -> Numbered:
        outputs = jax.core.eval_jaxpr(jaxpr, [varied.get(n, x) for n, x in enumerate(inputs)])
        return {n: outputs[n] for n in used}

    @jax.jit
    def recomputed_layer(varied: Numbered) -> Numbered:
        return jax.vjp(again, varied)[1](used)[0]

    zero = _unforeseen_zero()
    found = jax.lax.switch(zero, [recomputed_layer, partial(jax.tree.map, jnp.zeros_like)], varied)
    return tuple(map(found.get, range(len(inputs))))


_checkpointed.defvjp(_forward, _backward, symbolic_zeros=True)


def _is_real(x: Array) -> bool:
    return jax.dtypes.issubdtype(x.dtype, jnp.inexact)


def recomputes(jaxpr: Any) -> bool:
    """Whether a traced step recomputes a marked layer for its gradient."""
    return any(
        equation.params.get("name") == "recomputed_layer"
        or any(recomputes(x) for x in jax.tree.leaves(equation.params) if hasattr(x, "eqns"))
        for equation in jaxpr.eqns
    )
