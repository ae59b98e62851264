"""Which of a function's arguments are used as indices, such as labels and token ids."""

from collections.abc import Sequence
from typing import Any

import jax
from jaxtyping import PyTree

_KEEP_VALUES = (
    *("add", "broadcast_in_dim", "concatenate", "convert_element_type", "copy", "dynamic_slice"),
    *("reshape", "slice", "squeeze", "stack", "transpose"),
)
"""The operations through which an index goes. `add` is how JAX counts from the end."""


def indexed_sizes(function: Any, tree: PyTree) -> set[tuple[int, int]]:
    """The number of each leaf that may serve as an index, with the length of the axis it indexes.

    It is read from the traced program, so nothing is compiled. It may find too many.
    """
    jaxpr, found = jax.make_jaxpr(function)(tree).jaxpr, set[tuple[int, int]]()
    whole = ["int" in str(getattr(variable.aval, "dtype", "")) for variable in jaxpr.invars]
    _follow(jaxpr, [{n} if is_whole else set() for n, is_whole in enumerate(whole)], found)
    return found


def _follow(
    jaxpr: Any, arguments: Sequence[set[int]], found: set[tuple[int, int]]
) -> list[set[int]]:
    """From the leaves that each argument holds values of, to those that each result does."""
    sources = dict(zip(map(id, jaxpr.invars), arguments, strict=True))
    for equation in jaxpr.eqns:
        given = [sources.get(id(variable), set()) for variable in equation.invars]
        if not any(given):
            continue
        name, params, results = equation.primitive.name, equation.params, []
        inner = params.get("jaxpr") or params.get("call_jaxpr")
        inner = getattr(inner, "jaxpr", inner)
        if name == "gather" and params["mode"] != jax.lax.GatherScatterMode.CLIP:
            shape, axes = equation.invars[0].aval.shape, params["dimension_numbers"].start_index_map
            found |= {(leaf, shape[axis]) for leaf in given[1] for axis in axes}
        elif params.get("name") == "_one_hot":
            found |= {(leaf, equation.outvars[0].aval.shape[-1]) for leaf in given[0]}
        elif inner and len(inner.invars) == len(given):
            results = _follow(inner, given, found)
        elif name in _KEEP_VALUES or (name == "select_n" and all(given[1:])):
            results = [set().union(*given)]
        sources.update(zip(map(id, equation.outvars), results, strict=False))
    return [sources.get(id(variable), set()) for variable in jaxpr.outvars]
