"""Which of the values that a Flax module sows are of one batch, and which last from step to step.

One that is sown with a `reduce_fn` and keeps its shape lasts, as a running maximum should. But a
sum of penalties does not: its earlier terms would change no gradient, and only inflate the loss.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array, PyTree

Name = tuple[str, str]
"""The collection and the name that a value is sown under, in any submodule."""

Kind = Literal["of one batch", "replaced", "lasting", "doubtful"]
"""Each batch has its own `replaced` value too, and the last is kept. A `doubtful` one lasts, but
could be meant as a penalty."""

Forward = Callable[[PyTree], tuple[Array, PyTree]]
"""variables -> (the loss on a training batch, the collections afterwards)."""


@contextmanager
def watching() -> Iterator[dict[Name, bool]]:
    """Gather what is sown, and whether with a `reduce_fn`. Flax keeps no mark of that."""
    reduced: dict[Name, bool] = {}

    def sow(module: nn.Module, col: str, name: str, *args: Any, **kwargs: Any) -> bool:
        reduced[col, name] = col != "intermediates" and (len(args) > 1 or "reduce_fn" in kwargs)
        return type(module).sow(module, col, name, *args, **kwargs)

    def watch(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        object.__setattr__(context.module, "sow", partial(sow, context.module))
        return method(*args, **kwargs)

    with nn.intercept_methods(watch):
        yield reduced


def _under(name: Name, variables: PyTree) -> dict[tuple[str, ...], Any]:
    flat = flatten_dict(variables).items()
    return {path: value for path, value in flat if path[0] == name[0] and name[1] in path[1:]}


def without(names: Collection[Name], variables: Mapping[str, Any]) -> dict[str, Any]:
    """The variables, less those sown under these names and all `intermediates`."""
    gone = {path for name in names for path in _under(name, variables)}
    flat = flatten_dict(variables).items()
    return unflatten_dict({p: x for p, x in flat if p not in gone and p[0] != "intermediates"})


def kinds(reduced: Mapping[Name, bool], forward: Forward, variables: PyTree) -> dict[Name, Kind]:
    """Read from the traced program, so nothing is computed."""
    variables = without([name for name in reduced if not reduced[name]], variables)
    return {
        name: _kind(name, forward, variables) if reduced[name] else "of one batch"
        for name in reduced
    }


def _kind(name: Name, forward: Forward, variables: PyTree) -> Kind:
    def results(old: PyTree, params: PyTree) -> PyTree:
        given = unflatten_dict(flatten_dict(variables) | old)
        gradient = jax.value_and_grad(lambda p: forward(given | {"params": p}), has_aux=True)
        (loss, after), grads = gradient(params)
        return {"loss": loss, "gradient": grads, "new": _under(name, after)}

    old = _under(name, variables)
    program, shapes = jax.make_jaxpr(results, return_shape=True)(old, variables.get("params", {}))
    if jax.tree.map(np.shape, old) != jax.tree.map(np.shape, shapes["new"]):
        return "of one batch"

    def inputs_of(result: str) -> tuple[bool, bool]:
        """Whether it depends on the old value, and whether on the weights."""
        wanted = [path[0].key == result for path, _ in jax.tree.leaves_with_path(shapes)]
        used, count = dce_jaxpr(program.jaxpr, wanted)[1], len(jax.tree.leaves(old))
        return any(used[:count]), any(used[count:])

    accumulates, is_learnt = inputs_of("new")
    if inputs_of("gradient")[0]:
        return "doubtful" if accumulates and is_learnt else "lasting"
    if not accumulates:
        return "replaced"
    return "of one batch" if is_learnt and inputs_of("loss")[0] else "lasting"
