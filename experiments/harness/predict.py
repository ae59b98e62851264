"""Opening a finished run as its experiment's model."""

import os
from pathlib import Path
from types import ModuleType
from typing import Any

from wordlab.experiments.harness.folder import RunFolder
from wordlab.experiments.harness.registry import UserExperiment, stored_module
from wordlab.research.errors import InputError
from wordlab.research.runs.config import RunConfig
from wordlab.research.runs.stored import StoredRun


def stored_run(
    run: str | os.PathLike[str], experiment: UserExperiment | None = None
) -> StoredRun[RunConfig]:
    return _open(run, experiment)[1]


def load_model(run: str | os.PathLike[str], experiment: UserExperiment | None = None) -> Any:
    module, stored = _open(run, experiment)
    return module.Model(stored) if hasattr(module, "Model") else stored


def _open(
    run: str | os.PathLike[str], experiment: UserExperiment | None
) -> tuple[ModuleType, StoredRun[RunConfig]]:
    folder = RunFolder(Path(run))
    folder.config()
    if not folder.finished:
        raise InputError(f"{run} has not finished training. Finish it with --resume {run}")
    saved = (best := folder.best()).config()
    module = stored_module(saved["experiment"], experiment, run)
    return module, StoredRun(best.path, module.Config.restored(saved["settings"]))
