"""The life of a run folder: check, read, lock, train or pause, then the report and the result."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax
import numpy as np

from wordlab.experiments.harness.folder import SUGGESTED, RunFolder, default_folder
from wordlab.experiments.harness.invocation import Invocation
from wordlab.experiments.harness.report import write_report
from wordlab.experiments.harness.run import FolderRun, Paused
from wordlab.research.data.io.hub import pinned
from wordlab.research.errors import InputError
from wordlab.research.files import LOCK, files_under, locked, write_json
from wordlab.research.runs.config import RunConfig
from wordlab.research.runs.run import Outcome, Result
from wordlab.research.train import devices, hosts
from wordlab.research.train.checkpoint import digest


@dataclass(frozen=True)
class Experiment:
    """The two functions that an experiment gives to `launch`, and the class of its run."""

    read: Callable[[Any], Any]
    train: Callable[[Any, Any, Any], Outcome]
    new_run: Callable[[RunConfig, Invocation, Path, Path], FolderRun] = FolderRun


def execute(
    config: RunConfig, experiment: Experiment, invocation: Invocation, again: bool = False
) -> tuple[Result, Outcome | None]:
    """Start or resume a run. One that was finished before has no outcome,
    unless it is scored `again`."""
    home = RunFolder(config.out or default_folder(config))
    home.require_free_or_run()
    if home.started:
        config = home.adopt(config)
    known = home.config().get("commits", {}) if home.started else {}
    with pinned(known, config.pretrained_version) as commits:
        data = experiment.read(config)
    fingerprint = data_fingerprint(data)
    if home.finished and not again:
        home.require_same_data(config, fingerprint)
        return home.finished_result(), None
    with _writable(home) as folder:
        if new := not folder.started:
            kinds = [device.device_kind for device in invocation.placement.devices]
            folder.write_config(config, fingerprint, kinds, commits)
        try:
            _require_one_run(config, fingerprint, home)
            folder.note_memory_flags(config)
            run = experiment.new_run(config, invocation, home.path, folder.path)
            outcome = run.checked(experiment.train(config, data, run))
        except Paused:
            outcome = None
        except Exception as error:
            if new and (isinstance(error, InputError) or devices.ran_out_of_memory(error)):
                _clear(folder.path)
            raise
        if outcome:
            write_report(folder, config, run.result(outcome), outcome.sections, invocation.notes)
        write_json(folder.path / "result.json", result := run.result(outcome))
    return {**result, "out": str(home.path)}, outcome


def data_fingerprint(data: Any) -> str:
    """A hash of an experiment's inputs, by which a resume knows them again."""
    if hasattr(data, "fingerprint"):
        return data.fingerprint
    sha = hashlib.sha256()
    for leaf in jax.tree.leaves(data):
        array = np.asarray(leaf)
        if array.dtype != object:
            sha.update(digest(array).encode())
        elif array.ndim:
            sha.update(repr(array.tolist()).encode())
        else:
            raise InputError(
                f"`read` gave a {type(leaf).__name__}, which a resume could not know again. Give"
                " arrays and texts in tuples, lists or dictionaries, or an object with a"
                " `fingerprint` string."
            )
    return sha.hexdigest()


@contextmanager
def _writable(home: RunFolder) -> Iterator[RunFolder]:
    if hosts.is_primary():
        with locked(home.path):
            yield home
    else:
        with TemporaryDirectory() as scratch:
            yield RunFolder(scratch)


def _require_one_run(config: RunConfig, fingerprint: str, home: RunFolder) -> None:
    """Another process may have begun here while this one was reading, and hosts may disagree."""
    settings = {k: v for k, v in config.settings().items() if k not in config.SOURCES}
    flags = config.stop_after, config.members, config.splits_weights()
    if not hosts.all_equal(json.dumps([settings, fingerprint, *flags])):
        raise InputError("The hosts differ in their flags or their data. Give each the same.")
    if hosts.any_true(not home.started):
        raise InputError(f"Not every host sees {home.path}. Put --out on a shared file system.")
    home.adopt(config)
    home.require_same_data(config, fingerprint)


def _clear(folder: Path) -> None:
    """Take back what a refused first attempt wrote, so that the mended command can use --out."""
    parents = (up for path in files_under(folder) for up in path.relative_to(folder).parents)
    if any(up.name.isdecimal() and up.parent.name == "checkpoints" for up in parents):
        return
    for path in folder.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif not path.name.startswith((LOCK, SUGGESTED)):
            path.unlink()
