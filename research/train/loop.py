"""The one training loop. It never asks which algorithm it runs.

A resume is exact because a batch depends only on the seed and the step, every random key is
folded from the step, and everything between chunks happens at absolute step numbers.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from research.errors import TrainingError
from research.train.checkpoint import Checkpoints, digest
from research.train.history import Record, Totals, add, history_files, means
from research.train.members import Members, stack, unstack
from research.train.state import Algorithm, Metrics, TrainState
from research.train.stopping import Standing, Stopping

BatchAt = Callable[[int, int], PyTree]
"""(seed, step) -> NumPy arrays. At one step, their shapes are the same for every seed."""


@dataclass(frozen=True)
class Settings:
    steps: int
    evaluate_every: int
    log_every: int | None = None
    """Further records of the training metrics, between evaluations."""
    save_every: int | None = None
    """By default, a checkpoint follows every evaluation."""
    chunk: int = 1
    """The most steps in one call of the device. Raise it where a step is brief."""
    hyper: Mapping[str, float] = field(default_factory=dict)
    stopping: Stopping = Stopping()
    validation: Sequence[PyTree] = (None,)
    """The batches that `Algorithm.evaluate` is summed over."""
    vectorize: bool = False
    """Run the seeds as one `vmap`, and not in turn."""


@dataclass(frozen=True)
class Control:
    """How one invocation watches and pauses training. None of it changes the result."""

    stop_after: int | None = None
    should_pause: Callable[[], bool] = lambda: False
    on_progress: Callable[[int, Sequence[Record]], None] = lambda step, history: None
    on_save: Callable[[], object] = lambda: None


@dataclass(frozen=True)
class Fitted:
    """`states`, `weights` and `kept_steps` have an entry for each seed."""

    finished: bool
    step: int
    history: list[Record]
    states: list[TrainState]
    weights: list[PyTree]
    """What `Stopping` kept; in a paused run, the present weights."""
    kept_steps: list[int]
    sha256: str

    def kept_records(self) -> list[Record]:
        """Each seed's record of the step that gave its weights."""
        records = {(record["seed"], record["step"]): record for record in self.history}
        seeds = dict.fromkeys(record["seed"] for record in self.history)
        return [records[pair] for pair in zip(seeds, self.kept_steps, strict=True)]


