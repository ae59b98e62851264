"""Putting off an interrupt until training can pause."""

import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def deferred(signals: Iterable[int], received: list[int]) -> Iterator[None]:
    """Note these signals in `received`, in place of acting on them. A second one acts."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def note(number: int, frame: Any) -> None:
        received.append(number)
        restore()

    before = {number: signal.signal(number, note) for number in signals}
    try:
        yield
    finally:
        restore()
