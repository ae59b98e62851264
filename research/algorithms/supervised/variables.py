"""Choosing and replacing a model's variables, which are nested dictionaries, by their paths."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, PyTree

from wordlab.research.errors import InputError
from wordlab.research.train.state import Metrics, is_key, key_data

Variables = dict[Any, Any]
BoundLoss = Callable[[Any, bool], tuple[Float[Array, ""], Metrics]]
"""(module, train) -> the loss on one batch, and its metrics."""
Trainable = Callable[[str], bool | re.Match[str] | None]
"""From a weight's path, such as `head/kernel`, to whether it is trained."""

_SHOWN_PATHS = 6


def joined(keys: tuple[Any, ...]) -> str:
    return "/".join(map(str, keys))


def by_path(variables: Mapping[Any, Any]) -> dict[str, Any]:
    return {joined(keys): value for keys, value in flatten_dict(variables).items()}


def partition(variables: Variables, paths: Collection[str]) -> tuple[Variables, Variables]:
    """The variables at these paths, and the others."""
    flat = flatten_dict(variables).items()
    return (
        unflatten_dict({keys: value for keys, value in flat if joined(keys) in paths}),
        unflatten_dict({keys: value for keys, value in flat if joined(keys) not in paths}),
    )


def takes_path(trainable: Any) -> bool:
    """Whether it is a function of a path alone. An NNX filter is a class, or takes a value too."""
    if inspect.isclass(trainable) or not callable(trainable):
        return False
    try:
        inspect.signature(trainable).bind("")
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)  # it has no signature
    return True


def is_chosen(trainable: Callable[..., Any], path: Any, *value: Any) -> bool:
    """Most objects are true, so any answer but a yes or a no would train every weight."""
    answer = trainable(path, *value)
    if not isinstance(answer, bool | np.bool_ | re.Match | None):
        raise InputError(
            f"trainable must give True or False, but for {path} it gave {answer!r:.60}. Write it"
            ' like lambda path: "head" in path.'
        )
    return bool(answer)


def frozen_paths(params: Variables, trainable: Trainable) -> set[str]:
    paths = list(by_path(params))
    frozen = {path for path in paths if not is_chosen(trainable, path)}
    if len(frozen) == len(paths):
        shown = np.linspace(0, len(paths) - 1, min(len(paths), _SHOWN_PATHS)).astype(int)
        raise InputError(
            f"trainable is true of none of the model's {len(paths)} weights, so nothing would be"
            f" trained. Their paths are strings such as {', '.join(paths[n] for n in shown)}."
        )
    return frozen


def overridden(fresh: Variables, given: Mapping[Any, Any], advice: str = "") -> Variables:
    """`fresh`, with the `given` values in its types. `advice` is for one that does not fit."""

    def cast(value: Any, like: Any) -> Any:
        if is_key(like) and not is_key(value):
            return jax.random.wrap_key_data(value, impl=jax.random.key_impl(like))
        value = value if isinstance(value, jax.Array) else np.asarray(value)
        return value if value.dtype == like.dtype else value.astype(like.dtype)

    def shapes(tree: PyTree) -> PyTree:
        return jax.tree.map(np.shape, key_data(tree))

    flat = flatten_dict(fresh)
    keys = {joined(keys): keys for keys in flat}
    for path, value in by_path(given).items():
        if (shape := shapes(value)) != (wanted := shapes(flat.get(keys.get(path)))):
            found = f"has the shape {wanted}" if path in keys else "does not exist"
            raise InputError(
                f"variables has {path} of shape {shape}, but in the model that {found}. {advice}"
            )
        if path in keys:
            flat[keys[path]] = jax.tree.map(cast, value, flat[keys[path]])
    return unflatten_dict(flat)
