"""A sweep: a whole run for each setting, in a folder of its own, and then the best one's outputs.

An experiment is written for one setting. To train several as one `vmap`, each runs as a coroutine,
which waits in `Run.fit` until the others have come that far too.
"""

import hashlib
import logging
import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from greenlet import getcurrent, greenlet

from wordlab.experiments.harness.ablation import SUFFIXES, Ablation, Variant
from wordlab.experiments.harness.folder import OWN_FILES, read_json
from wordlab.experiments.harness.invocation import FitCall, Invocation
from wordlab.experiments.harness.lifecycle import Experiment, execute
from wordlab.experiments.harness.report import default_sections
from wordlab.experiments.harness.run import FolderRun, Paused, member_entry
from wordlab.experiments.harness.sweeps.grid import grid
from wordlab.experiments.harness.sweeps.ranking import ranked, ranking_section, write_ranking
from wordlab.research.errors import DivergedError, InputError, TrainingError
from wordlab.research.files import replacing
from wordlab.research.runs.run import Outcome, Result
from wordlab.research.train import hosts
from wordlab.research.train.checkpoint import digest
from wordlab.research.train.history import read_history, write_history
from wordlab.research.train.job import Fitted, Job
from wordlab.research.train.sharding import Placement
from wordlab.research.train.tracing import max_vmap_width, program_hash, trace

log = logging.getLogger(__name__)

_MOST_AT_ONCE = 16
"""Each setting that waits holds its own copy of the data."""


def swept(experiment: Experiment) -> Experiment:
    return Experiment(
        read=lambda config: experiment.read(grid(config, Path())[0].config),
        train=lambda config, data, sweep: sweep.run(),
        new_run=partial(_Sweep, experiment),
    )


class _Setting(FolderRun):
    """The run of one setting of a sweep."""

    swept = True

    def __init__(
        self, sweep: FolderRun, train: Callable[[FolderRun, FitCall], Fitted], *given: Any
    ) -> None:
        super().__init__(*given)
        self._sweep, self._train = sweep, train
        self.clock = self.clock.as_part_of(sweep.clock)

    def train(self, call: FitCall) -> Fitted:
        return self._train(self, call)

    def save_times(self) -> dict[str, float]:
        self._sweep.save_times()
        return super().save_times()


class _Checked(BaseException):
    """A setting came as far as its first step, and so has no mistake."""


def _stop_before_training(run: FolderRun, call: FitCall) -> Fitted:
    raise _Checked


def _wait_for_the_others(run: FolderRun, call: FitCall) -> Fitted:
    scheduler = getcurrent().parent
    if not (scheduler and call.placement.vectorizes(call.job.settings.vectorize)):
        return run.invocation.train([call])[0]
    return scheduler.switch((read_json(run.folder / "config.json")["data_fingerprint"], call))


def _parts(numbers: list[int], size: int) -> list[list[int]]:
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]


