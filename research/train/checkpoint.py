"""The one checkpoint format: named arrays and a JSON note, under one hash, written by Orbax."""

import errno
import json
import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from jaxtyping import PyTree

from wordlab.research.errors import InputError, TrainingError
from wordlab.research.files import files_under
from wordlab.research.train import hosts
from wordlab.research.train.checkpoint_reader import (
    BEST,
    FOLDER,
    FROZEN,
    NUMBERED,
    DamagedError,
    digest_arrays,
    pack,
    unflatten,
    unmerged_store,
    unpack,
    weights_in,
    with_frozen,
)
from wordlab.research.train.orbax_noise import hide_stray_tracebacks

log = logging.getLogger(__name__)

MAX_TO_KEEP = 2
UNFINISHED = "*.orbax-checkpoint-*"
_SET_ASIDE = "damaged-"
_BAD_CONTENT = re.compile(
    r"\b(DATA_LOSS|NOT_FOUND|OUT_OF_RANGE|FAILED_PRECONDITION): |Error decoding"
)
"""How TensorStore reports a wrong checksum, a missing file, and one that is cut short."""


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


def _numbered(weights: PyTree) -> list[str]:
    """The paths whose last key must be read back as a number."""
    return sorted(
        {
            jax.tree_util.keystr(path[: n + 1], simple=True, separator="/")
            for path, _ in jax.tree.leaves_with_path({"weights": weights})
            for n, key in enumerate(path)
            if isinstance(key, jax.tree_util.DictKey) and type(key.key) is int
        }
    )


def digest(tree: PyTree, note: Any = None) -> str:
    """SHA-256 of a tree's names, types, shapes and bytes."""
    return digest_arrays(_flatten(tree), note)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """An error and those that led to it, since Orbax wraps some in its own."""
    while error:
        yield error
        error = error.__cause__


def _system_cause(error: BaseException) -> str | None:
    """What the system refused, such as "No space left on device". A missing file is no refusal."""
    for link in _chain(error):
        if isinstance(link, MemoryError):
            return os.strerror(errno.ENOMEM)
        found = re.search(r"(?:OS error |os_error_code=')(\d+)", str(link))  # from TensorStore
        code = int(found[1]) if found else getattr(link, "errno", None)
        if code and code != errno.ENOENT:
            return os.strerror(code)
    return None


def _summary(error: BaseException) -> str:
    return _system_cause(error) or f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


@contextmanager
def _plainly_named(folder: Path) -> Iterator[Path]:
    """The folder, or a link to it if its path has characters that Orbax would take for a pattern.

    Where no link can be made, a save ends as an `unmerged_store`, which can still be read.
    """
    path = folder.resolve()
    with ExitStack() as scratch:
        if re.search(r"[^\w ./@+,()~-]", "/".join(path.parts[1:])):
            with suppress(OSError):
                link = Path(scratch.enter_context(TemporaryDirectory()), FOLDER)
                link.symlink_to(path, target_is_directory=True)
                path = link
        yield path


def _restore(path: Path) -> Checkpoint:
    """Each host reads on its own, so that none waits for another that has failed."""
    hide_stray_tracebacks()
    this = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=this, active_processes={this})

    def item(folder: Path, handler: Any) -> Any:
        with closing(ocp.Checkpointer(handler, multiprocessing_options=alone)) as reader:
            return reader.restore(folder)

    with _plainly_named(path) as folder, ExitStack() as scratch:
        saved, arrays = item(folder / "note", ocp.JsonCheckpointHandler()), folder / "arrays"
        if store := unmerged_store(arrays):
            arrays = Path(scratch.enter_context(TemporaryDirectory()))
            for file in files_under(store):
                (copy := arrays / file.relative_to(store)).parent.mkdir(exist_ok=True)
                shutil.copyfile(file, copy)
            shutil.copyfile(store.parent / "_METADATA", arrays / "_METADATA")
        stored = item(arrays, ocp.PyTreeCheckpointHandler(multiprocessing_options=alone))
    return Checkpoint(*unpack({name: np.asarray(x) for name, x in stored.items()}, saved))


