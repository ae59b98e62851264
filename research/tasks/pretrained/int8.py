"""An encoder's dense layers in 8-bit integers, for inference.

Each output's weights have one scale. Each token's inputs get their own as the model runs, so no
text's result depends on the texts beside it.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax.linen.module import InterceptorContext
from jaxtyping import Array, PyTree

from wordlab.research.models.linear import flat_dot

_LARGEST = 127
_SMALLEST_SCALE = 1e-30


def quantize(weights: PyTree) -> PyTree:
    """Every `kernel` in the tree as int8, with a `scale` beside it."""
    if "kernel" not in weights:
        return {k: quantize(v) if isinstance(v, dict) else v for k, v in weights.items()}
    kernel = np.asarray(weights["kernel"])
    scale = np.maximum(np.abs(kernel).max(axis=0) / _LARGEST, _SMALLEST_SCALE)
    return {**weights, "kernel": np.round(kernel / scale).astype(np.int8), "scale": scale}


def int8_dense(
    method: Callable[..., Any], args: tuple, kwargs: dict[str, Any], context: InterceptorContext
) -> Array:
    """For `nn.intercept_methods`: stands in for each dense layer whose weights are quantised."""
    layer = context.module
    is_dense = isinstance(layer, nn.Dense) and context.method_name == "__call__"
    if not (is_dense and layer.has_variable("params", "scale")):
        return method(*args, **kwargs)
    (inputs,), weights = args, layer.variables["params"]
    scale = jnp.maximum(jnp.abs(inputs).max(axis=-1, keepdims=True) / _LARGEST, _SMALLEST_SCALE)
    integers = jnp.round(inputs / scale).astype(jnp.int8)
    sums = flat_dot(integers, weights["kernel"], preferred_element_type=jnp.int32)
    return sums * scale * weights["scale"] + weights.get("bias", 0)