def vmap_groups(jobs: Sequence[Job], placement: Placement) -> list[tuple[list[int], int]]:
    """The numbers of the jobs that can share a `vmap`, and how many members fit in it at once.

    They differ only in their arrays: the compiler would be given the same text. Their batches must
    have the same shapes at every step, if they have at the first.
    """
    kinds, widths = defaultdict(list), {}
    for number, job in enumerate(jobs):
        traced, settings = trace(job), job.settings
        schedule = settings.steps, settings.periods, settings.chunk
        kind = program_hash(traced), schedule, digest(settings.validation)
        kinds[kind].append(number)
        widths[kind] = max_vmap_width(traced, placement)
    return [
        (part, widths[kind])
        for kind, numbers in kinds.items()
        for part in _parts(numbers, max(widths[kind] // len(jobs[numbers[0]].seeds), 1))
    ]


def _train_together(invocation: Invocation, calls: Sequence[FitCall]) -> list[Fitted]:
    """Each job ends as it would alone, to rounding."""
    if len(calls) == 1:
        return invocation.train(calls)
    fits: dict[int, Fitted] = {}
    for numbers, width in vmap_groups([call.job for call in calls], calls[0].placement):
        fits.update(zip(numbers, invocation.train([calls[n] for n in numbers], width), strict=True))
    return [fits[number] for number in range(len(calls))]


class _Sweep(FolderRun):
    """The run of a whole sweep, which starts those of its settings."""

    def __init__(self, experiment: Experiment, *given: Any) -> None:
        super().__init__(*given)
        self._experiment, self._points = experiment, grid(self.config, self.home)
        self._results: dict[int, Result] = {}
        self._outcomes: dict[int, Outcome] = {}
        self._best: int | None = None
        self._failure = ""

    def _execute(self, number: int, train: Callable[..., Fitted], again: bool = False) -> None:
        point = self._points[number]
        experiment = replace(self._experiment, new_run=partial(_Setting, self, train))
        try:
            self._results[number], outcome = execute(
                point.config, experiment, self.invocation, again
            )
        except InputError as error:
            raise InputError(f"With {point}: {error}") from error
        except DivergedError as error:
            self._failure = self._failure or f"With {point}: {error}"
            log.warning("With %s: %s", point, failure := next(iter(error.failures.values())))
            seeds = point.config.all_seeds()
            members = [
                member_entry(seed, None, error.failures.get(seed, failure)) for seed in seeds
            ]
            self._results[number] = {"status": "failed", "metrics": {}, "members": members}
        else:
            self._outcomes |= {number: outcome} if outcome else {}
            best = ranked(self._results)[0]
            self._outcomes = {n: kept for n, kept in self._outcomes.items() if n == best}

    def _similar_settings(self) -> list[list[int]]:
        """Settings that differ only in real numbers, which may well leave every shape alone."""
        alike = defaultdict(list)
        for number, point in enumerate(self._points):
            rest = {k: v for k, v in point.config.settings().items() if not isinstance(v, float)}
            alike[repr(rest)].append(number)
        return [part for numbers in alike.values() for part in _parts(numbers, _MOST_AT_ONCE)]

    def _interrupted(self) -> bool:
        return hosts.any_true(self.invocation.should_pause())

    def _train_side_by_side(self, numbers: Sequence[int]) -> None:
        waiting: dict[greenlet, tuple[str, FitCall]] = {}

        def go_on(task: greenlet, *given: Any) -> None:
            if request := task.switch(*given):
                waiting[task] = request

        tasks = [greenlet(partial(self._execute, n, _wait_for_the_others)) for n in numbers]
        try:
            for number, task in zip(numbers, tasks, strict=True):
                if self._interrupted():
                    raise Paused
                log.info(
                    "Setting %d of %d: %s", number + 1, len(self._points), self._points[number]
                )
                go_on(task)
            while waiting:
                kinds = {t: (data, c.title, c.placement) for t, (data, c) in waiting.items()}
                alike = [task for task in kinds if kinds[task] == next(iter(kinds.values()))]
                fits = _train_together(self.invocation, [waiting.pop(task)[1] for task in alike])
                # They pause together, so that a resume finds the same members in the same lanes.
                finished = all(fitted.finished for fitted in fits)
                for task, fitted in zip(alike, fits, strict=True):
                    go_on(task, replace(fitted, finished=finished))
        finally:
            for task in filter(None, tasks):
                task.throw()

    def run(self) -> Outcome:
        if self.clock.is_new:
            for number in range(len(self._points)):
                with suppress(_Checked):
                    self._execute(number, _stop_before_training)
        try:
            for numbers in self._similar_settings():
                self._train_side_by_side(numbers)
        finally:
            histories = [read_history(self.home / point.folder) for point in self._points]
            pairs = zip(self._points, histories, strict=True)
            write_history(
                self.folder, [r | {"settings": p.values} for p, records in pairs for r in records]
            )
        if any(result["status"] == "paused" for result in self._results.values()):
            raise Paused

        self._best = best = ranked(self._results)[0]
        if self._results[best]["status"] == "failed":
            raise TrainingError(f"Every setting of the sweep failed. {self._failure}")
        if best not in self._outcomes:
            self._execute(best, _wait_for_the_others, again=True)
        if hosts.is_primary():
            _copy_outputs(self.home / self._points[best].folder, self.folder)
        write_ranking(self.folder / "sweep.csv", self._points, self._results)
        sections = [ranking_section(self._points, self._results, histories)]
        if self.config.seeds > 1:
            members = [self._results[number]["members"] for number in range(len(self._points))]
            ablation = Ablation(list(map(Variant, [p.values for p in self._points], members)))
            sections.append(ablation.section())
            for suffix in SUFFIXES:
                ablation.write(self.folder / f"ablation{suffix}")
        sections += self._outcomes[best].sections or default_sections(
            self.home / self._points[best].folder, self._results[best]["metrics"]
        )
        return Outcome([], sections)

    def checked(self, outcome: Outcome) -> Outcome:
        """Each setting's was checked, and this one has no members of its own."""
        return outcome

    def result(self, outcome: Outcome | None) -> Result:
        results = [self._results.get(number, {}) for number in range(len(self._points))]
        untouched = [member_entry(seed, None, None) for seed in self.config.all_seeds()]
        hashes = " ".join(result.get("params_sha256", "") for result in results)
        whole = super().result(None) | {
            "step": max(result.get("step", 0) for result in results),
            "members": [
                member | {"settings": point.values}
                for point, result in zip(self._points, results, strict=True)
                for member in result.get("members", untouched)
            ],
            "params_sha256": hashlib.sha256(hashes.encode()).hexdigest(),
        }
        if self._best is None:
            return whole
        point = self._points[self._best]
        best = {"settings": point.values, "folder": point.folder.as_posix()}
        return whole | {
            "status": "finished",
            "metrics": results[self._best]["metrics"],
            "best": best,
        }


def _copy_outputs(source: Path, target: Path) -> None:
    """Such as predictions.csv or export/, so that they lie where a run without a sweep has them."""
    for path in (*source.glob("*"), *source.glob("export/**/*"), *source.glob("adapter/*")):
        name = path.relative_to(source)
        if path.is_file() and str(name) not in OWN_FILES:
            with replacing(target / name) as scratch:
                shutil.copyfile(path, scratch)
