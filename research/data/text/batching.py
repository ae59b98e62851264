"""Batches of a few fixed shapes, bucketed by length, that can be found by step number."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from wordlab.research.data.text.vocabulary import PADDING

Tokens = Int[np.ndarray, "length *ids"]

_SHORTEST_BUCKET = 16


class Batch(NamedTuple):
    rows: Int[np.ndarray, "batch"]
    """Which sequence each row holds; -1 in a row that only fills the batch."""
    tokens: Int[np.ndarray, "batch length *ids"]


def _rung(length: int, fine: bool) -> int:
    """The next of 16, 32, 64 ... or, on the fine ladder, of 12, 16, 20, 24, 32, 40, 48, 64 ..."""
    length = max(length, 12 if fine else _SHORTEST_BUCKET)
    top = 1 << (length - 1).bit_length()
    return next(n * top // 8 for n in ((5, 6, 8) if fine else (8,)) if n * top // 8 >= length)


class LabelledBatch(NamedTuple):
    tokens: Int[Array | np.ndarray, "batch time ids"]
    labels: Int[Array | np.ndarray, "batch"]
    weights: Float[Array | np.ndarray, "batch"]


def with_labels(batch: Batch, labels: Int[np.ndarray, "examples"]) -> LabelledBatch:
    weights = (batch.rows >= 0).astype(np.float32)
    return LabelledBatch(batch.tokens, labels[batch.rows].astype(np.int32), weights)


class Buckets:
    """Integer sequences as batches of a few shapes, grouped by length and padded with zeros.

    `at(seed, step)` gives a training batch, `in_order()` every sequence once, and `len` the steps
    of one pass. A batch has `tokens`, and in `rows` each row's index in `sequences`, or -1.

    A batch has `size` rows or, `by_tokens`, as many as make `size` tokens. The lengths double from
    one bucket to the next. `fine` ones waste less on padding, but have more shapes to compile.
    With `one_shape`, all are padded to the longest, for a model that skips padding.
    """

    def __init__(
        self,
        sequences: Sequence[Tokens],
        size: int,
        data_seed: int = 0,
        by_tokens: bool = False,
        fine: bool = False,
        one_shape: bool = False,
    ) -> None:
        self._sequences, self._data_seed = sequences, data_seed
        lengths = np.array([len(tokens) for tokens in sequences], int)
        padded = np.array([_rung(len(tokens), fine) for tokens in sequences], int)

        def height(width: int) -> int:
            return max(size // width, 1) if by_tokens else size

        widths = np.unique(padded)
        for width, wider in zip(widths, widths[1:], strict=False):
            if (padded == width).sum() < height(width) * (8 if fine else 1):
                padded[padded == width] = wider  # not worth a compiled shape of its own
        self._buckets = [np.flatnonzero(padded == width) for width in np.unique(padded)]
        longest = [max(int(lengths[rows].max()), _rung(1, fine)) for rows in self._buckets]
        longest = longest[-1:] * len(longest) if one_shape else longest
        unit = 4 if fine else 8
        self._widths = [-(-length // unit) * unit for length in longest]
        self._heights = list(map(height, self._widths))
        self._slots = [
            (bucket, part)
            for bucket in range(len(self._buckets))
            for part in range(self._parts(bucket))
        ]
        self._epochs: dict[int, tuple[int, list[tuple[int, np.ndarray]]]] = {}

    def __len__(self) -> int:
        """The steps of one pass."""
        return len(self._slots)

    def _parts(self, bucket: int) -> int:
        return -(-len(self._buckets[bucket]) // self._heights[bucket])

    def _pad(self, bucket: int, rows: np.ndarray) -> Batch:
        shape = (self._heights[bucket], self._widths[bucket], *self._sequences[0].shape[1:])
        tokens = np.full(shape, PADDING, np.int32)
        for line, row in zip(tokens, rows, strict=False):
            line[: len(self._sequences[row])] = self._sequences[row]
        return Batch(np.pad(rows, (0, len(tokens) - len(rows)), constant_values=-1), tokens)

    def in_order(self) -> Iterator[Batch]:
        """Every sequence once."""
        for bucket, part in self._slots:
            height = self._heights[bucket]
            yield self._pad(bucket, self._buckets[bucket][part * height : (part + 1) * height])

    def at(self, seed: int, step: int) -> Batch:
        """Each pass shuffles the rows by `seed`, and the order of the shapes by the data seed."""
        epoch, position = divmod(step, len(self))
        if seed not in self._epochs or self._epochs[seed][0] != epoch:
            rng = np.random.default_rng([0, seed, epoch])
            parts = [
                np.array_split(rng.permutation(rows), self._parts(bucket))
                for bucket, rows in enumerate(self._buckets)
            ]
            order = np.random.default_rng([1, self._data_seed, epoch]).permutation(self._slots)
            self._epochs[seed] = epoch, [(bucket, parts[bucket][part]) for bucket, part in order]
        return self._pad(*self._epochs[seed][1][position])
