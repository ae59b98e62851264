"""Flax's dropout under `pmap`, where it would otherwise draw one mask for every device's rows."""

from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax.linen.module import InterceptorContext

from wordlab.research import shards


def one_devices_masks(rows: Collection[int]) -> Any:
    """A context in which `nn.Dropout` draws the whole batch's mask, and takes this device's part.

    The batch's axis is the first that has one of the sizes in `rows`, or else simply the first.
    """

    def intercept(
        method: Callable[..., Any], args: tuple, named: dict[str, Any], context: InterceptorContext
    ) -> Any:
        if type(context.module) is not nn.Dropout or context.method_name != "__call__":
            return method(*args, **named)
        inputs, parent = args[0] if args else named.pop("inputs"), context.module.parent
        weights = jax.tree.leaves(parent.variables) if isinstance(parent, nn.Module) else []
        if not inputs.ndim or any(inputs is weight for weight in weights):
            return method(inputs, *args[1:], **named)
        axis = next((axis for axis, size in enumerate(inputs.shape) if size in rows), 0)
        ones = jnp.ones_like(inputs).repeat(shards.axis_size(), axis)
        scale = method(ones, *args[1:], **named)
        return inputs if scale is ones else inputs * shards.local(scale, axis)

    return nn.intercept_methods(intercept)
