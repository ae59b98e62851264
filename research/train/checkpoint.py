"""The one checkpoint format: named arrays and a JSON note, under one hash, written by Orbax.

Orbax restores a flipped bit without complaint, so the hash is checked on every read.
"""

import hashlib
import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax.traverse_util import unflatten_dict
from jaxtyping import PyTree

from wordlab.research.errors import InputError, TrainingError
from wordlab.research.train import hosts

log = logging.getLogger(__name__)

KEPT = 2
BEST = "best"
UNFINISHED = "*.orbax-checkpoint-*"


class DamagedError(Exception):
    """A checkpoint cannot be read, or is not what was written."""


class Checkpoint(NamedTuple):
    arrays: dict[str, np.ndarray]
    note: dict[str, Any]

    def branch(self, name: str) -> PyTree:
        """The arrays saved under a name, as nested dictionaries; None if there are none."""
        return unflatten_dict(self.arrays, sep="/").get(name)

    def shaped_like(self, name: str, template: PyTree) -> PyTree:
        """The arrays saved under a name, in the structure of `template`, which they must fit."""
        leaves = []
        for path, wanted in _named({name: template}).items():
            found = self.arrays.get(path)
            if found is None or (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
                raise InputError(
                    f"The checkpoint has no {path} of type {wanted.dtype} and shape {wanted.shape}:"
                    " it was saved with other settings. Start a new run with another --out."
                )
            leaves.append(found)
        return jax.tree.unflatten(jax.tree.structure(template), leaves)


def _named(tree: PyTree) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def digest(tree: PyTree, note: Any = None) -> str:
    """SHA-256 of a tree's names, types, shapes and bytes."""
    sha = hashlib.sha256(json.dumps(note, sort_keys=True).encode())
    for name, leaf in sorted(_named(tree).items()):
        sha.update(f"{name} {leaf.dtype} {leaf.shape}".encode())
        sha.update(np.ascontiguousarray(leaf).reshape(-1).view(np.uint8).data)
    return sha.hexdigest()


@contextmanager
def _saving(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
        if hosts.lost_one(error):
            raise
        raise TrainingError(
            f"Could not save {path}: {str(error)[:200]}. Earlier checkpoints are whole; free some"
            " space or make the folder writable, then resume."
        ) from error


def _write(path: Path, tree: PyTree, note: dict[str, Any], background: bool = False) -> Any:
    """Gives the writer. Compressing would save little, and take twice the time and memory."""
    arrays, handlers = _named(tree), ocp.DefaultCheckpointHandlerRegistry()
    handlers.add("arrays", ocp.args.PyTreeSave, ocp.PyTreeCheckpointHandler(use_compression=False))
    kind: Any = ocp.AsyncCheckpointer if background else ocp.Checkpointer
    writer = kind(ocp.CompositeCheckpointHandler(handler_registry=handlers))
    items = ocp.args.Composite(
        arrays=ocp.args.PyTreeSave(arrays),
        note=ocp.args.JsonSave({"sha256": digest(arrays, note), "note": json.dumps(note)}),
    )
    with _saving(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        writer.save(path.resolve(), items, force=True)
    return writer


def _read(path: Path) -> Checkpoint:
    items = ocp.args.Composite(arrays=ocp.args.StandardRestore(), note=ocp.args.JsonRestore())
    try:
        saved = ocp.Checkpointer(ocp.CompositeCheckpointHandler()).restore(path.resolve(), items)
        found = Checkpoint(dict(saved.arrays), json.loads(saved.note["note"]))
        whole = digest(*found) == saved.note["sha256"]
    except MemoryError:
        raise
    except Exception as error:  # what damage raises depends on which of Orbax's files it hit
        raise DamagedError(f"Checkpoint {path} is damaged: it cannot be read") from error
    if not whole:
        raise DamagedError(f"Checkpoint {path} is damaged: its hash does not match")
    return found


class Checkpoints:
    """A run's `checkpoints/`: the latest two steps, and the weights that predict.

    In the `background`, a step is written while training goes on. That pays on an accelerator; on
    the CPU the writing would take training's cores, and hold a copy of the state meanwhile.
    """

    def __init__(self, folder: Path, background: bool = False) -> None:
        self.folder, self._background = folder / "checkpoints", background
        self._writer: Any = None

    def _newest_first(self) -> list[Path]:
        paths = [path for path in self.folder.glob("*") if path.name.isdecimal()]
        return sorted(paths, key=lambda path: -int(path.name))

    def save(self, step: int, tree: PyTree, note: dict[str, Any]) -> None:
        self.wait()
        self._writer = _write(self.folder / str(step), tree, note, self._background)
        if not self._background:
            self.wait()

    def wait(self) -> None:
        """Until the last step is on disk. Only then are older ones removed."""
        writer, self._writer = self._writer, None
        if writer and self._background:
            with _saving(self.folder), closing(writer):
                writer.wait_until_finished()
        if writer and hosts.leading():
            for stale in [*self._newest_first()[KEPT:], *self.folder.glob(UNFINISHED)]:
                shutil.rmtree(stale)

    def latest(self, set_aside: bool = False) -> Checkpoint | None:
        """The newest whole checkpoint. Whoever will write further ones sets the damaged aside."""
        for path in self._newest_first():
            try:
                return _read(path)
            except DamagedError as damage:
                log.warning("%s. Going back to the one before it, or to the start.", damage)
                if set_aside and hosts.leading():
                    aside = path.with_name(f"damaged-{path.name}")
                    shutil.rmtree(aside, ignore_errors=True)
                    path.rename(aside)
        return None

    def save_best(self, weights: PyTree) -> None:
        _write(self.folder / BEST, {"weights": weights}, {})

    def best(self) -> PyTree:
        """The final weights of the members that did not fail. The last step's are their backup."""
        try:
            return _read(self.folder / BEST).branch("weights")
        except DamagedError as damage:
            log.warning("%s. Looking for the same weights in the last step's.", damage)
        try:
            for path in self._newest_first()[:1]:
                if (last := _read(path)).note["finished"]:
                    rows = last.note.get("survivors", slice(None))
                    return jax.tree.map(itemgetter(rows), last.branch("weights"))
        except DamagedError as damage:
            log.warning("%s.", damage)
        raise InputError(
            f"{self.folder} has no whole copy of the final weights. Restore it from a backup, or"
            " delete the run's result.json and --resume it to train them again."
        )
