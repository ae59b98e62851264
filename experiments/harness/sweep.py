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

from wordlab.experiments.harness.folder import OWN_FILES, read_json
from wordlab.experiments.harness.grid import grid
from wordlab.experiments.harness.invocation import Order
from wordlab.experiments.harness.lifecycle import Procedure, conduct
from wordlab.experiments.harness.ranking import ranked, ranking_section
from wordlab.experiments.harness.run import FolderRun, Paused, member_entry
from wordlab.research.errors import DivergedError, InputError, TrainingError
from wordlab.research.files import replacing
from wordlab.research.runs.run import Outcome, Result
from wordlab.research.train import hosts
from wordlab.research.train.history import read_history, write_history
from wordlab.research.train.job import Fitted

log = logging.getLogger(__name__)

_MOST_AT_ONCE = 16
"""Each setting that waits holds its own copy of the data."""


def swept(procedure: Procedure) -> Procedure:
    return Procedure(
        read=lambda config: procedure.read(grid(config, Path())[0].config),
        train=lambda config, data, sweep: sweep.train(),
        begin=partial(_Sweep, procedure),
    )


class _Setting(FolderRun):
    swept = True

    def __init__(
        self, sweep: FolderRun, fulfil: Callable[[FolderRun, Order], Fitted], *given: Any
    ) -> None:
        super().__init__(*given)
        self._sweep, self._fulfil = sweep, fulfil
        self.clock = self.clock.as_part_of(sweep.clock)

    def fulfil(self, order: Order) -> Fitted:
        return self._fulfil(self, order)

    def save_times(self) -> dict[str, float]:
        self._sweep.save_times()
        return super().save_times()


class _Rehearsed(Exception):
    """A setting came as far as its first step, and so has no mistake."""


def _refuse(run: FolderRun, order: Order) -> Fitted:
    raise _Rehearsed


def _wait_for_the_others(run: FolderRun, order: Order) -> Fitted:
    scheduler = getcurrent().parent
    if not (scheduler and run.invocation.placement.vectorizes(order.job.settings.vectorize)):
        return run.invocation.fit([order])[0]
    return scheduler.switch((read_json(run.folder / "config.json")["data_fingerprint"], order))


class _Sweep(FolderRun):
    def __init__(self, procedure: Procedure, *given: Any) -> None:
        super().__init__(*given)
        self._procedure, self._points = procedure, grid(self.config, self.home)
        self._results: dict[int, Result] = {}
        self._outcomes: dict[int, Outcome] = {}
        self._best: int | None = None

    def _conduct(self, number: int, fulfil: Callable[..., Fitted], again: bool = False) -> None:
        point = self._points[number]
        procedure = replace(self._procedure, begin=partial(_Setting, self, fulfil))
        try:
            self._results[number], outcome = conduct(
                point.config, procedure, self.invocation, again
            )
        except InputError as error:
            raise InputError(f"With {point}: {error}") from error
        except DivergedError as error:
            log.warning("With %s: %s", point, failure := next(iter(error.failures.values())))
            seeds = point.config.all_seeds()
            members = [
                member_entry(seed, None, error.failures.get(seed, failure)) for seed in seeds
            ]
            self._results[number] = {"status": "failed", "metrics": {}, "members": members}
        else:
            self._outcomes |= {number: outcome} if outcome else {}
            best = ranked(self._results)[0]
            self._outcomes = {n: own for n, own in self._outcomes.items() if n == best}

    def _companies(self) -> list[list[int]]:
        """Settings that differ only in real numbers, which may well leave every shape alone."""
        alike = defaultdict(list)
        for number, point in enumerate(self._points):
            rest = {k: v for k, v in point.config.settings().items() if not isinstance(v, float)}
            alike[repr(rest)].append(number)
        size = _MOST_AT_ONCE
        return [own[n : n + size] for own in alike.values() for n in range(0, len(own), size)]

    def _interrupted(self) -> bool:
        return hosts.anyone(self.invocation.should_pause())

    def _train_company(self, numbers: Sequence[int]) -> None:
        waiting: dict[greenlet, tuple[str, Order]] = {}

        def go_on(task: greenlet, *given: Any) -> None:
            if wish := task.switch(*given):
                waiting[task] = wish

        tasks = [greenlet(partial(self._conduct, n, _wait_for_the_others)) for n in numbers]
        try:
            for number, task in zip(numbers, tasks, strict=True):
                if self._interrupted():
                    raise Paused
                log.info(
                    "Setting %d of %d: %s", number + 1, len(self._points), self._points[number]
                )
                go_on(task)
            while waiting:
                data, first = next(iter(waiting.values()))
                alike = [t for t, (d, o) in waiting.items() if (d, o.title) == (data, first.title)]
                fits = self.invocation.fit([waiting.pop(task)[1] for task in alike])
                # They pause together, so that a resume finds the same members in the same lanes.
                finished = all(fitted.finished for fitted in fits)
                for task, fitted in zip(alike, fits, strict=True):
                    go_on(task, replace(fitted, finished=finished))
        finally:
            for task in filter(None, tasks):
                task.throw()

    def train(self) -> Outcome:
        if self.clock.is_new:
            for number in range(len(self._points)):
                with suppress(_Rehearsed):
                    self._conduct(number, _refuse)
        try:
            for numbers in self._companies():
                self._train_company(numbers)
        finally:
            histories = [read_history(self.home / point.folder) for point in self._points]
            pairs = zip(self._points, histories, strict=True)
            write_history(
                self.folder, [r | {"settings": p.values} for p, own in pairs for r in own]
            )
        if any(result["status"] == "paused" for result in self._results.values()):
            raise Paused

        self._best = best = ranked(self._results)[0]
        if self._results[best]["status"] == "failed":
            raise TrainingError("Every setting of the sweep became NaN. Try lower learning rates.")
        if best not in self._outcomes:
            self._conduct(best, _wait_for_the_others, again=True)
        if hosts.leading():
            _copy_outputs(self.home / self._points[best].folder, self.folder)
        section = ranking_section(self._points, self._results, histories)
        return Outcome([], [section, *self._outcomes[best].sections])

    def result(self, outcome: Outcome | None) -> Result:
        results = [self._results.get(number, {}) for number in range(len(self._points))]
        untouched = [member_entry(seed, None, None) for seed in self.config.all_seeds()]
        hashes = " ".join(own.get("params_sha256", "") for own in results)
        whole = super().result(None) | {
            "step": max(own.get("step", 0) for own in results),
            "members": [
                member | {"settings": point.values}
                for point, own in zip(self._points, results, strict=True)
                for member in own.get("members", untouched)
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
    for path in (*source.glob("*"), *source.glob("export/**/*")):
        name = path.relative_to(source)
        if path.is_file() and str(name) not in OWN_FILES:
            with replacing(target / name) as scratch:
                shutil.copyfile(path, scratch)
