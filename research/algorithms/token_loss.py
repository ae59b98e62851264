"""Cross-entropy over a large vocabulary, with label smoothing (Szegedy 2016)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from research.train.state import Metrics


@jax.custom_vjp
def _partition(
    features: Float[Array, "tokens width"], table: Float[Array, "outputs width"]
) -> tuple[Float[Array, "tokens"], Float[Array, "tokens"]]:
    """log Σ exp(logits), and the largest logit, which has no gradient."""
    return _partition_forward(features, table)[0]


def _partition_forward(features: Array, table: Array) -> tuple[tuple[Array, Array], tuple]:
    logits = features @ table.T
    top = logits.max(axis=-1)
    odds = jnp.exp(logits - top[:, None])
    total = odds.sum(axis=-1)
    return (top + jnp.log(total), top), (features, table, odds, total)


def _partition_backward(kept: tuple, gradients: tuple[Array, Array]) -> tuple[Array, Array]:
    """The softmax's divisor scales the narrow side of each product, which spares a wide pass."""
    features, table, odds, total = kept
    scale = (gradients[0] / total)[:, None]
    return (odds @ table) * scale, ((features * scale).T @ odds).T


_partition.defvjp(_partition_forward, _partition_backward)


def token_loss(
    features: Float[Array, "*tokens width"],
    table: Float[Array, "outputs width"],
    targets: Int[Array, "*tokens"],
    smoothing: Float[Array, ""] | float,
) -> tuple[Float[Array, ""], Metrics]:
    """The smoothed mean loss of the logits `features @ table.T`, over targets that are not 0.

    The target's logit and the mean logit are products with one row each, so only the partition
    function touches all the logits. The metrics are without smoothing.
    """
    features, targets = features.reshape(-1, features.shape[-1]), targets.reshape(-1)
    real = targets != 0
    log_partition, top = _partition(features, table)
    own = (features * table[targets]).sum(axis=-1)
    smoothed = (1 - smoothing) * own + smoothing * (features @ table.mean(axis=0))
    count = real.sum()
    right = own >= top - 1e-4  # the two were rounded apart
    return ((log_partition - smoothed) * real).sum() / jnp.maximum(count, 1), {
        "loss": (((log_partition - own) * real).sum(), count),
        "accuracy": ((right & real).sum(), count),
    }
