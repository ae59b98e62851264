"""Attention in little memory: cuDNN's fused kernel where it can be had, or a block at a time."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

TimeFirst = Float[Array, "batch time heads size"]
Mask = Bool[Array, "batch #heads queries keys"] | None


def fused_if_possible(
    query: TimeFirst,
    key: TimeFirst,
    value: TimeFirst,
    mask: Mask = None,
    bias: Float[Array, "batch heads queries keys"] | None = None,
) -> TimeFirst:
    """`jax.nn.dot_product_attention`. cuDNN would round a bias, and may drop its gradient."""
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (query, key, mask))
    if bias is not None or not (_suits_cudnn(*shapes) and _compiles(*shapes)):
        return jax.nn.dot_product_attention(query, key, value, bias, mask)
    if mask is not None:  # a query that sees no key gets the values' mean, as from XLA
        sees = mask.any(axis=-1, keepdims=True)
        query, mask = jnp.where(sees.swapaxes(1, 2), query, 0), mask | ~sees
    return _fused(query, key, value, mask)


def in_blocks(
    query: TimeFirst,
    key: TimeFirst,
    value: TimeFirst,
    mask: Mask = None,
    reach: int | None = None,
    size: int = 256,
) -> TimeFirst:
    """Self-attention for `size` queries at a time, so that only their scores are in memory.

    `reach` says that the mask hides every key that is farther away. Those are then not read.
    """
    length, cut = query.shape[1], jax.lax.dynamic_slice_in_dim
    span = length if reach is None else min(size + 2 * reach, length)

    @jax.checkpoint
    def attend(start: Array) -> TimeFirst:
        first = jnp.clip(start - (reach or 0), 0, length - span)
        visible = None if mask is None else cut(cut(mask, start, size, 2), first, span, 3)
        keys, values = cut(key, first, span, 1), cut(value, first, span, 1)
        return fused_if_possible(cut(query, start, size, 1), keys, values, visible)

    # The last block ends with the row, so it may begin with queries of the one before.
    *blocks, last = jax.lax.map(attend, jnp.minimum(jnp.arange(0, length, size), length - size))
    return jnp.concatenate([*blocks, last[:, -length % size :]], axis=1)


def _suits_cudnn(query: Any, key: Any, mask: Any) -> bool:
    """Over several devices, the kernel refuses some of the shardings that XLA may choose."""
    device, *others = jax.devices()
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    _, queries, _, size = query.shape
    return (
        not others
        and major.isdecimal()
        and int(major) >= 8
        and query.dtype in (jnp.bfloat16, jnp.float16)
        and size % 8 == 0
        and queries > 1
        and (mask is None or queries % 2 == key.shape[1] % 2 == 0)
    )


@functools.cache
def _compiles(query: Any, key: Any, mask: Any) -> bool:
    """The other limits depend on the card, and on the versions of JAX and cuDNN."""
    try:
        jax.jit(_gradients).lower(query, key, key, mask, query).compile()
    except (RuntimeError, ValueError):
        return False
    return True


def _joining_vmaps(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """A `vmap` of the function makes one larger batch. The kernel's own rule fails on masks."""
    joined = jax.custom_batching.custom_vmap(function)

    @joined.def_vmap
    def rule(size: int, mapped: list, *inputs: PyTree) -> tuple[PyTree, PyTree]:
        def join(x: Array, is_mapped: bool) -> Array:
            return jax.lax.collapse(x if is_mapped else jax.lax.broadcast(x, [size]), 0, 2)

        outputs = joined(*jax.tree.map(join, list(inputs), mapped))
        outputs = jax.tree.map(lambda x: x.reshape(size, -1, *x.shape[1:]), outputs)
        return outputs, jax.tree.map(lambda _: True, outputs)

    return joined


def _cudnn(query: TimeFirst, key: TimeFirst, value: TimeFirst, mask: Mask) -> TimeFirst:
    return jax.nn.dot_product_attention(query, key, value, mask=mask, implementation="cudnn")


def _gradients(
    query: TimeFirst, key: TimeFirst, value: TimeFirst, mask: Mask, cotangent: TimeFirst
) -> tuple[TimeFirst, ...]:
    return jax.vjp(functools.partial(_cudnn, mask=mask), query, key, value)[1](cotangent)


_fused = jax.custom_vjp(lambda *inputs: _joining_vmaps(_cudnn)(*inputs))
_fused.defvjp(
    lambda *inputs: (_fused(*inputs), inputs),
    lambda inputs, cotangent: (*_joining_vmaps(_gradients)(*inputs, cotangent), None),
)
