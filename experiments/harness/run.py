"""What an experiment trains through, and what it hands back."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from jaxtyping import PyTree

from experiments.harness.config import RunConfig
from experiments.harness.folder import read_json
from experiments.harness.invocation import Invocation, Order
from research.errors import DivergedError
from research.files import replacing, write_json
from research.reporting.page import Section
from research.train import hosts
from research.train.checkpoint import Checkpoints, digest
from research.train.clock import Clock
from research.train.history import Record, write_history
from research.train.job import BatchAt, Fitted, Job, Settings
from research.train.members import stack
from research.train.state import Algorithm

log = logging.getLogger(__name__)

Result = dict[str, Any]
"""The content of `result.json`, and under `out` the run folder."""


@dataclass(frozen=True)
class Outcome:
    """What an experiment has to show when its training is over."""

    members: Sequence[Mapping[str, float]]
    """The metrics of each of `Run.seeds`. A sweep ranks by the first named `validation_…`."""
    sections: Sequence[Section]
    """The report's own part. Notes, seeds, times and the command are added to it."""


class Paused(Exception):
    """Leaves the experiment, to be entered again by a resume."""


def member_entry(seed: int, metrics: Mapping[str, float] | None, failure: str | None) -> Result:
    status = "failed" if failure else "paused" if metrics is None else "finished"
    entry = {"seed": seed, "settings": {}, "status": status}
    entry["metrics"] = {name: float(value) for name, value in (metrics or {}).items()}
    return entry | ({"failure": failure} if failure else {})


class Run:
    """The loop, with this run's folder, seeds and pauses.

    Every host reads and saves checkpoints in `home`. Other files go to `folder`, which is the same
    on the first host, and scratch on the others.
    """

    swept = False
    """Whether a sweep will rank this run, for validation that is otherwise not worth its time."""

    def __init__(self, config: RunConfig, invocation: Invocation, home: Path, folder: Path) -> None:
        self.config, self.invocation, self.home, self.folder = config, invocation, home, folder
        times = home / "seconds.json"
        self.clock = Clock(invocation.started, read_json(times) if times.exists() else {})
        self.step, self.sha256 = 0, ""
        self.failures: dict[int, str] = {}
        self._history: list[Record] = []

    @property
    def seeds(self) -> list[int]:
        """Those that have not failed. The first is the one that predicts."""
        return [seed for seed in self.config.all_seeds() if seed not in self.failures]

    def remember(self, name: str, make: Callable[[], Any]) -> Any:
        """The content of a JSON file in the run folder, made now unless a resume finds it there."""
        path = (self.home if (self.home / name).exists() else self.folder) / name
        if not path.exists():
            write_json(path, make())
        return json.loads(path.read_bytes())

    def keep_arrays(self, name: str, arrays: Mapping[str, Any]) -> None:
        """Store what prediction needs beside the weights, as an `.npz` file."""
        with replacing(self.folder / name) as scratch:
            np.savez(scratch, **arrays)

    def keep_weights(self, weights: PyTree, stage: str) -> None:
        """Store weights that no loop trained here, as those of a stage."""
        Checkpoints(self.home / stage).save_best(stacked := stack([weights]))
        self.sha256 = digest(stacked)

    def fulfil(self, order: Order) -> Fitted:
        return self.invocation.fit([order])[0]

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
        job = Job(algorithm, batch_at, fixed, settings, self.home / stage, seeds or self.seeds)
        stop_after = None if self.config.stop_after is None else self.config.stop_after - self.step
        order = Order(job, stage or "training", stop_after, self.save_times, self.config.precision)
        with self.clock.training():
            fitted = self.fulfil(order)
        if stage:
            self._history += [
                {**record, "step": self.step + record["step"], "stage": stage}
                for record in fitted.history
            ]
            write_history(self.folder, self._history)
        if not fitted.seeds:
            raise DivergedError(fitted.failures)
        self.step, self.sha256 = self.step + fitted.step, fitted.sha256
        self.fail(fitted.failures)
        if hosts.anyone(bool(self.invocation.signals)) or not fitted.finished:
            raise Paused
        return fitted

    def fail(self, failures: Mapping[int, str]) -> None:
        for failure in failures.values():
            log.warning("%s That seed is left out of the result.", failure)
        self.failures.update(failures)

    def save_times(self) -> dict[str, float]:
        """Kept with every checkpoint, so that a killed run's time still counts."""
        write_json(self.folder / "seconds.json", seconds := self.clock.seconds())
        return seconds

    def result(self, outcome: Outcome | None) -> Result:
        scored = dict(zip(self.seeds, outcome.members, strict=True)) if outcome else {}
        own = list(scored.values()) or [{}]
        shared = [name for name in own[0] if all(name in member for member in own)]
        return {
            "experiment": self.config.experiment,
            "status": "finished" if outcome else "paused",
            "step": self.step,
            "metrics": {name: fmean(member[name] for member in own) for name in shared},
            "members": [
                member_entry(seed, scored.get(seed), self.failures.get(seed))
                for seed in self.config.all_seeds()
            ],
            "seconds": self.save_times(),
            "params_sha256": self.sha256,
        }
