"""Multi-head attention (Vaswani 2017), with a cache for decoding."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from wordlab.research.models.dropout import Dropout, Rate
from wordlab.research.models.dtypes import Dtype, upcast
from wordlab.research.models.fused_attention import fused_if_possible
from wordlab.research.models.linear import Dense, flat_dot, flipped, in_memory, step_dot
from wordlab.research.models.masks import AttentionMask, require_attention_shape
from wordlab.research.models.positions import (
    Heads,
    PositionIds,
    Positions,
    Sequences,
    ids_of,
    position_scheme,
)

Bias = Float[Array, "*#batch #heads #queries keys"]
AttentionFunction = Callable[..., Float[Array, "batch queries heads size"]]
"""Called as `nn.dot_product_attention` and `jax.nn.dot_product_attention` are: with a query, a key
and a value of `[batch, time, heads, size]`, a boolean `mask` or None, and any `bias`."""

_MASKED = -1e30

dense = partial(Dense, kernel_init=nn.initializers.variance_scaling(0.5, "fan_avg", "uniform"))


class KeysValues(NamedTuple):
    keys: Heads
    values: Heads


class MultiHeadAttention(nn.Module):
    """softmax(QKᵀ/√d)V in each of several heads (Vaswani 2017).

    It sows `attention_weights` among the `intermediates`.

    Attributes:
        width: Of the output.
        heads: How many heads of queries there are.
        positions: "rotary", or a `PositionScheme`, whose `rotate` and `bias` apply here.
        attention_fn: Takes the place of the formula, and so of the dropout and the sowing of its
            weights. It is called as `nn.dot_product_attention` is.
        kv_heads: How many heads of keys and values there are, each for a group of queries
            (Ainslie 2023); by default `heads`.
        head_size: The features of a head; by default the heads share the width.
        use_bias: Whether the four dense layers have biases.
        dot_general: Their product, as in `nn.Dense`.
        dtype: The type of the computation; by default that of the inputs and the weights.
    """

    width: int
    heads: int
    _: KW_ONLY
    positions: Positions = None
    attention_fn: AttentionFunction | None = None
    kv_heads: int | None = None
    head_size: int | None = None
    use_bias: bool = True
    dot_general: Callable[..., Array] = flat_dot
    dtype: Dtype = None

    def setup(self) -> None:
        if not self.head_size and self.width % self.heads:
            raise ValueError(f"The width {self.width} must be a multiple of {self.heads} heads.")
        if self.heads % (kv_heads := self.kv_heads or self.heads):
            raise ValueError(f"The {self.heads} heads must be a multiple of {kv_heads} kv_heads.")
        self.size = self.head_size or self.width // self.heads
        layer = partial(
            dense, use_bias=self.use_bias, dot_general=self.dot_general, dtype=self.dtype
        )
        self.query, self.output = layer(self.heads * self.size), layer(self.width)
        self.key, self.value = layer(kv_heads * self.size), layer(kv_heads * self.size)
        self.drop = Dropout()

    def __call__(
        self,
        inputs_q: Sequences,
        inputs_kv: Sequences | None = None,
        mask: AttentionMask | None = None,
        dropout: Rate = None,
        *,
        bias: Bias | None = None,
        position_ids: PositionIds | None = None,
    ) -> Sequences:
        """An output for each query.

        Args:
            inputs_q: What the queries are made from.
            inputs_kv: What the keys and values are made from; by default `inputs_q`.
            mask: True where a query may see a key.
            dropout: The rate of dropout on the weights of attention; None is off.
            bias: Is added to the scores.
            position_ids: Of the queries and the keys. By default both count from 0.
        """
        inputs_kv = inputs_q if inputs_kv is None else inputs_kv
        memory = self.keys_values(inputs_kv, position_ids)
        return self.attend(inputs_q, memory, mask, dropout, bias, position_ids, position_ids)

    def causal(
        self,
        inputs: Sequences,
        dropout: Rate = None,
        cache: KeysValues | None = None,
        time: Int[Array, ""] | int = 0,
        mask: AttentionMask | None = None,
        position_ids: PositionIds | None = None,
    ) -> tuple[Sequences, KeysValues]:
        """Self-attention to the past. With a cache, the inputs join it at the place `time`, and
        `mask` and `position_ids` cover all of its places."""
        ids = places = time + jnp.arange(inputs.shape[-2])
        if position_ids is not None:
            ids = jax.lax.dynamic_slice_in_dim(position_ids, time, len(places), axis=-1)
        memory = self.keys_values(inputs, ids)
        if cache is not None:
            memory = jax.tree.map(partial(_written, places), cache, memory)
        past = jnp.arange(memory.keys.shape[-2]) <= places[:, None]
        mask = nn.combine_masks(jnp.expand_dims(past, range(inputs.ndim - 1)), mask, dtype=bool)
        return self.attend(inputs, memory, mask, dropout, None, ids, position_ids), memory

    def keys_values(self, inputs: Sequences, position_ids: PositionIds | None = None) -> KeysValues:
        """They are made apart from `attend`, so that a decoder can keep them."""
        ids = ids_of(inputs, position_ids)
        keys = position_scheme(self.positions).rotate(self._split(self.key(inputs)), ids)
        return KeysValues(keys, self._split(self.value(inputs)))

    def attend(
        self,
        inputs: Sequences,
        memory: KeysValues,
        mask: AttentionMask | None = None,
        dropout: Rate = None,
        bias: Bias | None = None,
        query_ids: PositionIds | None = None,
        key_ids: PositionIds | None = None,
    ) -> Sequences:
        shape = (*inputs.shape[:-2], self.heads, inputs.shape[-2], memory.keys.shape[-2])
        if memory.keys.shape[:-3] != shape[:-3]:
            raise ValueError(
                f"The queries have the batch axes {shape[:-3]}, and the keys"
                f" {memory.keys.shape[:-3]}. They must be the same."
            )
        if mask is not None:
            mask = require_attention_shape(mask, shape, "mask").astype(bool)
        if bias is not None:
            bias = require_attention_shape(bias, shape, "bias")

        scheme = position_scheme(self.positions)
        query_ids = ids_of(inputs, query_ids)
        key_ids = jnp.arange(shape[-1]) if key_ids is None else key_ids
        queries = scheme.rotate(self._split(self.query(inputs)), query_ids)
        if (relative := scheme.bias(query_ids, key_ids, self.heads)) is not None:
            bias = relative if bias is None else bias + relative

        given = queries, memory, mask, bias
        if self.attention_fn:
            group = self.heads // memory.keys.shape[-3]
            memory = jax.tree.map(lambda x: x.repeat(group, axis=-3), memory)
            mixed = _call(self.attention_fn, queries, memory, mask, bias)
        elif dropout is not None or self.is_mutable_collection("intermediates"):
            mixed = self._dot_product(*given, dropout)  # JAX's kernel does not show its weights
        else:
            mixed = jax.lax.platform_dependent(*given, cpu=self._dot_product, default=_jax_kernel)
        return self.output(mixed.reshape(*inputs.shape[:-1], self.heads * self.size))

    def _split(self, x: Sequences) -> Heads:
        return x.reshape(*x.shape[:-1], x.shape[-1] // self.size, self.size).swapaxes(-2, -3)

    def _dot_product(
        self,
        queries: Heads,
        memory: KeysValues,
        mask: AttentionMask | None,
        bias: Bias | None,
        dropout: Rate = None,
    ) -> Float[Array, "*batch queries heads size"]:
        """Adding the mask, and dividing after the product with V, spare passes over the scores."""
        is_step = self.dot_general is step_dot and queries.shape[-2] == 1
        product = _step_scores if is_step else _scores
        scores = upcast(_grouped(product, queries / queries.shape[-1] ** 0.5, memory.keys))
        if bias is not None:
            scores += bias.astype(scores.dtype)
        if mask is not None:
            scores += jnp.where(mask, 0, _MASKED)
        odds = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
        total = odds.sum(axis=-1, keepdims=True)
        self.sow("intermediates", "attention_weights", odds / total)
        mixed = _grouped(_mix, self.drop(odds, dropout).astype(queries.dtype), memory.values)
        return (mixed / total).swapaxes(-2, -3)


def _written(places: Int[Array, "time"], cache: Heads, new: Heads) -> Heads:
    """Where an axis has size 1, XLA copies the cache to update a slice, but not to scatter."""
    if 1 not in cache.shape[:-2]:
        return jax.lax.dynamic_update_slice_in_dim(cache, new.astype(cache.dtype), places[0], -2)
    index = jnp.ix_(*map(jnp.arange, cache.shape[:-2]), places)
    return cache.at[index].set(new.astype(cache.dtype), unique_indices=True)


def _grouped(product: Callable[[Array, Array], Array], left: Heads, shared: Heads) -> Heads:
    """Heads that share keys count as more rows of one head, so that no key is repeated."""
    *batch, heads, rows, columns = left.shape
    groups = shared.shape[-3]
    result = product(left.reshape(*batch, groups, heads // groups * rows, columns), shared)
    return result.reshape(*batch, heads, rows, result.shape[-1])


def _step_scores(queries: Heads, keys: Heads) -> Float[Array, "*batch heads queries keys"]:
    """As the left side, cached keys are read where they lie."""
    return in_memory(keys @ flipped(queries)).mT


@jax.custom_jvp
def _scores(queries: Heads, keys: Heads) -> Float[Array, "*batch heads queries keys"]:
    return queries @ keys.mT


@jax.custom_jvp
def _mix(weights: Float[Array, "*batch heads queries keys"], values: Heads) -> Heads:
    return weights @ values


# The usual rules, written so that no product of the gradient has a transposed left side.
_scores.defjvps(lambda d, _, q, k: d @ k.mT, lambda d, _, q, k: in_memory(d @ q.mT).mT)
_mix.defjvps(lambda d, _, w, v: d @ v, lambda d, _, w, v: in_memory(flipped(d) @ w.mT).mT)


def _jax_kernel(
    queries: Heads, memory: KeysValues, mask: AttentionMask | None, bias: Bias | None
) -> Float[Array, "*batch queries heads size"]:
    """`jax.nn.dot_product_attention`, with the shape and the type that `_dot_product` gives."""
    dtype = jnp.result_type(queries, *memory)
    queries, memory = jax.tree.map(lambda x: x.astype(dtype), (queries, memory))
    mixed = _call(fused_if_possible, queries, memory, mask, bias)
    return upcast(mixed).reshape(*queries.shape[:-3], *mixed.shape[1:])


def _call(
    function: AttentionFunction,
    queries: Heads,
    memory: KeysValues,
    mask: AttentionMask | None,
    bias: Bias | None,
) -> Float[Array, "batch queries heads size"]:
    """With exactly one batch axis, which is all that JAX's kernels take."""
    batch = queries.shape[:-3]
    scores = (*queries.shape[:-1], memory.keys.shape[-2])

    def flat(x: Array, shape: tuple[int, ...]) -> Array:
        return jnp.broadcast_to(x, shape).reshape(math.prod(batch), *shape[-3:])

    query, key, value = (flat(x, x.shape).swapaxes(1, 2) for x in (queries, *memory))
    options = {"mask": None if mask is None else flat(mask, (*batch, mask.shape[-3], *scores[-2:]))}
    if bias is not None:
        options["bias"] = flat(bias, scores)
    if (mixed := function(query, key, value, **options)).shape != query.shape:
        raise ValueError(f"attention_fn gave the shape {mixed.shape} in place of {query.shape}.")
    return mixed
