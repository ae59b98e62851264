"""Splitting wall time into compiling, training and the whole."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import jax.monitoring

_compiling: list[tuple[float, float]] = []
"""The disjoint spans in which this process traced, lowered or compiled."""


def _note_span(event: str, start_time: float, end_time: float, **details: Any) -> None:
    if event.startswith("/jax/core/compile/"):
        while _compiling and _compiling[-1][1] > start_time:  # an inner trace ends first
            start_time = min(start_time, _compiling.pop()[0])
        _compiling.append((start_time, end_time))


jax.monitoring.register_event_time_span_listener(_note_span)


def _compiled_since(start: float) -> float:
    return sum(end - begin for begin, end in _compiling if begin >= start)


class Clock:
    """Counts from `started`, on top of the seconds that earlier invocations took.

    Its training also counts for the `whole` that it is a part of.
    """

    def __init__(
        self, started: float, earlier: Mapping[str, float], whole: "Clock | None" = None
    ) -> None:
        self._started, self._earlier, self._whole = started, earlier, whole
        self._trained = 0.0
        self._training_since: float | None = None
        self._open_blocks = 0

    @property
    def is_new(self) -> bool:
        return not self._earlier

    def as_part_of(self, whole: "Clock") -> "Clock":
        """The same count, from now on."""
        return Clock(time.time(), self._earlier, whole)

    @contextmanager
    def training(self) -> Iterator[None]:
        """Count the block as training, less what it spends compiling. Blocks may overlap."""
        self._training_since = self._training_since or time.time()
        self._open_blocks += 1
        try:
            with self._whole.training() if self._whole else nullcontext():
                yield
        finally:
            self._open_blocks -= 1
            if not self._open_blocks:
                self._trained, self._training_since = self._train_seconds(), None

    def _train_seconds(self) -> float:
        if (since := self._training_since) is None:
            return self._trained
        return self._trained + time.time() - since - _compiled_since(since)

    def seconds(self) -> dict[str, float]:
        now = {
            "compile": _compiled_since(self._started),
            "train": self._train_seconds(),
            "total": time.time() - self._started,
        }
        return {name: round(value + self._earlier.get(name, 0), 3) for name, value in now.items()}
