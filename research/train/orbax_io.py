"""One checkpoint's files: named arrays and a JSON note, which Orbax writes and reads.

The first host writes the arrays that it holds whole, under one SHA-256 with the note. Of the others
each host writes its own shards, and the note has their checksums.

The folder may be a mounted bucket. So a checkpoint is written in place, with a last file that says
it is whole, and nothing takes a lock of the system or renames a folder.
"""

import errno
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from wordlab.research.errors import TrainingError
from wordlab.research.files import files_under
from wordlab.research.train import hosts
from wordlab.research.train.checkpoint_reader import (
    FOLDER,
    SHARDS,
    DamagedError,
    Saved,
    checksum,
    is_committed,
    pack,
    require_checksums,
    unmerged_store,
    unpack,
)
from wordlab.research.train.orbax_noise import hide_stray_tracebacks

Like = Mapping[str, jax.ShapeDtypeStruct]
"""By name, the arrays whose shards are to be read straight onto the devices of their `sharding`."""

_BAD_CONTENT = re.compile(
    r"\b(DATA_LOSS|NOT_FOUND|OUT_OF_RANGE|FAILED_PRECONDITION): |Error decoding"
)
"""How TensorStore reports a wrong checksum, a missing file, and one that is cut short."""


def in_shards(array: Any) -> bool:
    """Whether the run's devices share out this array, or one that is to be like it."""
    sharding = getattr(array, "sharding", None)
    if sharding is None or sharding.is_fully_replicated or not array.size:
        return False
    return jax.process_count() == 1 or not sharding.is_fully_addressable


def _own_checksums(arrays: Mapping[str, Any]) -> dict[str, int]:
    """This host's part of the checksum of each array that is in shards."""
    return {
        name: sum(
            checksum(np.asarray(shard.data), [axis.start or 0 for axis in shard.index])
            for shard in array.addressable_shards
            if shard.replica_id == 0
        )
        for name, array in arrays.items()
        if in_shards(array)
    }


def _summed(parts: list[dict[str, int]]) -> dict[str, int]:
    return {name: sum(part[name] for part in parts) % 2**64 for name in parts[0]}


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """An error and those that led to it, since Orbax wraps some in its own."""
    while error:
        yield error
        error = error.__cause__


def system_cause(error: BaseException) -> str | None:
    """What the system refused, such as "No space left on device". A missing file is no refusal."""
    for link in _chain(error):
        if isinstance(link, MemoryError):
            return os.strerror(errno.ENOMEM)
        found = re.search(r"(?:OS error |os_error_code=')(\d+)", str(link))  # from TensorStore
        code = int(found[1]) if found else getattr(link, "errno", None)
        if code and code != errno.ENOENT:
            return os.strerror(code)
    return None


def summary(error: BaseException) -> str:
    """The cause, in one line."""
    return system_cause(error) or f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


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


def _use_lock_files() -> None:
    """TensorStore's threads then take turns by creating a file, and not by `flock`.

    Orbax has no option for that, and reads these defaults in the background too, so they stay set.
    """
    defaults = sys.modules[ocp.serialization.ts_utils.get_ts_context.__module__]
    for name in "_BASE_TS_CONTEXT", "_DEFAULT_OCDBT_TS_CONTEXT":
        getattr(defaults, name, {})["file_io_locking"] = {"mode": "lockfile"}


@contextmanager
def writing(
    path: Path, arrays: Mapping[str, Any], note: dict[str, Any], background: bool
) -> Iterator[None]:
    """A save that has taken its arrays when the block begins, and is on disk when that ends.

    Every host must call it. Compressing would save little, and take twice the time and memory.
    """
    hide_stray_tracebacks()
    _use_lock_files()
    items: dict[str, Any] = {}
    if split := {name: x for name, x in arrays.items() if in_shards(x)}:
        sums = _summed(hosts.gathered(_own_checksums(split)))
        listed = {name: {"shape": x.shape, "checksum": sums[name]} for name, x in split.items()}
        note, items[SHARDS] = note | {SHARDS: listed}, ocp.args.PyTreeSave(split)
    whole, saved = pack({k: np.asarray(x) for k, x in arrays.items() if k not in split}, note)
    items["arrays"] = ocp.args.PyTreeSave(whole)
    layout = {"use_ocdbt": True, "use_zarr3": False, "use_compression": False}
    handlers = ocp.DefaultCheckpointHandlerRegistry()
    for item in items:
        handlers.add(item, ocp.args.PyTreeSave, ocp.PyTreeCheckpointHandler(**layout))
    in_place: Any = {"temporary_path_class": ocp.path.atomicity.CommitFileTemporaryPath}
    handler = ocp.CompositeCheckpointHandler(
        handler_registry=handlers, composite_options=ocp.CompositeOptions(**in_place)
    )
    writer: Any = (ocp.AsyncCheckpointer if background else ocp.Checkpointer)(handler, **in_place)
    path.parent.mkdir(parents=True, exist_ok=True)
    with _plainly_named(path.parent) as folder, ExitStack() as finishing:
        content = ocp.args.Composite(**items, note=ocp.args.JsonSave(saved))
        writer.save(folder / path.name, content, force=True)
        if background:
            finishing.enter_context(closing(writer))
            finishing.callback(writer.wait_until_finished)
        yield


