"""The one checkpoint format: named arrays and a JSON note, under one hash, written by Orbax."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from jaxtyping import PyTree

from wordlab.research.errors import InputError, TrainingError
from wordlab.research.train import hosts
from wordlab.research.train.checkpoint_reader import (
    BEST,
    FOLDER,
    DamagedError,
    digest_arrays,
    final_weights,
    newest_first,
    read_checkpoint,
    unflatten,
)

log = logging.getLogger(__name__)

MAX_TO_KEEP = 2
UNFINISHED = "*.orbax-checkpoint-*"


class Checkpoint(NamedTuple):
    """What one saved step holds: its arrays by path, and a note in JSON."""

    arrays: dict[str, np.ndarray]
    note: dict[str, Any]

    def subtree(self, name: str) -> PyTree:
        """The arrays saved under a name, as nested dictionaries; None if there are none."""
        return unflatten(self.arrays, name)

    def shaped_like(self, name: str, template: PyTree) -> PyTree:
        """The arrays saved under a name, in the structure of `template`, which they must fit."""
        leaves = []
        for path, wanted in _flatten({name: template}).items():
            found = self.arrays.get(path)
            if found is None or (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
                raise InputError(
                    f"The checkpoint has no {path} of type {wanted.dtype} and shape {wanted.shape}:"
                    " it was saved with other settings. Start a new run with another --out."
                )
            leaves.append(found)
        return jax.tree.unflatten(jax.tree.structure(template), leaves)


def _flatten(tree: PyTree) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def digest(tree: PyTree, note: Any = None) -> str:
    """SHA-256 of a tree's names, types, shapes and bytes."""
    return digest_arrays(_flatten(tree), note)


@contextmanager
def _saving(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
        if hosts.is_connection_error(error):
            raise
        raise TrainingError(
            f"Could not save {path}: {str(error)[:200]}. Earlier checkpoints are whole; free some"
            " space or make the folder writable, then resume."
        ) from error


def _write(path: Path, tree: PyTree, note: dict[str, Any], background: bool = False) -> Any:
    """Save a tree, and give the Orbax checkpointer, which in the background is still writing.

    Compressing would save little, and take twice the time and memory.
    """
    arrays, handlers = _flatten(tree), ocp.DefaultCheckpointHandlerRegistry()
    layout = {"use_ocdbt": True, "use_zarr3": False, "use_compression": False}  # as it is read
    handlers.add("arrays", ocp.args.PyTreeSave, ocp.PyTreeCheckpointHandler(**layout))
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


class Checkpoints:
    """A run's `checkpoints/`: the latest two steps, and the weights that predict.

    In the `background`, a step is written while training goes on. That pays on an accelerator; on
    the CPU the writing would take training's cores, and hold a copy of the state meanwhile.
    """

    def __init__(self, folder: Path, background: bool = False) -> None:
        self.folder, self._background = folder / FOLDER, background
        self._writer: Any = None

    def save(self, step: int, tree: PyTree, note: dict[str, Any]) -> None:
        self.wait()
        self._writer = _write(self.folder / str(step), tree, note, self._background)
        if not self._background:
            self.wait()

    def wait(self) -> None:
        """Wait until the last step is on disk, and only then remove older ones."""
        writer, self._writer = self._writer, None
        if writer and self._background:
            with _saving(self.folder), closing(writer):
                writer.wait_until_finished()
        if writer and hosts.is_primary():
            for stale in [
                *newest_first(self.folder.parent)[MAX_TO_KEEP:],
                *self.folder.glob(UNFINISHED),
            ]:
                shutil.rmtree(stale)

    def latest(self, set_aside: bool = False) -> Checkpoint | None:
        """The newest whole checkpoint. `set_aside` renames damaged ones, to free their steps."""
        for path in newest_first(self.folder.parent):
            try:
                return Checkpoint(*read_checkpoint(path))
            except DamagedError as damage:
                log.warning("%s. Going back to the one before it, or to the start.", damage)
                if set_aside and hosts.is_primary():
                    aside = path.with_name(f"damaged-{path.name}")
                    shutil.rmtree(aside, ignore_errors=True)
                    path.rename(aside)
        return None

    def save_best(self, weights: PyTree) -> None:
        _write(self.folder / BEST, {"weights": weights}, {})

    def best(self) -> PyTree:
        """The final weights of the members that did not fail."""
        return final_weights(self.folder.parent)
