"""Masks are true, or not zero, where a token may be seen. A wrong shape is an error."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from wordlab.research.models.dtypes import upcast

PaddingMask = Bool[Array, "*batch time"]
AttentionMask = Bool[Array, "*#batch #heads #queries keys"]


def require_shape(array: ArrayLike, shape: tuple[int, ...], name: str) -> Array:
    """An array with one entry for each token."""
    if jnp.shape(array) != shape:
        raise ValueError(
            f"{name} has the shape {jnp.shape(array)}, but the inputs call for {shape}:"
            " [*batch, time], with an entry for each token."
        )
    return jnp.asarray(array)


def padding_mask(mask: ArrayLike | None, inputs: Float[Array, "*batch time width"]) -> PaddingMask:
    """Without a mask, every token counts."""
    if mask is None:
        return jnp.ones(inputs.shape[:-1], bool)
    return require_shape(mask, inputs.shape[:-1], "mask").astype(bool)


def require_attention_shape(array: ArrayLike, scores: tuple[int, ...], name: str) -> Array:
    """It has every axis of the scores. Any but that of the keys may have size 1."""
    shape = jnp.shape(array)
    if (
        len(shape) != len(scores)
        or shape[-1] != scores[-1]
        or any(size not in (1, wanted) for size, wanted in zip(shape, scores, strict=True))
    ):
        raise ValueError(
            f"{name} has the shape {shape}, but attention calls for {scores}: [*batch, heads,"
            " queries, keys], where any axis but the last may have size 1."
            " nn.make_attention_mask and nn.make_causal_mask give that shape."
        )
    return jnp.asarray(array)


def self_attention_mask(
    x: Float[Array, "*batch time width"],
    heads: int,
    mask: PaddingMask | AttentionMask | None,
    segment_ids: Int[Array, "*batch time"] | None,
    causal: bool = False,
) -> AttentionMask | None:
    *batch, length, _ = x.shape
    if mask is not None and jnp.ndim(mask) < x.ndim:
        mask = padding_mask(mask, x)[..., None, None, :]
    elif mask is not None:
        mask = require_attention_shape(mask, (*batch, heads, length, length), "mask")
    masks = [mask]
    if segment_ids is not None:
        ids = require_shape(segment_ids, (*batch, length), "segment_ids")
        masks.append(nn.make_attention_mask(ids, ids, jnp.equal, dtype=bool))
    if causal:
        masks.append(jnp.expand_dims(jnp.tri(length, dtype=bool), range(x.ndim - 1)))
    return nn.combine_masks(*masks, dtype=bool)


def masked_softmax(
    scores: Float[Array, "*batch keys"], mask: Bool[Array, "*#batch keys"]
) -> Float[Array, "*batch keys"]:
    """Weights over the visible keys, in float32. A query that sees none gets zeros."""
    scores = upcast(scores)
    return jax.nn.softmax(jnp.where(mask, scores, jnp.finfo(scores.dtype).min)) * mask
