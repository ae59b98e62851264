"""One vector for a text, from the features of its tokens. A row of only padding gives zeros."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from wordlab.research.models.dtypes import upcast
from wordlab.research.models.masks import PaddingMask, padding_mask


def max_pool(
    features: Float[Array, "*batch time width"], mask: PaddingMask | None = None
) -> Float[Array, "*batch width"]:
    """Each feature's largest value.

    The gradient of `max` finds its place by equality, and is NaN if the compiler computes the
    features a second time and rounds them differently.

    Args:
        features: A vector for each token.
        mask: True at the tokens, and false at the padding.
    """
    real = padding_mask(mask, features)[..., None]
    places = jnp.where(real, features, -jnp.inf).argmax(axis=-2, keepdims=True)
    chosen = (jnp.arange(features.shape[-2])[:, None] == places) & real
    return upcast(features).sum(axis=-2, where=chosen)


def mean_pool(
    features: Float[Array, "*batch time width"], mask: PaddingMask | None = None
) -> Float[Array, "*batch width"]:
    """Each feature's mean.

    Args:
        features: A vector for each token.
        mask: True at the tokens, and false at the padding.
    """
    real = padding_mask(mask, features)[..., None]
    return jnp.where(real, upcast(features), 0).sum(axis=-2) / jnp.maximum(real.sum(axis=-2), 1)
