"""A module's `dtype` is that of its products and its outputs, as in Flax.

Weights, carries, softmax, norms and logits stay in float32 whatever it is.
"""

import dataclasses
from typing import Any, TypeVar

import jax.numpy as jnp
from flax import linen as nn
from flax.linen.dtypes import promote_dtype
from jax.typing import DTypeLike
from jaxtyping import Array

Dtype = DTypeLike | None
"""None leaves it to the inputs and the weights."""

M = TypeVar("M", bound=nn.Module)


def cast(x: Array, dtype: Dtype) -> Array:
    return x if dtype is None else x.astype(dtype)


def upcast(x: Array) -> Array:
    """To float32, unless it is wider already."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def matmul(left: Array, right: Array, dtype: Dtype) -> Array:
    """A product that is taken in `dtype`, and given in float32."""
    return upcast(jnp.matmul(*promote_dtype(left, right, dtype=dtype)))


def with_dtype(module: M, dtype: Dtype) -> M:
    """A copy in which the module, and each module that it was given, computes in `dtype`.

    It takes the same weights, so one model can train in bfloat16 and be evaluated in float32.

    Args:
        module: Any Flax module. Only those with a field `dtype` change.
        dtype: Such as `jnp.bfloat16`.
    """
    changes: dict[str, Any] = {}
    for name in (field.name for field in dataclasses.fields(module) if field.name != "parent"):
        if name == "dtype":
            changes[name] = dtype
        elif isinstance(part := getattr(module, name), nn.Module):
            changes[name] = with_dtype(part, dtype)
    return module.clone(**changes)
