"""Cross-entropy over a large vocabulary: smoothed (Szegedy 2016), sampled (Jean 2015) or plain."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from wordlab.research import shards
from wordlab.research.models.dtypes import matmul
from wordlab.research.models.linear import flipped
from wordlab.research.train.state import Metrics

_BLOCK = 1024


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


def cross_entropies(
    features: Float[Array, "*tokens width"],
    table: Float[Array, "outputs width"],
    targets: Int[Array, "*tokens"],
) -> Float[Array, "*tokens"]:
    """-log p of each target under the logits `features @ table.T`, which are never held whole."""
    table = shards.everywhere(table)  # or a split one would be gathered again for each block
    log_partition = _in_blocks(features.reshape(-1, features.shape[-1]), table)
    return log_partition.reshape(targets.shape) - (features * table[targets]).sum(axis=-1)


def _over_blocks(add: Callable[..., PyTree], start: PyTree, features: Array, table: Array) -> Any:
    """Fold `add(so_far, first, rows, logits)` over the table. The last block overlaps another."""
    size = min(_BLOCK, len(table))

    def next_block(number: Array, so_far: PyTree) -> PyTree:
        first = jnp.minimum(number * size, len(table) - size)
        rows = jax.lax.dynamic_slice_in_dim(table, first, size)
        seen = jnp.where(first + jnp.arange(size) < number * size, -jnp.inf, 0)
        return add(so_far, first, rows, matmul(features, rows.T, features.dtype) + seen)

    return jax.lax.fori_loop(0, -(-len(table) // size), next_block, start)


@jax.custom_vjp
def _in_blocks(
    features: Float[Array, "tokens width"], table: Float[Array, "outputs width"]
) -> Float[Array, "tokens"]:
    """log Σ exp(logits), by a running softmax (Milakov 2018)."""
    return _blocks_forward(features, table)[0]


def _blocks_forward(features: Array, table: Array) -> tuple[Array, tuple]:
    """The features' gradient is the table's mean under the softmax, so it is gathered here."""

    def add(so_far: tuple, first: Array, rows: Array, logits: Array) -> tuple:
        top = jnp.maximum(so_far[0], logits.max(axis=-1, keepdims=True))
        odds, kept = jnp.exp(logits - top), jnp.exp(so_far[0] - top)
        total = kept * so_far[1] + odds.sum(axis=-1, keepdims=True)
        return top, total, kept * so_far[2] + matmul(odds, rows, features.dtype)

    zeros = jnp.zeros(features.shape)
    start = zeros[:, :1] - jnp.inf, zeros[:, :1], zeros
    top, total, weighted = _over_blocks(add, start, features, table)
    log_partition = top + jnp.log(total)
    return log_partition[:, 0], (features, table, log_partition, weighted / total)


def _blocks_backward(kept: tuple, gradient: Array) -> tuple[Array, Array]:
    """The table's gradient takes a second pass, which is left out where the table is frozen."""
    features, table, log_partition, mean = kept
    scaled = flipped(features * gradient[:, None])

    def add(grads: Array, first: Array, rows: Array, logits: Array) -> Array:
        block = matmul(scaled, jnp.exp(logits - log_partition), features.dtype).T
        block += jax.lax.dynamic_slice_in_dim(grads, first, len(rows))
        return jax.lax.dynamic_update_slice_in_dim(grads, block, first, 0)

    of_table = _over_blocks(add, jnp.zeros_like(table), features, table)
    return (mean * gradient[:, None]).astype(features.dtype), of_table


_in_blocks.defvjp(_blocks_forward, _blocks_backward)
