"""Which of a function's arguments are used as indices, such as labels and token ids."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from jaxtyping import PyTree

_KEEP_VALUES = (
    *("add", "broadcast_in_dim", "concatenate", "convert_element_type", "copy", "dynamic_slice"),
    *("reshape", "sharding_constraint", "slice", "squeeze", "stack", "transpose"),
)
"""The operations through which an index goes. `add` is how JAX counts from the end."""


class Index(NamedTuple):
    """The number of a leaf, and the length of the axis that it indexes."""

    leaf: int
    size: int
    one_hot: bool = False


def indexed_sizes(function: Any, tree: PyTree) -> set[Index]:
    """The leaves that may serve as indices.

    It is read from the traced program, so nothing is compiled. It may find too many.
    """
    jaxpr, found = jax.make_jaxpr(function)(tree).jaxpr, set[Index]()
    whole = ["int" in str(getattr(variable.aval, "dtype", "")) for variable in jaxpr.invars]
    _follow(jaxpr, [{n} if is_whole else set() for n, is_whole in enumerate(whole)], found)
    return found


def _follow(jaxpr: Any, arguments: Sequence[set[int]], found: set[Index]) -> list[set[int]]:
    """From the leaves that each argument holds values of, to those that each result does."""
    sources = dict(zip(map(id, jaxpr.invars), arguments, strict=True))
    columns: dict[int, list[set[int]]] = {}  # `x[rows, labels]` joins an index for each axis
    for equation in jaxpr.eqns:
        given = [sources.get(id(variable), set()) for variable in equation.invars]
        if not any(given):
            continue
        name, params, results = equation.primitive.name, equation.params, []
        inner = params.get("jaxpr") or params.get("call_jaxpr")
        inner = getattr(inner, "jaxpr", inner)
        if name == "gather" and params["mode"] != jax.lax.GatherScatterMode.CLIP:
            shape, axes = equation.invars[0].aval.shape, params["dimension_numbers"].start_index_map
            each = columns.get(id(equation.invars[1]), [])
            pairs = zip(
                axes, each if len(each) == len(axes) else [given[1]] * len(axes), strict=True
            )
            found |= {Index(leaf, shape[axis]) for axis, leaves in pairs for leaf in leaves}
        elif params.get("name") == "_one_hot":
            found |= {Index(leaf, equation.outvars[0].aval.shape[-1], True) for leaf in given[0]}
        elif inner and len(inner.invars) == len(given):
            results = _follow(inner, given, found)
        elif name in _KEEP_VALUES or (name == "select_n" and all(given[1:])):
            results = [set().union(*given)]
            if name in ("concatenate", "stack"):
                columns[id(equation.outvars[0])] = given
        sources.update(zip(map(id, equation.outvars), results, strict=False))
    return [sources.get(id(variable), set()) for variable in jaxpr.outvars]
