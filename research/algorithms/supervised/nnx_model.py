"""A Flax NNX module as `supervised` uses it: pure functions of its variables."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, PRNGKeyArray, PyTree

from wordlab.research import shards
from wordlab.research.algorithms.supervised.nnx_freezing import held_modes, trained_paths
from wordlab.research.algorithms.supervised.variables import (
    BoundLoss,
    Variables,
    by_path,
    overridden,
    partition,
)
from wordlab.research.errors import InputError
from wordlab.research.train.devices import on_cpu
from wordlab.research.train.state import Metrics, is_key, key_data

Builder = Callable[[nnx.Rngs], nnx.Module]

_ADVICE = "Give it as `nnx.state(model)` has it."
_eager_sharding: Any = getattr(nnx, "use_eager_sharding", nullcontext)  # Flax 0.11 has none


class NNXModel:
    """Its variables are the module's state as a pure dictionary, for `nnx.update`.

    They leave out the random streams, which get new keys at each step. Each call works on a new
    copy of the module.
    """

    def __init__(
        self, module: nnx.Module | Builder, variables: Mapping[Any, Any] | None, trainable: Any
    ) -> None:
        if not isinstance(module, nnx.Module) and not _takes_rngs(module):
            raise InputError(
                "The model must be a Flax module, such as Network(), or a function that builds an"
                f" NNX module from nnx.Rngs alone, not {module!r}."
            )
        if isinstance(variables, nnx.State):
            variables = nnx.to_pure_dict(nnx.filter_state(variables, nnx.Not(nnx.RngState)))
        self._builder = None if isinstance(module, nnx.Module) else module
        example = module if isinstance(module, nnx.Module) else self._example()
        own = overridden(self._learn_structure(example), variables or {}, _ADVICE)
        self._template = jax.tree.map(lambda x: x if is_key(x) else _like(x), own)
        if self._builder:  # Flax takes a traced array outside a Variable for a static value
            own = partition(own, by_path(variables or {}) | by_path(unflatten_dict(self._bare)))[0]
        self._given = key_data(own)
        self.trained = trained_paths(example, trainable)
        chosen = None if trainable is None else self.trained
        self._held = held_modes(example, chosen, is_new=bool(self._builder))

    def _built(self, key: PRNGKeyArray) -> nnx.Module:
        assert self._builder
        args, named = _arguments(self._builder, nnx.Rngs(key))
        with _eager_sharding(False):  # or annotations would need a mesh with their axes
            module = self._builder(*args, **named)
        if not isinstance(module, nnx.Module):
            raise InputError(
                f"A function that is given as the model must return an NNX module, not a"
                f" {type(module).__name__}. Give a Linen module itself."
            )
        return module

    def _example(self) -> nnx.Module:
        """What the builder gives, with zeros that take no memory, since no device may have room for
        the weights. An array outside a `Variable` needs its value, so such a module is built."""

        def blank(x: jax.ShapeDtypeStruct) -> Any:
            return (
                jnp.zeros_like(x) if is_key(x) else np.broadcast_to(np.zeros((), x.dtype), x.shape)
            )

        with suppress(Exception), jax.checking_leaks():
            shapes = nnx.eval_shape(lambda: self._built(jax.random.key(0)))
            graph, state = nnx.split(shapes)
            # Flax 0.11 leaves such an array's shape out of the state.
            bare = any(isinstance(x, jax.ShapeDtypeStruct) for _, x in nnx.iter_graph(shapes))
            if not bare and all(isinstance(x, nnx.Variable) for _, x in nnx.to_flat_state(state)):
                return nnx.merge(graph, jax.tree.map(blank, state))
        with on_cpu():
            return self._built(jax.random.key(0))

    def _learn_structure(self, module: nnx.Module) -> Variables:
        """Note all but the values, and give those. What earlier calls sowed is left out."""
        module = nnx.clone(module)
        nnx.pop(module, lambda _, x: isinstance(x, nnx.Intermediate) and type(_value(x)) is tuple)
        self._graph, state = nnx.split(module)
        flat = dict(nnx.to_flat_state(state))
        self._boxes = {path: _unboxed(x)[1] for path, x in flat.items()}
        self._params = {path for path, x in flat.items() if isinstance(x, nnx.Param)}
        self._bare = {path: None for path, x in flat.items() if not isinstance(x, nnx.Variable)}
        self._streams = {
            path: _like(_value(x)) for path, x in flat.items() if isinstance(x, nnx.RngState)
        }
        return self._variables_of(module)

    def _variables_of(self, module: nnx.Module) -> Variables:
        flat, known = nnx.to_flat_state(nnx.split(module)[1]), self._boxes.keys() - self._streams
        return unflatten_dict({path: _value(x) for path, x in flat if path in known})

    def given(self) -> Variables:
        """The variables to start from that are not drawn at random."""
        return self._given

    def split(self, variables: Variables) -> tuple[Variables, Variables]:
        """The weights, and all else."""
        flat = flatten_dict(variables).items()
        return (
            unflatten_dict({path: x for path, x in flat if path in self._params}),
            unflatten_dict({path: x for path, x in flat if path not in self._params}),
        )

    def join(self, params: Variables, extra: Variables) -> Variables:
        return unflatten_dict(flatten_dict(params) | flatten_dict(extra))

    def init(self, loss: BoundLoss, key: PRNGKeyArray, given: Variables) -> Variables:
        blank = jax.tree.map(lambda x: x if is_key(x) else jnp.zeros_like(x), self._template)
        drawn = self._variables_of(self._built(key)) if self._builder else {}
        return overridden(self.join(blank, drawn), given, _ADVICE)

    def train(
        self, loss: BoundLoss, variables: Variables, key: PRNGKeyArray
    ) -> tuple[Array, tuple[Metrics, Variables]]:
        """The loss, its metrics, and the variables other than the weights afterwards."""
        module = self._module(variables, key)
        module.train()
        nodes = dict(nnx.iter_graph(module))
        for keys, switch in self._held:
            setattr(nodes[keys], switch, True)
        for node in nodes.values():
            if isinstance(node, nnx.BatchNorm) and shards.axis_size() > 1:
                node.axis_name = shards.AXIS
        value, metrics = loss(module, True)
        before, after = flatten_dict(self.split(variables)[1]), self._variables_of(module)
        for path, new in flatten_dict(after).items():
            # What a layer sows makes a tuple longer, and is of this batch only.
            if path in before and len(jax.tree.leaves(new)) == len(jax.tree.leaves(before[path])):
                before[path] = new
        return value, (metrics, unflatten_dict(before))

    def evaluate(
        self, loss: BoundLoss, variables: Variables, key: PRNGKeyArray, on_example: BoundLoss
    ) -> Metrics:
        module = self._module(variables, key)
        module.eval()
        return loss(module, False)[1]

    def _module(self, variables: Variables, key: PRNGKeyArray) -> nnx.Module:
        values = flatten_dict(variables)
        key = key if is_key(key) else jax.random.wrap_key_data(key)
        for number, (path, like) in enumerate(self._streams.items()):
            if is_key(like):
                values[path] = jax.random.split(jax.random.fold_in(key, number), like.shape)
            else:
                values[path] = jnp.zeros_like(like)
        state = {path: box.unflatten([values[path]]) for path, box in self._boxes.items()}
        return nnx.merge(self._graph, nnx.from_flat_state(state))


def _plain(build: Any) -> Callable[..., Any]:
    """A function with the builder's parameters, which a module's class hides."""
    if isinstance(build, partial):
        return partial(_plain(build.func), *build.args, **build.keywords)
    return partial(build.__init__, None) if inspect.isclass(build) else build


def _arguments(build: Builder, rngs: nnx.Rngs | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Flax's own modules take `rngs` only by name."""
    by_name = "rngs" in inspect.signature(_plain(build)).parameters
    return ((), {"rngs": rngs}) if by_name else ((rngs,), {})


def _takes_rngs(build: Any) -> bool:
    try:
        args, named = _arguments(build, None)
        inspect.signature(_plain(build)).bind(*args, **named)
    except (TypeError, ValueError):
        return False
    return True


def _like(x: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(np.shape(x), jnp.result_type(x))


def _unboxed(leaf: Any) -> tuple[list[PyTree], Any]:
    """A `Variable`'s value and the box around it, with its type and metadata. An array has none."""
    return jax.tree.flatten(leaf, is_leaf=lambda x: x is not leaf)


def _value(leaf: Any) -> PyTree:
    return _unboxed(leaf)[0][0]
