"""What a loss computes from the step alone, such as the weight of a term that is on at times."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Literal
from jaxtyping import Array, Float, Int, PyTree

_STEPS = 4096
_MOST_NUMBERS = 64
"""A larger array is taken for data."""


def schedule(
    loss: Callable[[Array, PyTree], Any], first: Int[Array, ""], data: PyTree
) -> Float[Array, "steps numbers"]:
    """Those numbers of `loss(step, data)`, for the steps from the `first`. No model is run."""
    program = jax.make_jaxpr(lambda step, data: loss(step, data))(first, data)
    unknown = [None] * len(jax.tree.leaves(data))

    def at(step: Array) -> Array:
        found = _from_step(program, [step, *unknown], [True] + [False] * len(unknown))
        numbers = [x for x in found if not jnp.issubdtype(x.dtype, jax.dtypes.extended)]
        return jnp.concatenate([jnp.zeros(0), *(x.real.astype("f").ravel() for x in numbers)])

    return jax.vmap(at)(first + jnp.arange(_STEPS, dtype=first.dtype))


def _from_step(program: Any, given: Sequence[Any], varies: Sequence[bool]) -> Iterator[Array]:
    """Run the operations that need no data, which is None, and give the results that vary."""
    jaxpr = program.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *given], strict=True))
    varying = {variable for variable, flag in zip(jaxpr.invars, varies, strict=True) if flag}
    for eqn in jaxpr.eqns:
        inputs = [x.val if isinstance(x, Literal) else known.get(x) for x in eqn.invars]
        flags = [not isinstance(x, Literal) and x in varying for x in eqn.invars]
        is_pure = not (eqn.effects or "callback" in eqn.primitive.name)
        is_small = not any(flags) or all(x.aval.size <= _MOST_NUMBERS for x in eqn.outvars)
        if is_pure and is_small and all(x is not None for x in inputs):
            read = [x for x in eqn.invars if not isinstance(x, Literal)]
            alone = jaxpr.replace(constvars=[], invars=read, outvars=eqn.outvars, eqns=[eqn])
            results = jax.core.eval_jaxpr(alone, [], *(known[x] for x in read))
            known.update(zip(eqn.outvars, results, strict=True))
            if any(flags):
                varying.update(eqn.outvars)
                yield from map(jnp.asarray, results)
        elif any(flags) and eqn.primitive.name == "jit":
            yield from _from_step(eqn.params["jaxpr"], inputs, flags)
