"""Low-rank adapters (Hu 2021): a dense layer gives x·W + (α/r)·x·A·B, and only A and B learn."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, PyTree

from wordlab.research.errors import InputError

A, B = "lora_a", "lora_b"
"""They lie beside the layer's `kernel`, as [inputs, rank] and [rank, outputs]."""

initial_a = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
"""As in PEFT. B starts at zero, so training starts from the model as it was."""

_DENSE_CALLS = inspect.unwrap(nn.Dense.__call__), inspect.unwrap(nn.DenseGeneral.__call__)


def adapting(rank: int, alpha: float, chosen: Callable[[nn.Module], bool]) -> Any:
    """A context in which the chosen dense layers add their adapters' products to their own."""
    adapted: list[str] = []

    def intercept(method: Callable[..., Array], args: Any, named: Any, context: Any) -> Array:
        before, layer = len(adapted), context.module
        outputs = method(*args, **named)
        if isinstance(layer, nn.WeightNorm | nn.SpectralNorm) and adapted[before:]:
            cause = f"{type(layer).__name__} rescales the kernel of {adapted[before]}"
            raise InputError(f"{cause}, so no adapter can be merged. Leave it out of the targets.")
        if inspect.unwrap(context.orig_method.func) not in _DENSE_CALLS or not chosen(layer):
            return outputs
        if getattr(layer, "batch_dims", ()):
            raise InputError(f"{'/'.join(layer.path)} has batch_dims. Leave it out of the targets.")
        adapted.append("/".join(layer.path))
        inputs = jnp.asarray(args[0] if args else named["inputs"], outputs.dtype)
        axes = sorted(np.atleast_1d(getattr(layer, "axis", -1)) % inputs.ndim)
        width = math.prod(inputs.shape[axis] for axis in axes)
        rows = jnp.moveaxis(inputs, axes, range(-len(axes), 0)).reshape(-1, width)
        a = layer.param(A, initial_a, (width, rank))
        b = layer.param(B, nn.initializers.zeros, (rank, int(np.prod(layer.features))))
        update = rows @ a.astype(rows.dtype) @ (alpha / rank * b).astype(rows.dtype)
        return outputs + update.reshape(outputs.shape)

    return nn.intercept_methods(intercept)


def merge_adapters(weights: Mapping[str, Any], alpha: float) -> dict[str, Any]:
    """Plain weights, with each adapter added to its kernel. The others are not copied."""
    flat = flatten_dict(weights)
    for layer in [keys[:-1] for keys in flat if keys[-1] == A]:
        a, b = flat.pop((*layer, A)), flat.pop((*layer, B))
        update = a @ (alpha / a.shape[-1] * b)
        flat[*layer, "kernel"] = jax.tree.map(  # a kernel may be in a box, such as Partitioned
            lambda x, update=update: x + update.reshape(x.shape), flat[*layer, "kernel"]
        )
    return unflatten_dict(flat)


def is_target(path: str, target: str) -> bool:
    """Whether a layer's path ends in these names, which dots or slashes may part."""
    return f"/{path}".replace(".", "/").endswith(f"/{target}".replace(".", "/"))


class LoRA(nn.Module):
    """Any Linen module, with an adapter on each chosen `nn.Dense` or `nn.DenseGeneral` (Hu 2021).

    It has the module's methods and variables, and `lora_a` and `lora_b` beside each chosen kernel.

    Attributes:
        module: The module to adapt.
        rank: Of each adapter.
        alpha: An adapter's product is multiplied by `alpha / rank`.
        target_modules: The ends of the layers' paths, in whole names: "out" takes `out` and
            `attention/out`. Or a function from a path to whether it is chosen. By default, all are.
    """

    module: nn.Module
    rank: int = 8
    alpha: float = 16
    target_modules: Collection[str] | Callable[[str], Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.module, nn.Module):
            raise InputError("LoRA takes a Linen module. In an NNX module, use nnx.LoRA.")
        if not isinstance(self.rank, int | np.integer) or self.rank < 1:
            raise InputError(f"rank must be a whole number from 1, not {self.rank!r}.")
        if isinstance(targets := self.target_modules, Collection):
            self.target_modules = (targets,) if isinstance(targets, str) else tuple(targets)
        super().__post_init__()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """What the module gives, with the adapters."""
        outputs = self._part("__call__")(*args, **kwargs)
        if self.is_initializing():
            paths = ["/".join(x[1:-1]) for x in flatten_dict(self.variables) if x[-1] == A]
            for target in self.target_modules if isinstance(self.target_modules, tuple) else ():
                if not any(is_target(path, target) for path in paths):
                    raise InputError(f"No dense layer was called whose path ends in {target}.")
            if not paths:
                raise InputError("LoRA has nothing to adapt: no chosen dense layer was called.")
        return outputs

    @nn.nowrap
    def merge(self, variables: Mapping[str, PyTree]) -> dict[str, PyTree]:
        """Variables for the plain `module`, with which it gives the same outputs.

        An adapter acts only in its layer's call. If other code reads or changes that kernel, as a
        tied output does, the outputs differ: leave such a layer out of `target_modules`.

        Args:
            variables: Those of this module, or of one that holds it.
        """
        return merge_adapters(variables, self.alpha)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "module":
            return super().__getattr__(name)
        if self.scope is not None:
            return self._part(name)
        if callable(getattr(type(self.module), name, None)):  # for apply(method=name)
            return lambda bound, *args, **kwargs: getattr(bound, name)(*args, **kwargs)
        return getattr(self.module, name)

    @nn.nowrap
    def _part(self, name: str) -> Any:
        """The module is bound to this one's own scope, so that its weights keep their paths."""
        assert self.scope

        def chosen(layer: nn.Module) -> bool:
            path, targets = "/".join(layer.path[len(self.path) :]), self.target_modules
            if callable(targets):
                return targets(path)
            return targets is None or any(is_target(path, target) for target in targets)

        module = self.module.clone(parent=self.scope.rewound(), _deep_clone=True)
        return _within(getattr(module, name), lambda: adapting(self.rank, self.alpha, chosen))


def _within(part: Any, context: Callable[[], AbstractContextManager[None]]) -> Any:
    return jax.tree.map(lambda x: _Adapted(x, context) if callable(x) else x, part)


class _Adapted:
    """A method or a submodule, whose calls are made in a context."""

    def __init__(self, part: Any, context: Callable[[], AbstractContextManager[None]]) -> None:
        self._part, self._context = part, context

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self._context():
            return self._part(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return _within(getattr(self._part, name), self._context)