def _restore(path: Path, like: Like) -> Saved:
    """Each host reads on its own, so that none waits for another that has failed."""
    hide_stray_tracebacks()
    if not is_committed(path):
        raise DamagedError("it is missing, or its save was cut short")
    this = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=this, active_processes={this})

    def item(folder: Path, handler: Any, **options: Any) -> Any:
        with closing(ocp.Checkpointer(handler, multiprocessing_options=alone)) as reader:
            return reader.restore(folder, **options)

    def arrays(folder: Path, **options: Any) -> dict[str, Any]:
        with ExitStack() as scratch:
            if store := unmerged_store(folder):
                folder = Path(scratch.enter_context(TemporaryDirectory()))
                for file in files_under(store):
                    (copy := folder / file.relative_to(store)).parent.mkdir(exist_ok=True)
                    shutil.copyfile(file, copy)
                shutil.copyfile(store.parent / "_METADATA", folder / "_METADATA")
            handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
            return item(folder, handler, **options)

    def destination(name: str, shape: list[int]) -> Any:
        if in_shards(wanted := like.get(name)) and wanted and wanted.shape == tuple(shape):
            return ocp.ArrayRestoreArgs(restore_type=jax.Array, sharding=wanted.sharding)
        return ocp.RestoreArgs(restore_type=np.ndarray)

    with _plainly_named(path) as folder:
        saved = item(folder / "note", ocp.JsonCheckpointHandler())
        whole, note = unpack(
            {k: np.asarray(x) for k, x in arrays(folder / "arrays").items()}, saved
        )
        places = {name: destination(name, x["shape"]) for name, x in note.get(SHARDS, {}).items()}
        split = arrays(folder / SHARDS, restore_args=places) if places else {}
    require_checksums(note, {k: checksum(split[k]) for k in places if not in_shards(split[k])})
    return whole | split, note


def _damage(error: BaseException, path: Path, like: Like) -> str | None:
    """What is wrong with the files, if an error shows that they are not as they were written."""
    if system_cause(error):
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
                _restore(other, like)
                return "a file is changed"
    return None


def _read(path: Path, like: Like) -> Saved:
    """Raises `DamagedError` only for damage, and `TrainingError` for what may pass.

    Orbax takes a file that it cannot look at for a missing one. So damage counts only if every
    file can be read, and a second attempt then finds damage too.
    """
    try:
        try:
            return _restore(path, like)
        except Exception as error:
            if not _damage(error, path, like):
                raise
        for file in files_under(path):
            with file.open("rb") as content:
                while content.read(2**20):
                    pass
        return _restore(path, like)
    except Exception as error:
        if damage := _damage(error, path, like):
            raise DamagedError(f"Checkpoint {path} is damaged: {damage}") from error
        remedy = "Try again once that is mended."
        if not system_cause(error):
            remedy = (
                "Try again, with the orbax-checkpoint that wrote it, or move that folder away to go"
                " back to the checkpoint before it."
            )
        raise TrainingError(
            f"Could not read {path}: {summary(error)}. No checkpoint was changed. {remedy}"
        ) from error


def read_whole(path: Path) -> Saved:
    """Into this host's memory, without the others."""
    return _read(path, {})


def read_together(path: Path, like: Like) -> Saved:
    """Every host must call it. Each checks the shards that it has read, and all end alike."""
    failure: Exception | None = None
    try:
        arrays, note = _read(path, like)
    except (DamagedError, TrainingError) as error:
        arrays, failure = {}, error
    told = hosts.gathered([type(failure).__name__, str(failure), _own_checksums(arrays)])
    for kind in TrainingError, DamagedError:
        for name, message, _ in told:
            if name == kind.__name__:
                raise failure if isinstance(failure, kind) else kind(message)
    try:
        require_checksums(note, _summed([sums for *_, sums in told]))
    except DamagedError as damage:
        raise DamagedError(f"Checkpoint {path} is damaged: {damage}") from None
    return arrays, note
