"""Tuning a sentence encoder (Reimers 2019): batches of pairs, and the losses on their cosines."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree
from scipy import sparse

from wordlab.research import shards
from wordlab.research.algorithms.class_loss import cross_entropy
from wordlab.research.algorithms.gradient_descent import Loss
from wordlab.research.data.text.packing import Marked, Packed, PackedBatches
from wordlab.research.models.dtypes import Dtype
from wordlab.research.models.encoders.bert import Bert
from wordlab.research.tasks.pretrained.losses import bound
from wordlab.research.tasks.pretrained.pooling import Pooling
from wordlab.research.train.state import Hyper, Metrics

_SHARPNESS = 20.0
"""Cosines are multiplied by this before the softmax, as in sentence-transformers."""


class PairMatches(NamedTuple):
    """Which texts some pairs say belong together. Case and spacing do not tell texts apart."""

    firsts: Int[np.ndarray, "pairs"]
    """A number for each pair's first text, which its copies on either side share."""
    seconds: Int[np.ndarray, "pairs"]
    links: sparse.csr_array

    @classmethod
    def of(cls, sides: Sequence[Sequence[str]]) -> "PairMatches":
        ids: dict[str, int] = {}
        firsts, seconds = (
            np.array([ids.setdefault(" ".join(text.casefold().split()), len(ids)) for text in side])
            for side in sides
        )
        links = sparse.csr_array((np.ones(len(firsts)), (firsts, seconds)), (len(ids),) * 2)
        return cls(firsts, seconds, links + links.T)

    def between(
        self, some: Int[np.ndarray, "some"], others: Int[np.ndarray, "others"]
    ) -> Bool[np.ndarray, "some others"]:
        """For the first texts of some pairs, and the second texts of others."""
        return self.links[self.firsts[some]][:, self.seconds[others]].toarray() > 0

    def wrong(
        self, some: Int[np.ndarray, "some"], others: Int[np.ndarray, "others"]
    ) -> Bool[np.ndarray, "some others"]:
        """Where that second text is no match of the first, and no copy of it either."""
        return ~self.between(some, others) & (self.firsts[some, None] != self.seconds[others])


class PairRows(NamedTuple):
    packed: Packed
    """A slot holds a pair, whose two texts have the owners 2 * slot and 2 * slot + 1."""
    pooled: Bool[Any, "rows width"]
    """The tokens that make the vectors."""
    targets: Float[Any, "rows slots"] | Bool[Any, "rows slots rows*slots"]
    """Each pair's cosine; or else which of the batch's second texts are wrong for its first."""


class PairBatches:
    """About `size` pairs a step. A pair lies in one row, though its texts do not see each other.

    `unpooled` is how many tokens of each side's prompt stay out of its vectors.
    """

    def __init__(
        self,
        sides: Sequence[Sequence[Marked]],
        unpooled: Sequence[int],
        truth: Float[np.ndarray, "pairs"] | PairMatches,
        size: int,
        data_seed: int,
        parts: int,
    ) -> None:
        self._lengths = np.array([list(map(len, side)) for side in sides])
        self._unpooled = np.minimum(np.array(unpooled)[:, None], self._lengths - 1)
        joined = [np.concatenate(pair) for pair in zip(*sides, strict=True)]
        self._batches, self._truth = PackedBatches(joined, size, data_seed, parts), truth

    def __len__(self) -> int:
        return len(self._batches)

    def at(self, seed: int, step: int) -> PairRows:
        packed, used = self._batches.at(seed, step), self._batches.most_in_a_row
        pairs, real = packed.texts[:, :used], packed.owners >= 0
        owning = np.take_along_axis(packed.texts, packed.owners, axis=1)
        side = (real & (packed.positions >= self._lengths[0, owning])).astype(np.int32)
        positions = (packed.positions - side * self._lengths[0, owning]).astype(np.int32)
        owners = np.where(real, 2 * packed.owners + side, -1)
        if isinstance(self._truth, PairMatches):
            wrong = self._truth.wrong(pairs.ravel(), pairs.ravel()) & (pairs.ravel() >= 0)
            targets = wrong.reshape(*pairs.shape, -1)
        else:
            targets = self._truth[pairs].astype(np.float32)
        packed = packed._replace(
            positions=positions, owners=owners, starts=packed.starts[:, :used], texts=pairs
        )
        return PairRows(packed, real & (positions >= self._unpooled[side, owning]), targets)


def unit_vectors(
    states: Float[Array, "rows width features"], batch: PairRows, pooling: Pooling
) -> Float[Array, "rows slots 2 size"]:
    """What `pooling` makes of each text, at length 1. An empty slot's vectors are zero."""
    rows, slots = batch.packed.texts.shape
    owners, states = jnp.where(batch.pooled, batch.packed.owners, -1), states.astype(jnp.float32)
    member = owners[:, None] == jnp.arange(2 * slots)[:, None]
    counts = member.sum(axis=-1, keepdims=True)

    def pooled(mode: str) -> Float[Array, "rows texts features"]:
        if mode == "max":
            most = jax.vmap(lambda x, ids: jax.ops.segment_max(x, ids, 2 * slots))(states, owners)
            return jnp.where(counts > 0, most, 0)
        if mode == "cls":
            return (member & (member.cumsum(axis=-1) == 1)) @ states
        return member @ states / jnp.maximum(counts, 1) ** (1 if mode == "mean" else 0.5)

    vectors = jnp.concatenate(list(map(pooled, pooling.modes)), -1)[..., : pooling.truncate_dim]
    vectors *= jax.lax.rsqrt(jnp.maximum((vectors**2).sum(axis=-1, keepdims=True), 1e-12))
    return vectors.reshape(rows, slots, 2, -1)


def similarity_loss(model: Bert, pooling: Pooling, dtype: Dtype = None) -> Loss:
    """The cosines' squared error; or for pairs alone, the cross-entropy of each first text's
    choice among the batch's second texts (Henderson 2017)."""

    def loss(
        params: PyTree, batch: PairRows, hyper: Hyper, key: PRNGKeyArray | None
    ) -> tuple[Float[Array, ""], Metrics]:
        (bert, dropout), packed = bound(model, dtype, params, hyper, key), batch.packed
        vectors = unit_vectors(bert(packed.tokens, dropout=dropout, **packed.ids()), batch, pooling)
        real = packed.texts >= 0
        if batch.targets.ndim == 2:
            cosines = (vectors[:, :, 0] * vectors[:, :, 1]).sum(axis=-1)
            total, count = ((cosines - batch.targets) ** 2 * real).sum(), real.sum()
            return total / jnp.maximum(count, 1), {"loss": (total, count)}
        # Under pmap, every device finds the whole batch's loss, and their gradients are averaged.
        pairs = batch.targets.shape[-1]
        whole = shards.all_gather((vectors, batch.targets, real), pairs // real.shape[1])
        vectors, wrong, real = (x.reshape(pairs, *x.shape[2:]) for x in whole)
        logits = _SHARPNESS * vectors[:, 0] @ vectors[:, 1].T
        logits = jnp.where(wrong | jnp.eye(pairs, dtype=bool), logits, -1e9)
        return cross_entropy(logits, jnp.arange(pairs), real)

    return loss