def _damage(error: BaseException, path: Path) -> str | None:
    """What is wrong with the files, if an error shows that they are not as they were written."""
    if _system_cause(error):
        return None
    for link in _chain(error):
        if isinstance(link, DamagedError):
            return str(link)
        unparsed = isinstance(link, json.JSONDecodeError | UnicodeDecodeError)
        if unparsed or isinstance(link, FileNotFoundError) or _BAD_CONTENT.search(str(link)):
            return "a file is missing, cut short or changed"
    if isinstance(error, KeyError):  # a field is missing, unless this Orbax expects other fields
        for other in set(path.parent.iterdir()) - {path}:
            with suppress(Exception):
                _restore(other)
                return "a file is changed"
    return None


def read_checkpoint(path: Path) -> Checkpoint:
    """Raises `DamagedError` only for damage, and `TrainingError` for what may pass.

    Orbax takes a file that it cannot look at for a missing one. So damage counts only if every
    file can be read, and a second attempt then finds damage too.
    """
    try:
        try:
            return _restore(path)
        except Exception as error:
            if not _damage(error, path):
                raise
        for file in files_under(path):
            with file.open("rb") as content:
                while content.read(2**20):
                    pass
        return _restore(path)
    except Exception as error:
        if damage := _damage(error, path):
            raise DamagedError(f"Checkpoint {path} is damaged: {damage}") from error
        remedy = "Try again once that is mended."
        if not _system_cause(error):
            remedy = (
                "Try again, with the orbax-checkpoint that wrote it, or move that folder away to go"
                " back to the checkpoint before it."
            )
        raise TrainingError(
            f"Could not read {path}: {_summary(error)}. No checkpoint was changed. {remedy}"
        ) from error


