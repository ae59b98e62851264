"""Where an experiment's `run` begins."""

import logging
import signal
from collections.abc import Callable
from typing import TypeVar

from wordlab.experiments.harness.backup import Backup
from wordlab.experiments.harness.folder import RunConfigT, RunFolder, default_folder
from wordlab.experiments.harness.invocation import invoked
from wordlab.experiments.harness.lifecycle import Experiment, execute
from wordlab.experiments.harness.sweeps.sweep import swept
from wordlab.research.errors import InputError
from wordlab.research.files import user_path
from wordlab.research.runs.config import RunConfig
from wordlab.research.runs.presets import defaults_note
from wordlab.research.runs.run import Outcome, Result, Run

log = logging.getLogger(__name__)

Data = TypeVar("Data")


def _with_defaults_for_data(config: RunConfigT) -> RunConfigT:
    """A run that was started without a preset goes on without one."""
    home = RunFolder(config.out or default_folder(config))
    if not home.started or home.config()["settings"].get("preset"):
        typed, config = config, config.with_suited_preset()
        if config is not typed:
            log.info("The data's size and length choose a preset; --preset none turns that off.")
    if not home.started and (note := defaults_note(config)):
        log.info("%s", note)
    return config


def _backup(config: RunConfig) -> Backup | None:
    if not config.backup:
        return None
    if config.coordinator or not config.out:
        raise InputError("--backup needs --out, and serves one host.")
    return Backup(RunFolder(config.out), user_path(config.backup), config.backup_minutes)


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
    experiment = Experiment(read, train)
    with invoked(config) as invocation:
        backup = _backup(config)
        if backup:
            backup.restore()
            invocation.on_save = backup.save_if_due
        config = _with_defaults_for_data(config)
        result, outcome = execute(
            config, swept(experiment) if config.sweep else experiment, invocation
        )
        if backup and (outcome or result["status"] == "paused" or backup.is_empty):
            backup.save()
        if result["status"] == "paused":
            named = f" --experiment {config.experiment}" if config.user_file() else ""
            step, out = result["step"], result["out"]
            log.info("Paused at step %d. Go on with --resume %s%s", step, out, named)
        elif not outcome:
            log.info("%s is already finished.", result["out"])
    for number in invocation.signals:
        signal.raise_signal(number)
    return result
