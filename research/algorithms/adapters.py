"""Training adapters on a checkpoint's frozen weights, laid out as PEFT would lay them out."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PRNGKeyArray, PyTree

from wordlab.research import shards
from wordlab.research.algorithms.gradient_descent import Loss, gradient_descent
from wordlab.research.algorithms.optimizers import Optimizer
from wordlab.research.models.lora import A, B, adapting, initial_a
from wordlab.research.train.checkpoint_reader import merged
from wordlab.research.train.state import Algorithm


@dataclass(frozen=True)
class Adapters:
    rank: int
    alpha: float
    layers: Mapping[str, Sequence[str]]
    """For each matrix in transformers, the paths of the layers that it joins. They share one A."""

    def descent(
        self,
        start: Callable[[PRNGKeyArray, PyTree], PyTree],
        loss: Loss,
        optimizer: Optimizer,
        parts: int,
        given: PyTree,
        trained: Collection[str] = (),
    ) -> tuple[Algorithm, Any]:
        """`gradient_descent` with its `fixed`. What `start` takes from the `given` weights is
        frozen, but for any adapters, and for the parts that are named in `trained`."""
        used = flatten_dict(jax.eval_shape(start, jax.random.key(0), given))
        flat = {keys: x for keys, x in flatten_dict(given).items() if keys in used}
        frozen = {keys for keys in flat if keys[0] not in trained and keys[-1] not in (A, B)}
        fixed = {
            "frozen": unflatten_dict({keys: x for keys, x in flat.items() if keys in frozen}),
            "start": unflatten_dict({keys: x for keys, x in flat.items() if keys not in frozen}),
        }

        def init(key: PRNGKeyArray, fixed: Any) -> PyTree:
            key, for_adapters = jax.random.split(key)
            weights = flatten_dict(start(key, merged(fixed["start"], fixed["frozen"])))
            params = {
                keys: x for keys, x in weights.items() if keys not in frozen and A not in keys
            }
            for number, paths in enumerate(self.layers.values()):
                layers = [tuple(path.split("/")) for path in paths]
                shape = len(weights[*layers[0], "kernel"]), self.rank
                fresh = initial_a(jax.random.fold_in(for_adapters, number), shape)
                params[*layers[0], A] = weights.get((*layers[0], A), fresh)
                for layer in layers:
                    outputs = weights[*layer, "kernel"].shape[1]
                    params.setdefault((*layer, B), jnp.zeros((self.rank, outputs)))
            return unflatten_dict(params)

        def on(fixed: Any) -> Algorithm:
            def adapted(params: PyTree, *others: Any) -> Any:
                with adapting(self.rank, self.alpha, lambda x: x.has_variable("params", A)):
                    return loss(merged(self._shared(params), fixed["frozen"]), *others)

            return gradient_descent(init, adapted, optimizer, parts)

        plain = on(None)
        return plain._replace(
            step=lambda state, batch, fixed: on(fixed).step(state, batch, fixed),
            evaluate=lambda state, batch, fixed: on(fixed).evaluate(state, batch, fixed),  # type: ignore[misc]
            weights=lambda state: self._shared(plain.weights(state)),
            frozen=lambda fixed: fixed["frozen"],
        ), fixed

    def _shared(self, params: PyTree) -> PyTree:
        flat = flatten_dict(params, sep="/")
        for first, *others in self.layers.values():
            flat |= {f"{path}/{A}": flat[f"{first}/{A}"] for path in others}
        return unflatten_dict(flat, sep="/")

    def tensors(self, weights: PyTree) -> dict[str, np.ndarray]:
        """By their names and in their shapes in PEFT."""
        named, tensors = flatten_dict(weights, sep="/").items(), {}
        flat = {path: shards.fetched(x) for path, x in named if path.endswith((A, B))}
        for name, paths in self.layers.items():
            tensors[f"{name}.lora_A.weight"] = flat[f"{paths[0]}/{A}"].T
            tensors[f"{name}.lora_B.weight"] = np.hstack([flat[f"{x}/{B}"] for x in paths]).T
        return tensors
