"""Batches of a few fixed shapes, bucketed by length, that can be found by step number."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from research.data.vocabulary import PADDING

Tokens = Int[np.ndarray, "length"]

_SHORTEST_BUCKET = 16


class Batch(NamedTuple):
    rows: Int[np.ndarray, "batch"]
    """Which sequence each row holds; -1 in a row that only fills the batch."""
    tokens: Int[np.ndarray, "batch length"]


class Buckets:
    """Sequences grouped by padded length, which doubles from one bucket to the next."""

    def __init__(self, sequences: Sequence[Tokens], batch_size: int, data_seed: int = 0) -> None:
        self._sequences, self._batch_size, self._data_seed = sequences, batch_size, data_seed
        lengths = np.array([max(len(tokens), _SHORTEST_BUCKET) for tokens in sequences], int)
        padded = 2 ** np.ceil(np.log2(lengths)).astype(int)
        widths = np.unique(padded)
        for width, wider in zip(widths, widths[1:], strict=False):
            if (padded == width).sum() < batch_size:  # not worth a compiled shape of its own
                padded[padded == width] = wider
        self._buckets = [np.flatnonzero(padded == width) for width in np.unique(padded)]
        self._widths = [-(-int(lengths[rows].max()) // 8) * 8 for rows in self._buckets]
        self._slots = [
            (bucket, part)
            for bucket, rows in enumerate(self._buckets)
            for part in range(self._parts(rows))
        ]
        self._epochs: dict[int, tuple[int, list[tuple[int, np.ndarray]]]] = {}

    def __len__(self) -> int:
        """The steps of one pass."""
        return len(self._slots)

    def _parts(self, rows: np.ndarray) -> int:
        return -(-len(rows) // self._batch_size)

    def _pad(self, bucket: int, rows: np.ndarray) -> Batch:
        tokens = np.full((self._batch_size, self._widths[bucket]), PADDING, np.int32)
        for line, row in zip(tokens, rows, strict=False):
            line[: len(self._sequences[row])] = self._sequences[row]
        return Batch(np.pad(rows, (0, self._batch_size - len(rows)), constant_values=-1), tokens)

    def in_order(self) -> Iterator[Batch]:
        """Every sequence once."""
        for bucket, part in self._slots:
            start = part * self._batch_size
            yield self._pad(bucket, self._buckets[bucket][start : start + self._batch_size])

    def at(self, seed: int, step: int) -> Batch:
        """Each pass shuffles the rows by `seed`, and the order of the shapes by the data seed."""
        epoch, position = divmod(step, len(self))
        if seed not in self._epochs or self._epochs[seed][0] != epoch:
            rng = np.random.default_rng([0, seed, epoch])
            parts = [np.array_split(rng.permutation(b), self._parts(b)) for b in self._buckets]
            order = np.random.default_rng([1, self._data_seed, epoch]).permutation(self._slots)
            self._epochs[seed] = epoch, [(bucket, parts[bucket][part]) for bucket, part in order]
        return self._pad(*self._epochs[seed][1][position])
