"""Showing how far training has come: in a terminal, in a notebook, or in a log file."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from statistics import fmean
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Column

from wordlab.research.printing import printable

if TYPE_CHECKING:  # they import JAX
    from wordlab.research.train.history import Record
    from wordlab.research.train.job import Settings

SECONDS_BETWEEN_LINES = 10.0
_SECONDS_BETWEEN_FRAMES = 0.25
_WIDTH, _MOST_METRICS = 20, 4

Show = Callable[[int, Sequence["Record"]], None]
"""(step, history) -> None."""
Draw = Callable[[int, str], None]
"""(step, figures) -> None."""


class _Figures:
    """The time left, and each metric's latest value, as a mean over the seeds."""

    def __init__(self, steps: int | None, monitor: str) -> None:
        self._steps, self._monitor = steps, monitor
        self._marks: list[tuple[int, float]] = []
        self._latest: dict[str, dict[int, float]] = defaultdict(dict)
        self._history: Sequence[Record] = ()
        self._read = 0

    def text(self, step: int, history: Sequence["Record"]) -> str:
        return printable(", ".join([*self._time_left(step), *self._metrics(history)]))

    def _time_left(self, step: int) -> list[str]:
        now, marks = time.monotonic(), self._marks
        if not marks or now - marks[-1][1] > 1:
            marks.append((step, now))
        first, then = marks[len(marks) // 2]  # the later half's pace, as early steps also compile
        if not self._steps or not first < step < self._steps:
            return []
        left = (self._steps - step) * (now - then) / (step - first)
        return [f"{timedelta(seconds=round(left))} left"]

    def _metrics(self, history: Sequence["Record"]) -> list[str]:
        if history is not self._history:  # another setting of a sweep
            self._history, self._read, self._latest = history, 0, defaultdict(dict)
        for record in history[self._read :]:
            for name in (name for name in record if name not in ("step", "seed")):
                self._latest[name][record["seed"]] = record[name]
        self._read = len(history)
        names = sorted(
            self._latest,
            key=lambda x: (x != "loss", x != self._monitor, not x.startswith("validation_")),
        )
        return [f"{x} {fmean(self._latest[x].values()):.4g}" for x in names[:_MOST_METRICS]]


@contextmanager
def _terminal_bar(title: str, steps: int | None) -> Iterator[Draw]:
    columns = (
        TextColumn("{task.fields[title]}", markup=False),
        BarColumn(_WIDTH, table_column=Column(no_wrap=True)),
        MofNCompleteColumn(table_column=Column(no_wrap=True)),
        TextColumn("{task.description}", markup=False, table_column=Column()),  # it may wrap
    )
    bar = Progress(
        *columns, console=Console(stderr=True), refresh_per_second=4,
        redirect_stdout=sys.stdout.isatty(),
    )  # fmt: skip
    task = bar.add_task("", total=steps, title=title, visible=False)
    with bar:
        yield lambda step, text: bar.update(task, completed=step, description=text, visible=True)


@contextmanager
def _notebook_bar(title: str, steps: int | None) -> Iterator[Draw]:
    """One output of plain text that is replaced, which needs no widgets."""
    from IPython.display import display  # a kernel has it

    output = display({"text/plain": title}, raw=True, display_id=True)

    def draw(step: int, text: str) -> None:
        bar = ("█" * (_WIDTH * step // steps)).ljust(_WIDTH, "░") if steps else ""
        output.update({"text/plain": f"{title} {bar} {step}/{steps or '?'} {text}"}, raw=True)

    yield draw


@contextmanager
def _log_lines(title: str, steps: int | None) -> Iterator[Draw]:
    def draw(step: int, text: str) -> None:
        print(f"{title} {step}/{steps or '?'}: {text}".rstrip(": "), file=sys.stderr, flush=True)  # noqa: T201

    yield draw


@contextmanager
def progress_bar(
    title: str, steps: int | None, monitor: str = "", log_ends: bool = False
) -> Iterator[Show]:
    """A bar with the latest metrics, and with the time left if the `steps` are known.

    A log file gets a line now and then, and with `log_ends` also the first and the last.
    """
    console, figures = Console(stderr=True), _Figures(steps, monitor)
    if console.is_jupyter or console.is_terminal:
        view = _notebook_bar if console.is_jupyter else _terminal_bar
        pause, ends = _SECONDS_BETWEEN_FRAMES, True
    else:
        view, pause, ends = _log_lines, SECONDS_BETWEEN_LINES, log_ends
    due = time.monotonic() + (0 if ends else pause)
    undrawn: tuple[int, str] | None = None

    def update(step: int, history: Sequence["Record"]) -> None:
        nonlocal due, undrawn
        undrawn = step, figures.text(step, history)
        if (now := time.monotonic()) >= due:
            draw(*undrawn)
            due, undrawn = now + pause, None

    with view(printable(title), steps) as draw:
        try:
            yield update
        finally:
            if ends and undrawn:
                draw(*undrawn)


def training_bar(
    title: str, settings: "Settings", log_ends: bool = False
) -> AbstractContextManager[Show]:
    steps = None if settings.stopping.converged else settings.steps
    return progress_bar(title, steps, settings.stopping.monitor, log_ends)
