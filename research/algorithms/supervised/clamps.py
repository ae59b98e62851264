"""Taking the clamp off a metric's count, as in `(total, jnp.maximum(count, 1))`.

It is meant for the whole batch. In each piece, it would count one that is all padding as a token.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Jaxpr, Literal
from jaxtyping import PyTree

from wordlab.research.algorithms.update import FLOOR
from wordlab.research.train.state import Metrics


def unclamped(measure: Callable[[], tuple[Metrics, PyTree]]) -> tuple[Metrics, PyTree]:
    """What `measure` gives, with bare counts. Each clamp's floor is a further metric."""
    program, shapes = jax.make_jaxpr(measure, return_shape=True)()
    metrics, extra = jax.tree.unflatten(jax.tree.structure(shapes), program.jaxpr.outvars)
    floors: Metrics = {}
    for name, (total, count) in metrics.items():
        if clamp := _clamp(program.jaxpr, count):
            metrics[name], floors[FLOOR + name] = (total, clamp[0]), (clamp[1], 1)
    outputs, structure = jax.tree.flatten((metrics, extra))
    results = jax.core.eval_jaxpr(program.jaxpr.replace(outvars=outputs), program.consts)
    metrics, extra = jax.tree.unflatten(structure, results)
    return metrics | floors, extra


def _clamp(jaxpr: Jaxpr, count: Any) -> tuple[Any, float] | None:
    """The variable and the constant of which a count is the greater, if it is."""

    def source(variable: Any) -> tuple[Any, Any]:
        eqn = next((e for e in jaxpr.eqns if any(x is variable for x in e.outvars)), None)
        if eqn and eqn.primitive.name == "convert_element_type":
            return source(eqn.invars[0])
        return variable, eqn

    if not (eqn := source(count)[1]):
        return None
    inside = eqn.params["jaxpr"].jaxpr.eqns if eqn.params.get("name") == "clip" else [eqn]
    if {e.primitive.name for e in inside} - {"convert_element_type"} != {"max"}:
        return None
    floors = [x for x, _ in map(source, eqn.invars) if isinstance(x, Literal)]
    bare = [x for x in eqn.invars if not isinstance(source(x)[0], Literal)]
    return (bare[0], float(floors[0].val)) if len(bare) == len(floors) == 1 else None
