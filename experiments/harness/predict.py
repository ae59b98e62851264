"""Opening a finished run as its experiment's model."""

import os
from pathlib import Path
from typing import Any

from wordlab.experiments.harness.folder import RunFolder
from wordlab.experiments.harness.registry import experiment_module
from wordlab.research.errors import InputError
from wordlab.research.runs.stored import StoredRun


def stored_run(run: str | os.PathLike[str]) -> StoredRun:
    folder = RunFolder(Path(run))
    folder.config()
    if not folder.finished:
        raise InputError(f"{run} has not finished training. Finish it with --resume {run}")
    saved = (best := folder.best()).config()
    return StoredRun(
        best.path, experiment_module(saved["experiment"]).Config.restored(saved["settings"])
    )


def load_model(run: str | os.PathLike[str]) -> Any:
    stored = stored_run(run)
    return experiment_module(stored.config.experiment).Model(stored)