def fit(
    algorithm: Algorithm,
    batch_at: BatchAt | None,
    fixed: Any,
    settings: Settings,
    folder: Path | None = None,
    seeds: Sequence[int] = (0,),
    control: Control = Control(),  # noqa: B008 (it is frozen)
) -> Fitted:
    """Train a member for each seed, from the newest whole checkpoint in `folder` if it has one.

    Without a folder, nothing is written.
    """
    run = _Training(algorithm, batch_at, fixed, settings, folder, seeds)
    periods = (settings.evaluate_every, settings.log_every, settings.save_every)
    save_every = settings.save_every or settings.evaluate_every
    end = settings.steps if control.stop_after is None else min(settings.steps, control.stop_after)

    with history_files(folder, len(seeds)) as write:
        write(run.history)
        while not run.finished and run.step < end and not control.should_pause():
            control.on_progress(run.step, run.history)
            run.advance(min(end, *((run.step // n + 1) * n for n in periods if n)))
            evaluating = run.step % settings.evaluate_every == 0 or run.step == settings.steps
            if evaluating or (settings.log_every and run.step % settings.log_every == 0):
                run.record(evaluating)
                write(run.history)
            if run.step % save_every == 0:
                run.save()
                control.on_save()
        run.save()
        control.on_progress(run.step, run.history)
    return run.conclude()


def _shapes(batch: PyTree) -> list[tuple[int, ...]]:
    return [np.shape(leaf) for leaf in jax.tree.leaves(batch)]


class _Training:
    """The host's side of `fit`: all that a checkpoint restores, and the moves that change it."""

    def __init__(
        self,
        algorithm: Algorithm,
        batch_at: BatchAt | None,
        fixed: Any,
        settings: Settings,
        folder: Path | None,
        seeds: Sequence[int],
    ) -> None:
        self.algorithm, self.batch_at = algorithm, batch_at
        self.settings, self.seeds = settings, seeds
        self.checkpoints = Checkpoints(folder) if folder else None
        self.members = Members(
            algorithm, fixed, seeds, settings.hyper, settings.vectorize, settings.chunk
        )
        self.in_flight: list[tuple[slice, int, Metrics]] = []
        self.compiled: list[list[tuple[int, ...]]] = []
        if self.checkpoints and (saved := self.checkpoints.latest()):
            self.members.restore(saved.shaped_like("state", self.members.template()))
            self.kept = saved.branch("weights")
            self.step: int = saved.note["step"]
            self.history: list[Record] = saved.note["history"]
            self.standings = [Standing(**standing) for standing in saved.note["standings"]]
        else:
            self.members.start()
            self.kept, self.step, self.history = None, 0, []
            self.standings = [Standing() for _ in seeds]
        self.saved_step = self.step

    @property
    def finished(self) -> bool:
        return all(standing.stopped for standing in self.standings)

    def _live_groups(self) -> list[tuple[int, slice]]:
        return [
            (index, group)
            for index, group in enumerate(self.members.groups)
            if not all(standing.stopped for standing in self.standings[group])
        ]

    def _chunk(self, seed: int, limit: int) -> tuple[PyTree, int]:
        """The next steps of one shape, stacked and padded to the chunk's size, and their count."""
        if self.batch_at is None:
            return None, limit
        batches = [self.batch_at(seed, self.step)]
        while len(batches) < limit:
            batch = self.batch_at(seed, self.step + len(batches))
            if _shapes(batch) != _shapes(batches[0]):
                break
            batches.append(batch)
        return stack(batches + batches[-1:] * (self.settings.chunk - len(batches))), len(batches)

    def advance(self, until: int) -> None:
        """Start a chunk. The host builds its batches while the device ends the chunk before."""
        count = min(self.settings.chunk, until - self.step)
        for index, group in self._live_groups():
            chunks = [self._chunk(seed, count) for seed in self.seeds[group]]
            batches, count = stack([chunk for chunk, _ in chunks]), chunks[0][1]
            if _shapes(batches) not in self.compiled:
                self._collect()  # so that compiling overlaps no work, and each is timed truly
                self.compiled.append(_shapes(batches))
            log = self.members.advance(index, self.step, batches, count)
            self._collect()
            self.in_flight.append((group, count, log))
        self.step += count

    def _collect(self) -> None:
        """Wait for the chunk in flight, and add up its metrics."""
        while self.in_flight:
            group, count, log = self.in_flight.pop(0)
            self._add([standing.totals for standing in self.standings], group, log, count)

    def _add(self, totals: list[Totals], group: slice, metrics: Metrics, count: int = 1) -> None:
        for name, pair in jax.device_get(metrics).items():
            sums, counts = (part.reshape(len(part), -1)[:, :count] for part in pair)
            for row, member in enumerate(range(len(self.seeds))[group]):
                if not self.standings[member].stopped:
                    self._require_finite(sums[row], name.replace("_", " "), member)
                    add(totals[member], name, sums[row], counts[row])

    def _require_finite(self, values: np.ndarray, what: str, member: int) -> None:
        if np.isfinite(values).all():
            return
        kept = f"The last good checkpoint, of step {self.saved_step}, is kept"
        raise TrainingError(
            f"Training stopped by step {self.step}: the {what} of seed {self.seeds[member]} became"
            f" NaN or infinite. {kept if self.saved_step else 'Nothing had been saved yet'}."
            " Try a lower learning rate, with another --out."
        )

    def record(self, evaluating: bool) -> None:
        """Close each live member's sums into a record and, at an evaluation, judge it."""
        self._collect()
        totals = [standing.totals for standing in self.standings]
        if evaluating and self.algorithm.evaluate:
            for index, group in self._live_groups():
                batches = self.settings.validation
                for metrics in [self.members.evaluate(index, self.step, b) for b in batches]:
                    self._add(totals, group, metrics)
        keeping = []
        last = self.step == self.settings.steps
        for member, standing in enumerate(self.standings):
            if standing.stopped:
                continue
            record = {"step": self.step, "seed": self.seeds[member], **means(standing.totals)}
            self.history.append(record)
            standing.totals = {}
            if evaluating and self.settings.stopping.judge(standing, record, last):
                keeping.append(member)
        if keeping:
            self._keep(keeping)

    def _keep(self, members: list[int]) -> None:
        present = jax.tree.map(np.array, self.members.snapshot(self.algorithm.weights))
        if self.kept is not None:
            others = np.setdiff1d(np.arange(len(self.seeds)), members)
            for new, old in zip(jax.tree.leaves(present), jax.tree.leaves(self.kept), strict=True):
                new[others] = old[others]
        self.kept = present

    def save(self) -> None:
        if self.step == self.saved_step:
            return
        self._collect()
        state = self.members.snapshot()
        for leaf in jax.tree.leaves(state.params):
            for member in range(len(self.seeds)):
                self._require_finite(leaf[member], "weights", member)
        if not self.checkpoints:
            return
        note = {
            "step": self.step,
            "finished": self.finished,
            "standings": [asdict(standing) for standing in self.standings],
            "history": self.history,
        }
        self.checkpoints.save(self.step, {"state": state, "weights": self.kept}, note)
        self.saved_step = self.step

    def conclude(self) -> Fitted:
        state = self.members.snapshot()
        weights = self.kept if self.finished else self.algorithm.weights(state)
        if self.finished and self.checkpoints:
            self.checkpoints.save_best(weights)
        members = range(len(self.seeds))
        return Fitted(
            finished=self.finished,
            step=self.step,
            history=self.history,
            states=[unstack(state, m)._replace(step=np.int32(self.step)) for m in members],
            weights=[unstack(weights, member) for member in members],
            kept_steps=[standing.kept_step for standing in self.standings],
            sha256=digest(weights),
        )
