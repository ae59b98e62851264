"""Metrics that are still on the device. Many are fetched at once, as each fetch takes time."""

from collections.abc import Callable

from wordlab.research.train.sharding import on_host
from wordlab.research.train.state import Metrics

_MAX_LENGTH = 32


class MetricQueue:
    def __init__(self) -> None:
        self._queue: list[tuple[Metrics, Callable[[Metrics], None]]] = []

    def put(self, metrics: Metrics, receive: Callable[[Metrics], None]) -> None:
        """`receive` gets the metrics later, as NumPy arrays, in the order in which they came."""
        if len(self._queue) >= _MAX_LENGTH:
            self.flush(leave=1)
        self._queue.append((metrics, receive))

    def flush(self, leave: int = 0) -> None:
        """Wait for all but the newest `leave`, and hand them over."""
        for metrics in on_host([metrics for metrics, _ in self._queue[: len(self._queue) - leave]]):
            _, receive = self._queue.pop(0)
            receive(metrics)
