"""ULMFiT's three ways to fine-tune without forgetting, for optax and any model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int, PyTree

from wordlab.research.algorithms.optimizers import Optimizer, named_optimizer
from wordlab.research.algorithms.schedule_free import with_lead

Depth = Callable[[str], int]
"""From a weight's path, such as `encoder/cells_0/recurrent`, to its layer: 0 is the top."""

LAYER_FACTOR = 2.6


def _by_depth(function: Callable[[int, Array], Array], depth: Depth, tree: PyTree) -> PyTree:
    def apply(path: Any, leaf: Array) -> Array:
        return function(depth(jax.tree_util.keystr(path, simple=True, separator="/")), leaf)

    return jax.tree.map_with_path(apply, tree)


def slanted_triangular(steps: int, cut: float = 0.1, ratio: float = 32) -> optax.Schedule:
    """A factor for the rate, which climbs briefly to 1 and then falls (Howard and Ruder 2018).

    Args:
        steps: The length of the training.
        cut: The share of the steps in which it climbs.
        ratio: It begins and ends at 1 / `ratio`.
    """
    peak = max(int(steps * cut), 1)

    def share(step: Any) -> Array:
        height = jnp.minimum(step / peak, (steps - step) / max(steps - peak, 1))
        return (1 + jnp.maximum(height, 0) * (ratio - 1)) / ratio

    return share


def discriminative(
    depth: Depth, factor: float | Array = LAYER_FACTOR
) -> optax.GradientTransformation:
    """A lower rate for each lower layer (Howard and Ruder 2018). Chain it after an optimiser.

    Args:
        depth: From a weight's path, such as `encoder/cells_0/recurrent`, to its layer: 0 is the
            top.
        factor: A layer's update is divided by this once more than that of the layer above.
    """
    return optax.stateless(lambda updates, _: _by_depth(lambda n, x: x / factor**n, depth, updates))


class _UnfreezingState(NamedTuple):
    step: Int[Array, ""]
    inner: optax.OptState


def gradual_unfreezing(
    inner: optax.GradientTransformation, depth: Depth, every: int | Array
) -> optax.GradientTransformation:
    """Only the top layer moves at first, and then one more at a time (Howard and Ruder 2018).

    A frozen layer's gradient never reaches `inner`, and its update is dropped afterwards. So it
    gathers no momentum, takes no part in clipping, and does not decay.

    Args:
        inner: The optimiser of the layers that move.
        depth: From a weight's path, such as `encoder/cells_0/recurrent`, to its layer: 0 is the
            top.
        every: The steps after which the next layer thaws; 0 freezes none.
    """

    def update(grads: PyTree, state: Any, params: PyTree = None) -> tuple[PyTree, _UnfreezingState]:
        def thawed(tree: PyTree) -> PyTree:
            return _by_depth(lambda n, x: jnp.where(n * every <= state.step, x, 0), depth, tree)

        updates, after = inner.update(thawed(grads), state.inner, params)
        after = with_lead(thawed, params, after)
        return thawed(updates), _UnfreezingState(state.step + 1, after)

    return optax.GradientTransformation(
        lambda x: _UnfreezingState(jnp.int32(0), inner.init(x)), update
    )


def _before_discriminative(
    inner: optax.GradientTransformation, depth: Depth, factor: float | Array
) -> optax.GradientTransformation:
    """Keeps a schedule-free optimiser's state in step with the updates that `discriminative` will
    shrink. Any other optimiser is as it was."""

    def stretched(tree: PyTree) -> PyTree:
        return _by_depth(lambda n, x: x * factor**n, depth, tree)

    def shrunk(tree: PyTree) -> PyTree:
        return _by_depth(lambda n, x: x / factor**n, depth, tree)

    def update(grads: PyTree, state: Any, params: PyTree = None) -> tuple[PyTree, Any]:
        updates, state = inner.update(grads, with_lead(stretched, params, state), params)
        return updates, with_lead(shrunk, params, state)

    return optax.GradientTransformation(inner.init, update)


def fine_tuning(steps: int, depth: Depth, slanted: bool, name: str = "adamw") -> Optimizer:
    """A clipped optimiser with all three. In `hyper`, a `layer_factor` of 1 gives every layer
    the same rate, and a `thaw_every` of 0 freezes none."""
    share = slanted_triangular(steps) if slanted else lambda step: 1

    def optimizer(hyper: Any) -> optax.GradientTransformation:
        named = named_optimizer(
            name,
            lambda step: hyper["learning_rate"] * share(step),
            b2=0.99,
            weight_decay=hyper["weight_decay"],
        )
        chain = optax.chain(
            optax.clip_by_global_norm(1.0),
            _before_discriminative(named, depth, hyper["layer_factor"]),
            discriminative(depth, hyper["layer_factor"]),
        )
        return gradual_unfreezing(chain, depth, hyper["thaw_every"])

    return optimizer
