"""An export's folder: a model without its run, as JSON and NumPy files."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from wordlab.research.errors import InputError
from wordlab.research.files import PARTIAL, move_files, write_json, write_text
from wordlab.research.runs.protection import EXPORT_FILE, refuse_overwriting
from wordlab.research.runs.stored import ConfigT, StoredRun
from wordlab.research.train.checkpoint_reader import Arrays, unflatten

EXPORT_FORMAT = 1


class StoredExport(StoredRun[ConfigT]):
    """Of the run's settings, its `config` has only those that prediction needs."""

    def weights(self, stage: str = "") -> Any:
        return unflatten(self.arrays(f"{stage}_weights.npz"), "weights")


def _flattened(tree: Any, path: str) -> Arrays:
    if not isinstance(tree, Mapping):
        return {path: np.asarray(tree)}
    return {
        k: x for key, part in tree.items() for k, x in _flattened(part, f"{path}/{key}").items()
    }


@contextmanager
def new_export(folder: Path) -> Iterator[dict[str, Any]]:
    """Give a dictionary to fill, which becomes the folder if the block succeeds.

    A key is the name of a `.json`, `.npz` or `.txt` file, or else of a stage with weights.
    """
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use. Remove it, or export to a new or empty folder.")
    refuse_overwriting(folder / EXPORT_FILE)
    folder = folder.resolve()
    scratch = folder.with_name(f"{PARTIAL}{os.getpid()}-{folder.name}")
    scratch.mkdir(parents=True)
    try:
        yield (content := dict[str, Any]())
        content[EXPORT_FILE] = {"format": EXPORT_FORMAT, **content[EXPORT_FILE]}
        for name, value in content.items():
            if name.endswith(".json"):
                write_json(scratch / name, value)
            elif name.endswith(".txt"):
                write_text(scratch / name, value)
            elif name.endswith(".npz"):
                np.savez(scratch / name, **value)
            else:
                arrays: dict[str, Any] = _flattened(value, "weights")
                np.savez(scratch / f"{name}_weights.npz", **arrays)
        if folder.exists():
            folder.rmdir()  # fails if it has gained a file
        move_files(scratch, folder, last=EXPORT_FILE)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
