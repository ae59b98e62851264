"""Matrix products in bfloat16, for any step, without a change to its model.

Only the products' inputs are rounded. They accumulate in float32, and so weights, activations,
softmax sums, losses and the optimiser all stay in float32. JAX's `default_matmul_precision` would
do the same on an accelerator, but the CPU ignores it, so its effect could not be tested there.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun
from jaxtyping import Array, PyTree

Precision = Literal["float32", "bfloat16"]


def _rounded(equation: JaxprEqn) -> JaxprEqn:
    """A product that names its own precision keeps it."""
    inputs, given = [variable.aval for variable in equation.invars], equation.params
    single = all(getattr(value, "dtype", None) == jnp.float32 for value in inputs)
    if equation.primitive is not jax.lax.dot_general_p or given["precision"] or not single:
        return equation.replace(params={name: _within(value) for name, value in given.items()})

    dot = partial(jax.lax.dot_general, dimension_numbers=given["dimension_numbers"])

    def native(*pair: Array) -> Array:
        return dot(*(x.astype(jnp.bfloat16) for x in pair), preferred_element_type=jnp.float32)

    def emulated(*pair: Array) -> Array:
        """The CPU has a bfloat16 kernel for some shapes only."""
        return dot(*(jax.lax.reduce_precision(x, exponent_bits=8, mantissa_bits=7) for x in pair))

    product = jax.jit(partial(jax.lax.platform_dependent, cpu=emulated, default=native))
    (call,) = jax.make_jaxpr(lambda *pair: product(*pair))(*inputs).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _within(value: Any) -> Any:
    """Loops, branches and calls hold their bodies as parameters."""
    if isinstance(value, Jaxpr):
        return value.replace(eqns=list(map(_rounded, value.eqns)))
    if isinstance(value, ClosedJaxpr):
        return value.replace(jaxpr=_within(value.jaxpr))
    return tuple(map(_within, value)) if type(value) is tuple else value


def in_bfloat16(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Give it a function that already takes its gradients, so that their products count too."""

    def rounded(*arguments: PyTree) -> PyTree:
        with jax.default_matmul_precision(None):
            program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
            results = jaxpr_as_fun(_within(program))(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rounded