class Checkpoints:
    """A run's `checkpoints/`: the latest two steps, and the weights that predict.

    `frozen` weights are in none of those. They are written once, before the first that needs them.

    The first save is read back, so that a folder that loses what it is given stops the run early.

    In the `background`, later steps are written while training goes on. That pays on an
    accelerator; on the CPU the writing would take training's cores, and hold a copy of the state.
    """

    def __init__(self, folder: Path, background: bool = False, frozen: PyTree = None) -> None:
        self.folder, self._background = folder / FOLDER, background
        self._frozen, self._frozen_is_stored = frozen, frozen is None
        self._mark = {} if frozen is None else {FROZEN: digest(frozen)}
        self._writing: ExitStack | None = None
        self._was_read_back = False

    def save(self, step: int, tree: PyTree, note: dict[str, Any]) -> None:
        self._store_frozen()
        self._write(str(step), tree, note, self._background and self._was_read_back)

    def save_best(self, weights: PyTree) -> None:
        self._store_frozen()
        self._write(BEST, {"weights": weights}, {}, background=False)

    def _store_frozen(self) -> None:
        """A resume writes them again only if they are missing or damaged."""
        if self._frozen_is_stored:
            return
        whole, path = False, self.folder / FROZEN
        with suppress(DamagedError):
            whole = path.exists() and read_checkpoint(path).note.get(FROZEN) == self._mark[FROZEN]
        if hosts.any_true(not whole):
            self._write(FROZEN, {"weights": self._frozen}, {}, background=False)
        self._frozen_is_stored = True

    def require_same_frozen(self, saved: Checkpoint) -> None:
        if saved.note.get(FROZEN) != self._mark.get(FROZEN):
            raise InputError(
                f"{self.folder.parent} was trained beside other frozen weights. Give it the same"
                " ones, or use another folder."
            )

    def _write(self, name: str, tree: PyTree, note: dict[str, Any], background: bool) -> None:
        """Compressing would save little, and take twice the time and memory."""
        self.wait()
        hide_stray_tracebacks()
        if numbered := _numbered(tree.get("weights")):
            note = note | {NUMBERED: numbered}
        arrays, saved = pack(_flatten(tree), note | self._mark)
        items = ocp.args.Composite(
            arrays=ocp.args.PyTreeSave(arrays), note=ocp.args.JsonSave(saved)
        )
        layout = {"use_ocdbt": True, "use_zarr3": False, "use_compression": False}
        handlers = ocp.DefaultCheckpointHandlerRegistry()
        handlers.add("arrays", ocp.args.PyTreeSave, ocp.PyTreeCheckpointHandler(**layout))
        kind: Any = ocp.AsyncCheckpointer if background else ocp.Checkpointer
        with ExitStack() as writing:
            writing.enter_context(self._saving(self.folder / name))
            self.folder.mkdir(parents=True, exist_ok=True)
            folder = writing.enter_context(_plainly_named(self.folder))
            writer = kind(ocp.CompositeCheckpointHandler(handler_registry=handlers))
            writer.save(folder / name, items, force=True)
            if background:
                writing.enter_context(closing(writer))
                writing.callback(writer.wait_until_finished)
            self._writing = writing.pop_all()
        if not background:
            self.wait()

    def wait(self) -> None:
        """Wait until the last save is on disk."""
        writing, self._writing = self._writing, None
        if writing:
            writing.close()

    @contextmanager
    def _saving(self, path: Path) -> Iterator[None]:
        """Around one save. Older steps are removed only once it has succeeded."""
        try:
            yield
        except Exception as error:
            cause = _system_cause(error)
            if hosts.is_connection_error(error) and not cause:
                raise
            if hosts.is_primary():
                for unfinished in self.folder.glob(UNFINISHED):
                    shutil.rmtree(unfinished, ignore_errors=True)
            advice = "Check the disk's free space and the folder's permissions, then resume."
            raise TrainingError(
                f"Could not save {path}: {_summary(error)}. Earlier checkpoints are whole."
                + (f" {advice}" if cause or isinstance(error, OSError) else "")
            ) from error
        if hosts.is_primary():
            if not self._was_read_back:
                _read_back(path)
            for stale in [*self._newest_first()[MAX_TO_KEEP:], *self.folder.glob(UNFINISHED)]:
                shutil.rmtree(stale)
        self._was_read_back = True

    def _newest_first(self, also: str = "") -> list[Path]:
        """The folders of the saved steps, and `also` those whose names begin so."""
        try:
            paths = sorted(self.folder.iterdir())  # glob would take an unreadable folder for empty
        except (FileNotFoundError, NotADirectoryError):
            return []
        steps = {path: path.name.removeprefix(also) for path in paths}
        return sorted((p for p in paths if steps[p].isdecimal()), key=lambda p: -int(steps[p]))

    def latest(self, set_aside: bool = False) -> Checkpoint | None:
        """The newest whole checkpoint. `set_aside` renames damaged ones, to free their steps.

        One that was set aside is tried again, since an older wordlab did that to whole ones too.
        """
        found, damaged = None, []
        for path in self._newest_first(also=_SET_ASIDE):
            try:
                found = read_checkpoint(path)
                break
            except DamagedError as damage:
                if path.name.isdecimal():
                    log.warning("%s. Going back to the one before it, or to the start.", damage)
                    damaged.append(path)
        for old in damaged if set_aside and hosts.is_primary() else ():
            aside = old.with_name(_SET_ASIDE + old.name)
            if found and aside == path:  # the only whole copy of this step
                continue
            shutil.rmtree(aside, ignore_errors=True)
            old.rename(aside)
        return found

    def best(self, members: int | slice = slice(None)) -> PyTree:
        """The final weights of the members that did not fail, and the frozen ones."""
        weights, note = self._trained()
        count = len(leaves[0]) if (leaves := jax.tree.leaves(weights)) else 1
        if not isinstance(members, slice) and not 0 <= members < count:
            raise InputError(
                f"{self.folder.parent} has {count} member(s), so member cannot be {members}."
            )
        weights = jax.tree.map(lambda x: x[members], weights)
        try:
            return with_frozen(weights, note, lambda name: read_checkpoint(self.folder / name))
        except DamagedError as damage:
            raise InputError(
                f"{damage}. Restore {self.folder / FROZEN} from a backup. Or call the same fit"
                " again, which writes it anew; in a run, delete result.json and --resume it."
            ) from damage

    def _trained(self) -> tuple[PyTree, dict[str, Any]]:
        """The final weights that were trained, from `best` or else the last step, and its note."""
        try:
            best = read_checkpoint(self.folder / BEST)
            return weights_in(best), best.note
        except DamagedError as damage:
            log.warning("%s. Looking for the same weights in the last step's.", damage)
        if (last := self.latest()) and last.note["finished"]:
            rows = last.note.get("survivors", slice(None))
            return weights_in(last, lambda x: x[rows]), last.note
        raise InputError(
            f"{self.folder} has no whole copy of the final weights. Restore it from a backup, or"
            " delete the run's result.json and --resume it to train them again."
        )


def _read_back(path: Path) -> None:
    try:
        read_checkpoint(path)
    except DamagedError as damage:
        raise TrainingError(
            f"{damage}, though it was saved a moment ago. Train in a folder on another disk."
        ) from damage
