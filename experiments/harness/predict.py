"""Opening a finished run as its experiment's model."""

import inspect
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from wordlab.experiments.harness.folder import RunFolder, checked_config, read_json
from wordlab.experiments.harness.registry import UserExperiment, stored_module
from wordlab.research.errors import InputError
from wordlab.research.runs.config import RunConfig
from wordlab.research.runs.exports import EXPORT_FORMAT, StoredExport
from wordlab.research.runs.protection import EXPORT_FILE
from wordlab.research.runs.stored import StoredRun


def saved_config(run: str | os.PathLike[str]) -> dict[str, Any]:
    """A run's `config.json`, or the like of an export."""
    if not (folder := RunFolder(Path(run))).is_export:
        return folder.config()
    return checked_config(read_json(path := folder.path / EXPORT_FILE), path, EXPORT_FORMAT)


def stored_run(
    run: str | os.PathLike[str], experiment: UserExperiment | None = None
) -> StoredRun[RunConfig]:
    return _open(run, experiment)[1]


def load_model(run: str | os.PathLike[str], experiment: UserExperiment | None = None) -> Any:
    module, stored = _open(run, experiment)
    if not hasattr(module, "Model"):
        return stored
    own = stored.config.experiment_name().endswith(".py") and "jax" in sys.modules
    return (_exact(module.Model) if own else module.Model)(stored)


def _exact(model: Any) -> Any:
    """A user's class, whose methods take true float32 products, as they do for `--predict`."""
    from wordlab.research.train.precision import with_exact_products

    if not inspect.isclass(model):
        return model
    members = inspect.getmembers_static(model, inspect.isfunction)
    methods = {name: with_exact_products(f) for name, f in members if not name.startswith("_")}
    return type(model.__name__, (model,), methods | {"__module__": model.__module__})


def _open(
    run: str | os.PathLike[str], experiment: UserExperiment | None
) -> tuple[ModuleType, StoredRun[RunConfig]]:
    folder = RunFolder(Path(run))
    saved_config(run)
    if not (folder.is_export or folder.finished):
        raise InputError(f"{run} has not finished training. Finish it with --resume {run}")
    saved = saved_config((best := folder.best()).path)
    module = stored_module(saved["experiment"], experiment, run)
    kind = StoredExport if folder.is_export else StoredRun
    return module, kind(best.path, module.Config.restored(saved["settings"]))
