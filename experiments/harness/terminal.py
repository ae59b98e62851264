"""What a run tells its user on standard error, and how the user interrupts it."""

import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from wordlab.experiments.harness.printing import printable
from wordlab.research.reporting.page import shown

SECONDS_BETWEEN_LINES = 10


class _Notes(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.warnings: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            print(printable(message), file=sys.stderr)
        elif message not in self.warnings:
            self.warnings.append(message)
            print(f"warning: {printable(message)}", file=sys.stderr)


@contextmanager
def notes() -> Iterator[list[str]]:
    """Show what wordlab logs, and gather the warnings, once each, for the report."""
    handler = _Notes()
    loggers = [logging.getLogger(name) for name in ("wordlab", "experiments")]
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        logger.propagate = False
    for name in ("absl", "asyncio"):  # a failed save is raised too, and becomes one message
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        yield handler.warnings
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
            logger.propagate = True


@contextmanager
def progress(
    title: str, steps: int | None
) -> Iterator[Callable[[int, Sequence[dict[str, Any]]], None]]:
    """A bar with the time left, if the steps are known; in a log file, a line now and then."""
    console = Console(stderr=True)
    live = console.is_terminal or console.is_jupyter
    figures = TextColumn("{task.description}", markup=False)
    columns = (
        TextColumn("{task.fields[title]}", markup=False),
        BarColumn(20),
        MofNCompleteColumn(),
        figures,
    )
    bar = Progress(*columns, console=console, disable=not live, refresh_per_second=4)
    task = bar.add_task("", total=steps, title=title)
    marks: list[tuple[int, float]] = []
    printed = time.monotonic()

    def update(step: int, history: Sequence[dict[str, Any]]) -> None:
        nonlocal printed
        now = time.monotonic()
        if not marks or now - marks[-1][1] > 1:
            marks.append((step, now))
        first = marks[len(marks) // 2]  # the pace of the later half, as early steps also compile
        latest = history[-1] if history else {}
        parts = [f"{k} {shown(v)}" for k, v in latest.items() if k not in ("step", "seed")][:4]
        if steps and step > first[0]:
            left = (steps - step) * (now - first[1]) / (step - first[0])
            parts.insert(0, f"{timedelta(seconds=round(left))} left")
        bar.update(task, completed=step, description=(line := printable(", ".join(parts))))
        if not live and now - printed > SECONDS_BETWEEN_LINES:
            printed = now
            print(f"{title} {step}/{steps or '?'}: {line}", file=sys.stderr)

    if live:
        with bar:
            yield update
    else:
        yield update


@contextmanager
def deferred_signals(received: list[int]) -> Iterator[None]:
    """Note Ctrl-C and SIGTERM in `received`, in place of acting on them. A second one acts."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def note(number: int, frame: Any) -> None:
        received.append(number)
        restore()

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        restore()
