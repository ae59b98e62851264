"""Where an experiment's `run` begins."""

import logging
import os
import shlex
import signal
from collections.abc import Callable
from dataclasses import replace
from subprocess import list2cmdline
from typing import TypeVar

from wordlab.experiments.harness.backup import RunBackup
from wordlab.experiments.harness.folder import RunConfigT, RunFolder, default_folder
from wordlab.experiments.harness.invocation import invoked
from wordlab.experiments.harness.lifecycle import Experiment, data_fingerprint, execute
from wordlab.experiments.harness.sweeps.sweep import swept
from wordlab.research.data.io.hub import pinned
from wordlab.research.runs.config import RunConfig
from wordlab.research.runs.presets import defaults_note
from wordlab.research.runs.run import Outcome, Result, Run

log = logging.getLogger(__name__)

Data = TypeVar("Data")


def _with_defaults_for_data(config: RunConfigT, home: RunFolder) -> RunConfigT:
    """A run that was started without a preset goes on without one."""
    if not home.started or home.config()["settings"].get("preset"):
        typed, config = config, config.with_suited_preset()
        if config is not typed:
            log.info("The data's size and length choose a preset; --preset none turns that off.")
    if not home.started and (note := defaults_note(config)):
        log.info("%s", note)
    return config


def _restore(backup: RunBackup, config: RunConfig, experiment: Experiment) -> Experiment:
    """Unpack a lost run if it has these settings and this data, which is then not read again."""
    inputs = []

    def require_same(archived: RunFolder) -> None:
        adopted = archived.adopt(_with_defaults_for_data(config, archived))
        with pinned(archived.config().get("commits", {}), adopted.pretrained_version):
            inputs.append(experiment.read(adopted))
        archived.require_same_data(adopted, data_fingerprint(inputs[-1]))

    restored = backup.restore_run(require_same)
    return replace(experiment, read=lambda config: inputs[-1]) if restored else experiment


def _as_typed(path: str) -> str:
    return list2cmdline([path]) if os.name == "nt" else shlex.quote(path)


def launch(
    config: RunConfigT,
    read: Callable[[RunConfigT], Data],
    train: Callable[[RunConfigT, Data, Run], Outcome],
) -> Result:
    """Run an experiment, with its flags' seeds, sweep and devices, or resume it.

    Args:
        config: The experiment's settings.
        read: `read(config)` loads and checks the inputs, before anything is written.
        train: `train(config, inputs, run)` calls `run.fit`, and returns an `Outcome`.

    Returns:
        The content of `result.json`, with the run folder under `out`.
    """
    experiment = swept(Experiment(read, train)) if config.sweep else Experiment(read, train)
    with invoked(config) as invocation:
        if backup := RunBackup(config) if config.backup else None:
            experiment = _restore(backup, config, experiment)
            invocation.on_save = backup.save_if_due
        config = _with_defaults_for_data(config, RunFolder(config.out or default_folder(config)))
        result, outcome = execute(config, experiment, invocation)
        if backup and (outcome or result["status"] == "paused"):
            backup.save()
        elif backup:
            backup.save_if_behind()
        if result["status"] == "paused":
            file = _as_typed(config.experiment_to_type())
            named = f" --experiment {file}" if config.user_file() else ""
            step, out = result["step"], _as_typed(result["out"])
            log.info("Paused at step %d. Go on with --resume %s%s", step, out, named)
        elif not outcome:
            log.info("%s is already finished.", result["out"])
    for number in invocation.signals:
        signal.raise_signal(number)
    return result
