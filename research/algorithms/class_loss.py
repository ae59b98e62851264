"""Cross-entropy over a few classes, with the metrics that the loop records."""

from typing import Any

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, Shaped

from wordlab.research.train.state import Metrics


def cross_entropy(
    logits: Float[Array, "*batch classes"],
    labels: Int[Any, "*batch"],
    weights: Shaped[Any, "*batch"],
) -> tuple[Float[Array, ""], Metrics]:
    """The mean over the real rows, which is zero if there are none."""
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    total, count = (losses * weights).sum(), weights.sum()
    right = ((logits.argmax(axis=-1) == labels) * weights).sum()
    return total / jnp.maximum(count, 1), {"loss": (total, count), "accuracy": (right, count)}
