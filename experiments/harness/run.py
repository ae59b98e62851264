"""The harness's side of `Run`: a folder, the seeds, the times and the result."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any, Unpack

import jax
import numpy as np
from jaxtyping import PyTree

from wordlab.experiments.harness.folder import RunFolder, read_record
from wordlab.experiments.harness.invocation import FitCall, Invocation
from wordlab.experiments.harness.outcomes import checked_outcome
from wordlab.experiments.harness.stages import StageFolders, checked_parts
from wordlab.research.errors import LOWER_RATE, DivergedError, InputError
from wordlab.research.files import replacing, write_json
from wordlab.research.runs.config import RunConfig, flag
from wordlab.research.runs.run import Outcome, Result
from wordlab.research.train import hosts
from wordlab.research.train.checkpoint import Checkpoints, digest
from wordlab.research.train.checkpoint_reader import FOLDER
from wordlab.research.train.checks.user_job import divergence, user_job
from wordlab.research.train.clock import Clock
from wordlab.research.train.history import Record, write_history
from wordlab.research.train.job import BatchAt, Fitted, Job, OnEvaluate, OnRecord, Settings
from wordlab.research.train.manifest import MANIFEST, Manifest, has_checkpoints
from wordlab.research.train.members import stack
from wordlab.research.train.options import Options, checked_placement, make_job, require_functions
from wordlab.research.train.progress import progress_bar
from wordlab.research.train.recomputing import with_remat
from wordlab.research.train.sharding import Parallel
from wordlab.research.train.state import Algorithm

log = logging.getLogger(__name__)


class Paused(BaseException):
    """Leaves the experiment, to be entered again by a resume. `except Exception` lets it pass."""


def member_entry(seed: int, metrics: Mapping[str, float] | None, failure: str | None) -> Result:
    status = "failed" if failure else "paused" if metrics is None else "finished"
    entry = {"seed": seed, "settings": {}, "status": status}
    entry["metrics"] = {name: float(value) for name, value in (metrics or {}).items()}
    return entry | ({"failure": failure} if failure else {})


class FolderRun:
    """The loop, with this run's folder, seeds and pauses.

    Every host reads and saves checkpoints in `home`. Other files go to `folder`, which is the same
    on the first host, and scratch on the others.
    """

    swept = False

    def __init__(self, config: RunConfig, invocation: Invocation, home: Path, folder: Path) -> None:
        self.config, self.invocation, self.home, self.folder = config, invocation, home, folder
        self.placement = invocation.placement
        self.clock = Clock(invocation.started, read_record(home / "seconds.json") or {})
        self.step, self.sha256 = 0, ""
        self.failures: dict[int, str] = {}
        self._history: list[Record] = []
        self._modes: dict[str, str] = {}
        """The `mode` of each metric that a training monitored, for a sweep to rank by."""
        self._stages, self._staged = StageFolders(home), False
        self._unfinished = False
        """Whether a training was left by a pause, which the experiment may have caught."""

    @property
    def seeds(self) -> list[int]:
        return [seed for seed in self.config.all_seeds() if seed not in self.failures]

    def remember(self, name: str, make: Callable[[], Any]) -> Any:
        checked_parts(name)
        path = (self.home if (self.home / name).exists() else self.folder) / name
        if not path.exists():
            content = make()
            try:
                write_json(path, content)
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"run.remember cannot store {name}: {error}. Give it lists, dictionaries,"
                    " strings and finite numbers, and store arrays with run.keep_arrays."
                ) from error
        return json.loads(path.read_bytes())

    def keep_arrays(self, name: str, arrays: Mapping[str, Any]) -> None:
        checked_parts(name)
        with replacing(self.folder / name) as scratch, scratch.open("wb") as file:
            np.savez(file, **arrays)

    def keep_weights(self, weights: PyTree, stage: str) -> None:
        Checkpoints(self._stages.folder(stage)).save_best(stacked := stack([weights]))
        self.sha256 = digest(stacked)

    @contextmanager
    def progress(self, title: str, total: int) -> Iterator[Callable[[int], None]]:
        with progress_bar(title, total) as show:
            show(0, ())
            yield lambda done: show(done, ())
            show(total, ())

    def train(self, call: FitCall) -> Fitted:
        """A sweep's settings replace this, to train together."""
        return self.invocation.train([call])[0]

    def fit(
        self,
        algorithm: Algorithm,
        data: BatchAt | PyTree = None,
        fixed: Any = None,
        settings: Settings | None = None,
        stage: str = "",
        seeds: Sequence[int] | None = None,
        *,
        folder: None = None,
        devices: Sequence[jax.Device] = (),
        parallel: Parallel | None = None,
        shard: bool | None = None,
        remat: bool | None = None,
        stop_after: int | None = None,
        on_record: OnRecord | None = None,
        on_evaluate: OnEvaluate | None = None,
        progress: bool = True,
        backup: str | PathLike[str] | None = None,
        backup_minutes: float | None = None,
        **options: Unpack[Options],
    ) -> Fitted:
        if self._unfinished:
            raise Paused
        self._require_flags(folder, backup=backup, backup_minutes=backup_minutes)
        require_functions(on_record=on_record, on_evaluate=on_evaluate)
        chosen = checked_placement(devices, "jit").devices or self.placement.devices
        shard = self.placement.shard if shard is None else shard
        placement = replace(
            checked_placement(chosen, parallel or self.placement.parallel, shard),
            precision=self.config.precision,
            members=self.placement.members,
        )
        path, own = self._stages.begin(stage or ""), self.config.user_file()
        seeds = self.seeds if seeds is None else [int(seed) for seed in seeds] or self.seeds
        if own:
            job = user_job(algorithm, data, fixed, settings, options, path, seeds, placement)
            self._require_same_training(path, job, data, options)
        else:
            job = make_job(algorithm, data, fixed, settings, options)
            job = job._replace(folder=path, seeds=seeds)
        job = job._replace(on_record=on_record, on_evaluate=on_evaluate)
        if self.config.recomputes_layers() if remat is None else remat:
            job = job._replace(algorithm=with_remat(job.algorithm))
        by_flag = None if self.config.stop_after is None else self.config.stop_after - self.step
        stop = min((step for step in (stop_after, by_flag) if step is not None), default=None)
        title = stage or "training"
        call = FitCall(job, title, stop, self.save_times, placement, progress, not parallel)
        try:
            with self.clock.training():
                fitted = self.train(call)
        except BaseException as error:
            self._unfinished = not isinstance(error, Exception)
            raise
        self._history += [
            {**record, "step": self.step + record["step"], "stage": stage or "training"}
            for record in fitted.history
        ]
        self._staged |= bool(stage)
        if self._staged:
            write_history(self.folder, self._history)
        if not fitted.seeds:
            failures, remedy = fitted.failures, f"{LOWER_RATE}, with another --out."
            raise (
                divergence(job, placement, failures, remedy)
                if own
                else DivergedError(failures, remedy)
            )
        self.step, self.sha256 = self.step + fitted.step, fitted.sha256
        self.fail(fitted.failures)
        if hosts.any_true(bool(self.invocation.signals)) or not fitted.finished:
            self._unfinished = True
            raise Paused
        if not (monitor := options.get("monitor")):
            return fitted
        self._modes[monitor] = options.get("mode", "min")
        first = "step", "seed", monitor  # a sweep ranks by the first validation metric
        history = [{name: x[name] for name in first if name in x} | x for x in fitted.history]
        return replace(fitted, history=history)

    def _require_flags(self, folder: Any, **given: Any) -> None:
        """Some of `fit`'s arguments hold for a whole run, and must be known before it starts."""
        if folder is not None:
            raise InputError(
                "run.fit trains in the run's folder, which --out sets. Leave out folder=, or name a"
                " subfolder with stage=."
            )
        for name, value in given.items():
            if value is not None and value != getattr(self.config, name):
                raise InputError(
                    f"A run is backed up as a whole. Give {flag(name)} {value} to the command, and"
                    f" leave {name}= out of run.fit."
                )

    def _require_same_training(self, folder: Path, job: Job, data: Any, options: Options) -> None:
        """The manifest lies among the checkpoints, where no file of the experiment's can be."""
        manifest = Manifest(path := folder / FOLDER / MANIFEST, job, data, options)
        if not (has_checkpoints(folder) and read_record(path)):
            manifest.write()
        elif changes := manifest.changes():
            kinds = [device.device_kind for device in self.placement.devices]
            if kinds == RunFolder(self.home).config().get("devices"):
                raise InputError(
                    f"{folder} holds another training: {changes}. `train` must give run.fit the"
                    " same each time, so seed whatever it draws at random. Undo the change, or use"
                    " another --out."
                )
            log.warning(  # what `train` computes before the call may be rounded otherwise here
                "Since %s began, %s. Unless the other devices explain that, use another --out.",
                folder, changes,
            )  # fmt: skip

    def fail(self, failures: Mapping[int, str]) -> None:
        for failure in failures.values():
            log.warning("%s That seed is left out of the result.", failure)
        self.failures.update(failures)

    def save_times(self) -> dict[str, float]:
        """Kept with every checkpoint, so that a killed run's time still counts."""
        write_json(self.folder / "seconds.json", seconds := self.clock.seconds())
        return seconds

    def checked(self, outcome: Outcome) -> Outcome:
        if self._unfinished:
            raise Paused
        return checked_outcome(outcome, len(self.seeds))

    def result(self, outcome: Outcome | None) -> Result:
        scored = dict(zip(self.seeds, outcome.members, strict=True)) if outcome else {}
        members = list(scored.values()) or [{}]
        shared = [name for name in members[0] if all(name in member for member in members)]
        return {
            "experiment": self.config.experiment,
            "status": "finished" if outcome else "paused",
            "step": self.step,
            "metrics": {name: fmean(member[name] for member in members) for name in shared},
            "members": [
                member_entry(seed, scored.get(seed), self.failures.get(seed))
                for seed in self.config.all_seeds()
            ],
            "seconds": self.save_times(),
            "params_sha256": self.sha256,
        } | ({"modes": self._modes} if self._modes else {})
