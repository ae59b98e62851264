"""The life of a run: check, read, lock, train or pause, then the report and the result."""

import json
import logging
import shutil
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol, TypeVar

import numpy as np
from jaxtyping import PyTree

from experiments.harness import terminal
from experiments.harness.config import RunConfig
from experiments.harness.folder import (
    LOCK,
    SUGGESTED,
    AnyConfig,
    RunFolder,
    default_folder,
    read_json,
)
from experiments.harness.report import write_report
from research.errors import InputError
from research.files import replacing, write_json
from research.reporting.page import Section
from research.train import devices
from research.train.checkpoint import Checkpoints, digest
from research.train.clock import Clock
from research.train.history import Record, write_history
from research.train.loop import BatchAt, Control, Fitted, Settings, fit
from research.train.members import stack
from research.train.state import Algorithm

log = logging.getLogger(__name__)

Result = dict[str, Any]
"""The content of `result.json`, and under `out` the run folder."""


class Fingerprinted(Protocol):
    @property
    def fingerprint(self) -> str:
        """A hash of the inputs, by which a resume knows them again."""


Data = TypeVar("Data", bound=Fingerprinted)


@dataclass(frozen=True)
class Outcome:
    """What an experiment has to show when its training is over."""

    members: Sequence[Mapping[str, float]]
    """Each seed's metrics."""
    sections: Sequence[Section]
    """The report's own part. Notes, seeds, times and the command are added to it."""


class _Paused(Exception):
    pass


class Run:
    """What an experiment trains through: the loop, with this run's folder, seeds and pauses."""

    def __init__(self, config: RunConfig, folder: Path, started: float) -> None:
        self.folder = folder
        self.seeds = range(config.seed, config.seed + config.seeds)
        self._times = folder / "seconds.json"
        self.clock = Clock(started, read_json(self._times) if self._times.exists() else {})
        self.step, self.sha256 = 0, ""
        self.signals: list[int] = []
        self._config = config
        self._history: list[Record] = []
        minutes = config.max_minutes
        self._deadline = float("inf") if minutes is None else started + 60 * minutes

    def remember(self, name: str, make: Callable[[], Any]) -> Any:
        """The content of a JSON file in the run folder, made now unless a resume finds it there."""
        path = self.folder / name
        if not path.exists():
            write_json(path, make())
        return json.loads(path.read_bytes())

    def keep_arrays(self, name: str, arrays: Mapping[str, Any]) -> None:
        """Store what prediction needs beside the weights, as an `.npz` file."""
        with replacing(self.folder / name) as scratch:
            np.savez(scratch, **arrays)

    def keep_weights(self, weights: PyTree, stage: str) -> None:
        """Store weights that no loop trained here, as those of a stage."""
        Checkpoints(self.folder / stage).save_best(stacked := stack([weights]))
        self.sha256 = digest(stacked)

    def fit(
        self,
        algorithm: Algorithm,
        batch_at: BatchAt | None,
        fixed: Any,
        settings: Settings,
        stage: str = "",
        seeds: Sequence[int] | None = None,
    ) -> Fitted:
        """Train to the end, or else leave the experiment and pause the run.

        In a pipeline each call names its `stage`, which gets a subfolder; steps count on across
        stages, and a resume finds the finished ones done. `seeds` replaces the run's own.
        """
        stop_after = self._config.stop_after
        expected = None if settings.stopping.converged else settings.steps
        with (
            self.clock.training(),
            terminal.deferred_signals(self.signals),
            terminal.progress(stage or "training", expected) as show,
        ):
            control = Control(
                stop_after=None if stop_after is None else stop_after - self.step,
                should_pause=lambda: bool(self.signals) or time.time() >= self._deadline,
                on_progress=show,
                on_save=self.save_times,
            )
            folder, seeds = self.folder / stage, seeds or self.seeds
            fitted = fit(algorithm, batch_at, fixed, settings, folder, seeds, control)
        if stage:
            self._history += [
                {**record, "step": self.step + record["step"], "stage": stage}
                for record in fitted.history
            ]
            write_history(self.folder, self._history)
        self.step, self.sha256 = self.step + fitted.step, fitted.sha256
        if self.signals or not fitted.finished:
            raise _Paused
        return fitted

    def save_times(self) -> dict[str, float]:
        """Kept with every checkpoint, so that a killed run's time still counts."""
        write_json(self._times, seconds := self.clock.seconds())
        return seconds

    def result(self, outcome: Outcome | None) -> Result:
        members = outcome.members if outcome else [{} for _ in self.seeds]
        shared = [name for name in members[0] if all(name in member for member in members)]
        return {
            "experiment": self._config.experiment,
            "status": "finished" if outcome else "paused",
            "step": self.step,
            "metrics": {name: fmean(member[name] for member in members) for name in shared},
            "members": [
                {"seed": seed, "settings": {}, "metrics": {k: float(v) for k, v in own.items()}}
                for seed, own in zip(self.seeds, members, strict=True)
            ],
            "seconds": self.save_times(),
            "params_sha256": self.sha256,
        }


def launch(
    config: AnyConfig,
    read: Callable[[AnyConfig], Data],
    train: Callable[[AnyConfig, Data, Run], Outcome],
) -> Result:
    """Run an experiment. `read` loads and checks its inputs before anything is written."""
    started = time.time()
    folder = RunFolder(config.out or default_folder(config))
    with terminal.notes() as notes, devices.using(config.device) as device:
        folder.require_free_or_run()
        if folder.started:
            config = folder.adopt(config)
        data = read(config)
        if folder.finished:
            folder.require_same_data(config, data.fingerprint)
            return finished_result(folder)
        with folder.locked():
            if new := not folder.started:
                folder.write_config(config, data.fingerprint, [device.device_kind])
            folder.adopt(config)  # another process may have begun here while this one was reading
            folder.require_same_data(config, data.fingerprint)
            run = Run(config, folder.path, started)
            try:
                outcome = train(config, data, run)
            except _Paused:
                outcome = None
            except InputError:
                if new and not run.step:
                    _clear(folder.path)
                raise
            if outcome:
                write_report(folder, config, run.result(outcome), outcome.sections, notes)
            write_json(folder.path / "result.json", result := run.result(outcome))
        if not outcome:
            log.info("Paused at step %d. Go on with --resume %s", run.step, folder.path)
    for number in run.signals:
        signal.raise_signal(number)
    return {**result, "out": str(folder.path)}


def finished_result(folder: RunFolder) -> Result:
    log.info("%s is already finished.", folder.path)
    return {**(folder.result() or {}), "out": str(folder.path)}


def _clear(folder: Path) -> None:
    """Take back what a refused first attempt wrote, so that the mended command can use --out."""
    for path in folder.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif not path.name.startswith((LOCK, SUGGESTED)):
            path.unlink()
