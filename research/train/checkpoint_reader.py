"""Reading a checkpoint's files, without JAX or Orbax, which take long to import.

Orbax stores each array with TensorStore, and so does this read them. Neither notices a flipped
bit, so the hash is checked on every read.
"""

import hashlib
import json
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore

from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

FOLDER = "checkpoints"
BEST = "best"

Arrays = dict[str, np.ndarray]
"""Each under its path in the tree, such as `weights/dense/kernel`."""


class DamagedError(Exception):
    """A checkpoint cannot be read, or is not what was written."""


def digest_arrays(arrays: Mapping[str, Any], note: Any = None) -> str:
    """SHA-256 of the names, types, shapes and bytes."""
    sha = hashlib.sha256(json.dumps(note, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        sha.update(f"{name} {array.dtype} {array.shape}".encode())
        sha.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return sha.hexdigest()


def _read_arrays(folder: Path) -> Arrays:
    leaves = json.loads((folder / "_METADATA").read_bytes())["tree_metadata"].values()
    names = [leaf["key_metadata"][0]["key"] for leaf in leaves]
    files: Any = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{folder.resolve()}/"}}
    store = tensorstore.KvStore.open(files).result()
    opening = [tensorstore.open({"driver": "zarr"}, kvstore=store / f"{name}/") for name in names]
    reading = [array.result().read() for array in opening]
    return {name: array.result() for name, array in zip(names, reading, strict=True)}


def read_checkpoint(path: Path) -> tuple[Arrays, dict[str, Any]]:
    """The arrays and the note."""
    try:
        saved = json.loads((path / "note/metadata").read_bytes())
        found = _read_arrays(path / "arrays"), json.loads(saved["note"])
        whole = digest_arrays(*found) == saved["sha256"]
    except MemoryError:
        raise
    except Exception as error:  # what damage raises depends on which of the files it hit
        raise DamagedError(f"Checkpoint {path} is damaged: it cannot be read") from error
    if not whole:
        raise DamagedError(f"Checkpoint {path} is damaged: its hash does not match")
    return found


def unflatten(arrays: Arrays, name: str, pick: Callable[[Any], Any] = lambda array: array) -> Any:
    """The arrays saved under a name, as nested dictionaries; None if there are none."""
    tree: dict[str, Any] = {}
    for path, array in arrays.items():
        if (keys := path.split("/"))[0] == name:
            branch = tree
            for key in keys[:-1]:
                branch = branch.setdefault(key, {})
            branch[keys[-1]] = pick(array)
    return tree.get(name)


def newest_first(run: Path) -> list[Path]:
    """The folders of a run's saved steps."""
    paths = [path for path in (run / FOLDER).glob("*") if path.name.isdecimal()]
    return sorted(paths, key=lambda path: -int(path.name))


def final_weights(run: Path, members: int | slice = slice(None)) -> Any:
    """The weights that predict, from `best` or, if that is damaged, from the last step."""
    try:
        return unflatten(read_checkpoint(run / FOLDER / BEST)[0], "weights", lambda x: x[members])
    except DamagedError as damage:
        log.warning("%s. Looking for the same weights in the last step's.", damage)
    try:
        for arrays, note in map(read_checkpoint, newest_first(run)[:1]):
            if note["finished"]:
                rows = note.get("survivors", slice(None))
                return unflatten(arrays, "weights", lambda x: x[rows][members])  # noqa: B023
    except DamagedError as damage:
        log.warning("%s.", damage)
    raise InputError(
        f"{run / FOLDER} has no whole copy of the final weights. Restore it from a backup, or"
        " delete the run's result.json and --resume it to train them again."
    )
