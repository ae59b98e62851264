"""Reading batches from a disk: only this host's rows, and ahead of the device."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np
from jaxtyping import Bool, PyTree

from wordlab.research.train.job import BatchAt
from wordlab.research.train.sharding import Placement

_THREADS, _BATCHES_AHEAD, _MOST_STEPS = 8, 32, 2**31


def own_rows(placement: Placement, rows: int) -> Bool[np.ndarray, "rows"]:
    """The rows of a batch that go to this host's devices. The others may be left blank."""
    here = [device.process_index == jax.process_index() for device in placement.devices] or [True]
    return np.repeat(here, -(-rows // len(here)))[:rows]


class ReadAhead:
    """A pure batch function. While it is asked for step after step, Grain's threads run ahead."""

    def __init__(self, batch_at: BatchAt) -> None:
        self._batch_at = batch_at
        self._next: dict[int, tuple[int, Iterator[PyTree] | None]] = {}

    def __call__(self, seed: int, step: int) -> PyTree:
        import grain

        expected, ahead = self._next.pop(seed, (None, None))
        if step != expected:
            ahead = None
        elif ahead is None:
            batches = grain.MapDataset.range(step, _MOST_STEPS).map(partial(self._batch_at, seed))
            ahead = iter(batches.to_iter_dataset(grain.ReadOptions(_THREADS, _BATCHES_AHEAD)))
        batch = self._batch_at(seed, step) if ahead is None else next(ahead)
        self._next[seed] = step + 1, ahead
        return batch
