"""Cross-entropy over a large vocabulary: smoothed (Szegedy 2016), or sampled (Jean 2015)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from wordlab.research.train.state import Metrics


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
    true_logit = jnp.einsum("tw,tw->t", features, table[targets])
    smoothed = (1 - smoothing) * true_logit + smoothing * (features @ table.mean(axis=0))
    count = real.sum()
    right = true_logit >= top - 1e-4  # the two were rounded apart
    return ((log_partition - smoothed) * real).sum() / jnp.maximum(count, 1), {
        "loss": (((log_partition - true_logit) * real).sum(), count),
        "accuracy": ((right & real).sum(), count),
    }


def sampled_loss(
    features: Float[Array, "*tokens width"],
    table: Float[Array, "outputs width"],
    bias: Float[Array, "outputs"],
    targets: Int[Array, "*tokens"],
    candidates: int,
    key: PRNGKeyArray | None,
) -> Metrics:
    """The `loss` of `features @ table.T + bias`, over targets that are not 0.

    With a key, only about `candidates` words are scored: the first, which are the commonest, and
    as many again at even steps through the rest. Each of those stands for a whole step, and so
    does a rare target, which joins them.
    """
    features, targets = features.reshape(-1, features.shape[-1]), targets.reshape(-1)
    true_logit = jnp.einsum("tw,tw->t", features, table[targets]) + bias[targets]
    left_out, weighted = jnp.zeros(len(targets), bool), true_logit
    if key is not None and 0 < candidates < len(table):
        head = candidates // 2
        stride = -(-(len(table) - head) // (candidates - head))
        first = head + jax.random.randint(key, (), 0, stride)
        ids = jnp.concatenate([jnp.arange(head), first + stride * jnp.arange(candidates - head)])
        weights = jnp.where(ids < head, 0, jnp.where(ids < len(table), jnp.log(stride), -1e30))
        ids = jnp.minimum(ids, len(table) - 1)
        table, bias = table[ids], bias[ids] + weights
        weighted = true_logit + jnp.where(targets < head, 0, jnp.log(stride))
        left_out = (targets >= head) & ((targets - first) % stride != 0)
    with_one = jnp.pad(features, ((0, 0), (0, 1)), constant_values=1)
    partition = _partition(with_one, jnp.column_stack([table, bias]))[0]
    losses = jnp.where(left_out, jnp.logaddexp(partition, weighted), partition) - true_logit
    return {"loss": ((losses * (targets != 0)).sum(), (targets != 0).sum())}
