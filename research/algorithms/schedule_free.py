"""Schedule-free optimisers (Defazio et al. 2024), whose result is not the weights that they train.

They take gradients at `params`, which lie between a fast iterate `z` and the average of all `z`.
That average is the one to evaluate and to keep.
"""

from collections.abc import Callable
from typing import Any

import jax
import optax
from jaxtyping import Array, PyTree
from optax.contrib import ScheduleFreeState


def _is_schedule_free(node: Any) -> bool:
    return isinstance(node, ScheduleFreeState)


def evaluation_point(params: PyTree, opt_state: optax.OptState) -> PyTree:
    """The weights to evaluate. With any other optimiser, they are `params`.

    Unlike optax's `schedule_free_eval_params`, it looks inside chains and masks, and the arrays may
    have a leading axis of members.
    """

    def average(y: Array, z: Array, b1: Array) -> Array:
        if isinstance(z, optax.MaskedNode):
            return y
        b1 = b1.reshape(b1.shape + (1,) * (y.ndim - b1.ndim))
        return (y + (1 - b1) / b1 * (y - z)).astype(y.dtype)

    for node in filter(_is_schedule_free, jax.tree.leaves(opt_state, _is_schedule_free)):
        params = jax.tree.map(lambda y, z, b1=node.b1: average(y, z, b1), params, node.z)
    return params


def with_lead(
    change: Callable[[PyTree], PyTree], params: PyTree, opt_state: optax.OptState
) -> optax.OptState:
    """The state after a `change` to how far `z` is ahead of `params`.

    Whatever scales or drops a schedule-free optimiser's updates must do the same to that lead.
    """

    leaves = len(jax.tree.leaves(params))

    def changed(node: Any) -> Any:
        if not _is_schedule_free(node) or len(jax.tree.leaves(node.z)) != leaves:
            return node
        z = optax.tree.add(params, change(optax.tree.sub(node.z, params)))
        return node._replace(z=optax.tree.cast_like(z, node.z))

    return jax.tree.map(changed, opt_state, is_leaf=_is_schedule_free)
