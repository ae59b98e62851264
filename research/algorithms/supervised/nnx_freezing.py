"""Which of an NNX module's weights are trained, and which of its layers stay in evaluation."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from flax import nnx

from wordlab.research.algorithms.supervised.variables import is_chosen, joined, takes_path

Keys = tuple[Any, ...]

_MODES = ("deterministic", "use_running_average")


def _variables(node: Any, keys: Keys = (), above: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Unlike Flax, it gives a tied variable once for each of its paths."""
    children: Iterable[tuple[Any, Any]] = ()
    if isinstance(node, nnx.Variable):
        yield keys, node
    elif isinstance(node, nnx.Module):
        children = ((int(k) if k.isdecimal() else k, x) for k, x in vars(node).items())
    elif isinstance(node, Mapping):
        children = node.items()
    elif isinstance(node, list | tuple):
        children = enumerate(node)
    if id(node) not in above:
        for key, child in children:
            yield from _variables(child, (*keys, key), (*above, id(node)))


def trained_paths(module: nnx.Module, trainable: Any) -> set[str]:
    """All paths of each weight of which a function of the path, or a filter, chooses any."""

    def chosen(keys: Keys, weight: nnx.Param) -> bool:
        if takes_path(trainable):
            return is_chosen(trainable, joined(keys))
        return trainable is None or is_chosen(nnx.filterlib.to_predicate(trainable), keys, weight)

    found = (*_variables(module), *nnx.iter_graph(module))
    weights = [(keys, x) for keys, x in found if isinstance(x, nnx.Param)]
    trained = {id(weight) for keys, weight in weights if chosen(keys, weight)}
    return {joined(keys) for keys, weight in weights if id(weight) in trained}


def held_modes(module: nnx.Module, trained: set[str] | None, is_new: bool) -> set[tuple[Keys, str]]:
    """The layers' switches that were set to evaluation on purpose.

    If all are set, and the module is not new, that may be from a call of `eval`. Then only
    BatchNorm layers count that have no `trained` weight, which is None if nothing is frozen.
    """
    modes = {
        (keys, name): getattr(node, name)
        for keys, node in nnx.iter_graph(module)
        for name in _MODES
        if isinstance(node, nnx.Module) and isinstance(getattr(node, name, None), bool)
    }
    if is_new or not all(modes.values()):
        return {switch for switch, is_set in modes.items() if is_set}
    return {
        (keys, name)
        for keys, name in modes
        if name == "use_running_average"
        and trained is not None
        and not any(path.startswith(joined((*keys, ""))) for path in trained)
    }
