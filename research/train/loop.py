"""The one training loop. It never asks which algorithm it runs.

A resume is exact because a batch depends only on the seed and the step, every random key is
folded from the step, and everything between chunks happens at absolute step numbers.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from wordlab.research.errors import DivergedError
from wordlab.research.train.cohorts import cohorts
from wordlab.research.train.history import Record, history_files
from wordlab.research.train.job import BatchAt, Fitted, Job, Settings
from wordlab.research.train.ledger import Ledger
from wordlab.research.train.members import Member, Members, stack, unstack
from wordlab.research.train.sharding import Placement, on_host
from wordlab.research.train.state import Algorithm, Metrics


@dataclass(frozen=True)
class Control:
    """How one invocation places, watches and pauses training."""

    stop_after: int | None = None
    should_pause: Callable[[], bool] = lambda: False
    on_progress: Callable[[int, Sequence[Record]], None] = lambda step, history: None
    on_save: Callable[[], object] = lambda: None
    placement: Placement = Placement()


def fit(
    algorithm: Algorithm,
    batch_at: BatchAt | None,
    fixed: Any,
    settings: Settings,
    folder: Path | None = None,
    seeds: Sequence[int] = (0,),
    control: Control = Control(),  # noqa: B008 (it is frozen)
) -> Fitted:
    """Train a member for each seed, from the newest whole checkpoint in `folder` if it has one."""
    (fitted,) = fit_all([Job(algorithm, batch_at, fixed, settings, folder, seeds)], control)
    if not fitted.seeds:
        raise DivergedError(fitted.failures)
    return fitted


def fit_all(jobs: Sequence[Job], control: Control) -> list[Fitted]:
    """Train several jobs, together where they can. Each ends as it would alone, to rounding."""
    fitted: dict[int, Fitted] = {}
    for numbers, width in cohorts(jobs, control.placement):
        results = _fit_cohort([jobs[number] for number in numbers], width, control)
        fitted.update(zip(numbers, results, strict=True))
    return [fitted[number] for number in range(len(jobs))]


def _fit_cohort(jobs: Sequence[Job], width: int, control: Control) -> list[Fitted]:
    run, settings = _Training(jobs, width, control.placement), jobs[0].settings
    evaluate_every, log_every, save_every = settings.periods
    end = settings.steps if control.stop_after is None else min(settings.steps, control.stop_after)

    with ExitStack() as files:
        mirrors = [files.enter_context(history_files(job.folder, len(job.seeds))) for job in jobs]

        def write() -> None:
            for mirror, ledger in zip(mirrors, run.ledgers, strict=True):
                mirror(ledger.history)

        write()
        while run.active and run.step < end and not control.should_pause():
            control.on_progress(run.step, run.active[0].history)
            events = [(run.step // every + 1) * every for every in settings.periods]
            run.advance(min(end, *events, *(ledger.step for ledger in run.waiting)))
            evaluating = run.step % evaluate_every == 0 or run.step == settings.steps
            if evaluating or run.step % log_every == 0:
                run.record(evaluating)
                write()
            run.save(everyone=run.step % save_every == 0)
            if run.step % save_every == 0:
                control.on_save()
            run.admit()
        run.save()
        control.on_progress(run.step, run.ledgers[0].history)
    return run.conclude()


def _shapes(batch: PyTree) -> list[tuple[int, ...]]:
    return [np.shape(leaf) for leaf in jax.tree.leaves(batch)]


class _Training:
    """The moves of the loop, between the jobs' ledgers and their members on the devices."""

    def __init__(self, jobs: Sequence[Job], width: int, placement: Placement) -> None:
        self.algorithm, self.settings = jobs[0].algorithm, jobs[0].settings
        self.ledgers = [Ledger(job) for job in jobs]
        self.seats = [(own, row) for own in self.ledgers for row in range(len(own.standings))]
        members = [Member(n, job.settings.hyper, job.fixed) for job in jobs for n in job.seeds]
        self.members = Members(self.algorithm, members, self.settings.chunk, width, placement)
        self.step, self.active = 0, list[Ledger]()
        """The jobs that the next step counts for. The lanes of the others idle along."""
        saved = {own: own.restore(self.members.template) for own in self.ledgers}
        if any(state is None for state in saved.values()):
            self.members.start()
        self._load({ledger: state for ledger, state in saved.items() if state})
        self.waiting = {ledger: state for ledger, state in saved.items() if not ledger.finished}
        """Jobs that are ahead, as after a kill between two jobs' checkpoints, and their states."""
        self._activate()
        self.in_flight: list[tuple[range, int, Metrics]] = []
        self.compiled: list[list[tuple[int, ...]]] = []

    def _load(self, states: Mapping[Ledger, Any]) -> None:
        if states:
            self.members.restore([states.get(own) or self._snapshot(own) for own in self.ledgers])

    def _activate(self) -> dict[Ledger, Any]:
        if not self.active:
            self.step = min((ledger.step for ledger in self.waiting), default=self.step)
        due = {own: self.waiting.pop(own) for own in list(self.waiting) if own.step == self.step}
        self.active += due
        return due

    def admit(self) -> None:
        """Take in the jobs that were waiting for this step."""
        self._load(self._activate())

    def _live_groups(self) -> list[tuple[int, range]]:
        live = [own in self.active and not own.standings[row].stopped for own, row in self.seats]
        groups = enumerate(self.members.groups)
        return [(index, group) for index, group in groups if any(live[member] for member in group)]

    def _snapshot(self, ledger: Ledger, weights: bool = False) -> PyTree:
        first = self.seats.index((ledger, 0))
        members = range(first, first + len(ledger.standings))
        return self.members.snapshot(members, self.algorithm.weights if weights else None)

    def _chunk(self, member: int, limit: int) -> tuple[PyTree, int]:
        """The next steps of one shape, stacked and padded to the chunk's size, and their count."""
        ledger, row = self.seats[member]
        if ledger.job.batch_at is None:
            return None, limit
        batch_at = partial(ledger.job.batch_at, ledger.job.seeds[row])
        batches = [batch_at(self.step)]
        while len(batches) < limit:
            batch = batch_at(self.step + len(batches))
            if _shapes(batch) != _shapes(batches[0]):
                break
            batches.append(batch)
        return stack(batches + batches[-1:] * (self.settings.chunk - len(batches))), len(batches)

    def advance(self, until: int) -> None:
        """Start a chunk. The host builds its batches while the device ends the chunk before."""
        count = min(self.settings.chunk, until - self.step)
        for index, group in self._live_groups():
            chunks = [self._chunk(member, count) for member in group]
            batches, count = stack([chunk for chunk, _ in chunks]), chunks[0][1]
            if _shapes(batches) not in self.compiled:
                self._collect()  # so that compiling overlaps no work, and each is timed truly
                self.compiled.append(_shapes(batches))
            log = self.members.advance(index, self.step, batches, count)
            self._collect()
            self.in_flight.append((group, count, log))
        self.step += count
        for ledger in self.active:
            ledger.step = self.step

    def _collect(self) -> None:
        """Wait for the chunk in flight, and add up its metrics."""
        while self.in_flight:
            self._add(*self.in_flight.pop(0))

    def _add(self, group: range, count: int, metrics: Metrics) -> None:
        steps = jax.tree.map(lambda leaf: leaf.reshape(len(leaf), -1)[:, :count], on_host(metrics))
        for lane, member in enumerate(group):
            ledger, row = self.seats[member]
            if ledger in self.active:
                ledger.add(row, unstack(steps, lane))

    def record(self, evaluating: bool) -> None:
        self._collect()
        if evaluating and self.algorithm.evaluate:
            for index, group in self._live_groups():
                batches = self.settings.validation
                for metrics in [self.members.evaluate(index, self.step, b) for b in batches]:
                    self._add(group, 1, metrics)
        for ledger in self.active:
            ledger.record(evaluating, partial(self._snapshot, ledger, weights=True))

    def save(self, everyone: bool = True) -> None:
        """A job that has finished is always saved, and then leaves."""
        if leaving := [ledger for ledger in self.active if everyone or ledger.finished]:
            self._collect()
            for ledger in leaving:
                ledger.save(partial(self._snapshot, ledger))
            self.active = [ledger for ledger in self.active if not ledger.finished]

    def conclude(self) -> list[Fitted]:
        return [own.conclude(partial(self._snapshot, own, weights=True)) for own in self.ledgers]
