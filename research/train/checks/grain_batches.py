"""A Grain dataset of batches as a batch function. Every seed sees the same batches."""

import json
import logging
import sys
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from wordlab.research.errors import InputError
from wordlab.research.train import hosts
from wordlab.research.train.checkpoint import digest
from wordlab.research.train.checks.batch_function import BatchFunction
from wordlab.research.train.options import Options
from wordlab.research.train.reading import ReadAhead

log = logging.getLogger(__name__)

_ENDLESS = 2**31
"""A repeated dataset has a length too: the largest integer, over the size of any later batch."""
_KEPT = 32
"""So many of an iterator's latest batches are kept, since the seeds may take a chunk in turn."""
_REMEDY = (
    "Draw random numbers only with .shuffle(seed) and .random_map(function, seed=...), and let an"
    " iterator of your own keep all its state in get_state and set_state"
)


def is_dataset(data: Any) -> bool:
    grain = sys.modules.get("grain")  # whoever has a dataset has imported it
    return bool(grain and isinstance(data, grain.MapDataset | grain.IterDataset))


def _checked(batch: Any) -> PyTree:
    if batch is None:
        raise InputError(
            "The dataset has gaps, as .filter leaves them. Call .to_iter_dataset() after the filter"
            " and before .batch."
        )
    batch = jax.tree.map(np.array, batch)
    leaves = jax.tree.leaves(batch)
    if any(x.dtype.kind in "OSU" for x in leaves) or not any(x.ndim for x in leaves):
        raise InputError(
            "Each element of the dataset must be a batch: arrays of numbers, with a row for each"
            " example. Turn texts into token ids with .map, drop the rest, and call .batch."
        )
    return batch


def validation_batches(dataset: Any) -> list[PyTree]:
    if not (hasattr(dataset, "__len__") and 0 < len(dataset) < _ENDLESS):
        raise InputError(
            "validation= takes arrays, or a MapDataset of batches that is neither empty nor"
            " repeated. Leave out .repeat and .to_iter_dataset."
        )
    return [_checked(dataset[index]) for index in range(len(dataset))]


def dataset_batches(
    dataset: Any, seeds: Sequence[int], options: Options, saved: bool
) -> BatchFunction:
    """`saved` says whether there will be checkpoints to resume from."""
    if "batch_size" in options and is_dataset(options.get("validation", dataset)):
        raise InputError("A dataset's elements are its batches. For batch_size=, call its .batch.")
    indexed = hasattr(dataset, "__len__")
    batches = _Indexed(dataset, seeds) if indexed else _Iterated(dataset, seeds, saved)
    if not hosts.all_equal(digest(batches(seeds[0], 0))):
        raise InputError(
            "The hosts' datasets differ. Give each the same one, with whole batches and not sliced"
            " by host: its devices take their own rows."
        )
    return batches


class _Indexed(BatchFunction):
    """A `MapDataset`, repeated as Grain repeats it: a shuffle is new in each epoch."""

    impure, remedy = "The dataset gives different batches for the same index", _REMEDY

    def __init__(self, dataset: Any, seeds: Sequence[int]) -> None:
        if not len(dataset):
            raise InputError("The dataset is empty. Give it at least the examples of one batch.")
        self.epoch = len(dataset) if len(dataset) < _ENDLESS else None
        endless = dataset.repeat() if self.epoch else dataset
        super().__init__(ReadAhead(lambda seed, step: _checked(endless[step])), seeds)


class _Iterated(BatchFunction):
    """An `IterDataset`. A checkpoint holds the iterator's state before its last batch, and that
    batch's hash, so a resume can tell that it is in the same place."""

    sequential = True

    def __init__(self, dataset: Any, seeds: Sequence[int], saved: bool) -> None:
        super().__init__(lambda seed, step: self._at(step)[1], seeds)
        self._dataset, self._saved, self._warned = dataset, saved, False
        self._start(0, None)
        if saved and not self._goes_on(2, self.position(2)):
            raise InputError(
                f"The dataset's iterator does not go on alike from its own state, so it could not"
                f" be resumed. {_REMEDY}."
            )

    def _start(self, step: int, state: str | None) -> None:
        self._iterator, self._step = iter(self._dataset), step
        self._latest: dict[int, tuple[str | None, PyTree]] = {}
        if state:
            self._iterator.set_state(json.loads(state))

    def _state(self) -> str:
        state = self._iterator.get_state()
        try:
            return json.dumps(state, default=lambda array: array.tolist())
        except (AttributeError, TypeError) as error:
            raise InputError(
                "A checkpoint cannot hold the state of the dataset's iterator. Let get_state give"
                " only numbers, strings, lists and dictionaries."
            ) from error

    def _next(self) -> PyTree:
        for _ in range(2):
            for batch in self._iterator:
                return _checked(batch)
            self._iterator = iter(self._dataset)
            if self._step and not self._warned:
                self._warned = True
                log.warning(
                    "The dataset ended at step %d, and begins again in the same order. Call"
                    " .repeat() after .shuffle for a new one.", self._step,
                )  # fmt: skip
        raise InputError(f"The dataset has no batch for step {self._step}. Give it more examples.")

    def _at(self, step: int) -> tuple[str | None, PyTree]:
        """The state before a step's batch, and the batch."""
        if step < self._step and step not in self._latest:
            self._start(0, None)
        while self._step <= step:
            self._latest[self._step] = self._state() if self._saved else None, self._next()
            self._latest.pop(self._step - _KEPT, None)
            self._step += 1
        return self._latest[step]

    def _goes_on(self, step: int, position: Any) -> bool:
        self._start(step - 1, position["state"])
        return digest(self._at(step - 1)[1]) == position["sha256"]

    def _is_pure(self, steps: int) -> bool:
        return True  # `_goes_on` has the say

    def position(self, step: int) -> Any:
        state, batch = self._at(step - 1)
        return {"state": state, "sha256": digest(batch)}

    def restore(self, step: int, position: Any) -> None:
        try:
            same = not position or self._goes_on(step, position)
        except (LookupError, TypeError):  # the state of another kind of iterator
            same = False
        if not same:
            raise InputError(
                f"The dataset does not go on where it was at step {step}. Give the one that this"
                f" training began with, or use another folder. {_REMEDY}."
            )
