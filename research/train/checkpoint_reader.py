"""What a checkpoint holds, and a shortcut to the final weights for predicting.

The shortcut spares the imports of JAX and Orbax, which take long, by reading Orbax's files with
TensorStore. Their layout is Orbax's own affair, so where the shortcut fails, Orbax is asked.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore

FOLDER = "checkpoints"
BEST = "best"
FROZEN = "frozen"
"""The checkpoint of the weights that are not trained. The others' notes have its hash."""
NUMBERED = "numbered"
"""In a note, the paths that end in a dictionary's whole-number key, as NNX's lists have."""
SHARDS = "shards"
"""The folder of the arrays that were saved in shards. The note has their shapes and checksums."""
_NO_ARRAYS = "no_arrays"

Arrays = dict[str, np.ndarray]
"""Each under its path in the tree, such as `weights/dense/kernel`."""

Saved = tuple[Arrays, dict[str, Any]]
"""A checkpoint's arrays and its note."""


class DamagedError(Exception):
    """A checkpoint lacks a file, or is not what was written."""


def is_committed(path: Path) -> bool:
    """Whether a checkpoint's save came to its end. Orbax 0.11 noted that only in the metadata."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, AttributeError):
        if any(file.name == "commit_success.txt" for file in path.iterdir()):
            return True
        metadata = json.loads((path / "_CHECKPOINT_METADATA").read_bytes())
        return bool(metadata.get("commit_timestamp_nsecs"))
    return False


def is_unfinished(path: Path) -> bool:
    """Whether a folder among the checkpoints is one that is being written, or was cut short."""
    is_ours = path.name.isdecimal() or path.name in (BEST, FROZEN)
    return ".orbax-checkpoint-" in path.name or (is_ours and not is_committed(path))


def checksum(block: np.ndarray, corner: Sequence[int] | None = None) -> int:
    """Of an array, or of its block that begins at a `corner`. However an array is cut, its blocks'
    checksums add up to its own, modulo 2**64. SHA-256 would need all the bytes in one place.

    It is the sum of the 32-bit words, each times a random odd factor for its place on each axis.
    So a change to one word always shows, and any other all but surely does.
    """
    total = np.ascontiguousarray(block).view(f"u{min(block.itemsize, 4)}")
    starts = list(corner or [0] * total.ndim)
    starts[-1] *= block.itemsize // total.itemsize
    for axis, start in reversed(list(enumerate(starts))):
        stream = hashlib.shake_128(bytes([axis])).digest(8 * (start + total.shape[-1]))
        total = np.einsum("...i,i", total, np.frombuffer(stream, "<u8")[start:] | np.uint64(1))
    return int(total)


def require_checksums(note: Mapping[str, Any], sums: Mapping[str, int]) -> None:
    if any(total % 2**64 != note[SHARDS][name]["checksum"] for name, total in sums.items()):
        raise DamagedError("its hash does not match")


def digest_arrays(
    arrays: Mapping[str, Any], note: Any = None, fetch: Callable[[Any], np.ndarray] = np.asarray
) -> str:
    """SHA-256 of the names, types, shapes and bytes. It holds one fetched array at a time."""
    sha = hashlib.sha256(json.dumps(note, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        sha.update(f"{name} {array.dtype} {array.shape}".encode())
        sha.update(np.ascontiguousarray(fetch(array)).reshape(-1).view(np.uint8).data)
    return sha.hexdigest()


def pack(arrays: Arrays, note: dict[str, Any]) -> tuple[Arrays, dict[str, Any]]:
    """The arrays and the JSON to store. Orbax refuses an empty array, so a zero stands in."""
    empty = {name: array.shape for name, array in arrays.items() if not array.size}
    stored = arrays | {name: np.zeros(1, arrays[name].dtype) for name in empty}
    saved = {"sha256": digest_arrays(arrays, note), "note": json.dumps(note), "empty": empty}
    return stored or {_NO_ARRAYS: np.zeros(1)}, saved


def unpack(stored: Arrays, saved: Any) -> Saved:
    """What `pack` was given. Neither Orbax nor TensorStore notices a flipped bit: the hash does."""
    arrays = {name: array for name, array in stored.items() if name != _NO_ARRAYS}
    try:
        for name, shape in saved.get("empty", {}).items():
            arrays[name] = arrays[name][:0].reshape(shape)
        note = json.loads(saved["note"])
        whole = digest_arrays(arrays, note) == saved["sha256"]
    except (AttributeError, LookupError, TypeError, ValueError):
        whole = False
    if not whole:
        raise DamagedError("its hash does not match")
    return arrays, note


def unmerged_store(arrays: Path) -> Path | None:
    """Where the arrays are if Orbax skipped its last step, which it does in a path with `[`."""
    store = arrays / "ocdbt.process_0"
    return store if store.is_dir() and not (arrays / "manifest.ocdbt").exists() else None


def unflatten(
    arrays: Arrays,
    name: str,
    pick: Callable[[Any], Any] = lambda array: array,
    numbered: Collection[str] = (),
) -> Any:
    """The arrays saved under a name, as nested dictionaries; None if there are none."""
    tree: dict[Any, Any] = {}
    for path, array in arrays.items():
        if (names := path.split("/"))[0] == name:
            *keys, last = (
                int(key) if "/".join(names[: n + 1]) in numbered else key
                for n, key in enumerate(names)
            )
            branch = tree
            for key in keys:
                branch = branch.setdefault(key, {})
            branch[last] = pick(array)
    return tree.get(name)


def merged(weights: Any, frozen: Any) -> Any:
    """Nested dictionaries with the arrays of both, none of them copied. Either may be None."""
    if weights is None or frozen is None:
        return frozen if weights is None else weights
    if not isinstance(frozen, Mapping):
        return weights
    return {key: merged(weights.get(key), frozen.get(key)) for key in {**frozen, **weights}}


def weights_in(saved: Saved, pick: Callable[[Any], Any] = lambda array: array) -> Any:
    """The weights that one checkpoint holds."""
    arrays, note = saved
    return unflatten(arrays, "weights", pick, set(note.get(NUMBERED, ())))


def with_frozen(weights: Any, note: Mapping[str, Any], read: Callable[[str], Saved]) -> Any:
    """Add the frozen weights that a checkpoint's note asks for. They have no axis of members."""
    if FROZEN not in note:
        return weights
    if (frozen := read(FROZEN))[1].get(FROZEN) != note[FROZEN]:
        raise DamagedError("The frozen weights are those of another training")
    return merged(weights, weights_in(frozen))


def _read_arrays(folder: Path) -> Arrays:
    leaves = json.loads((folder / "_METADATA").read_bytes())["tree_metadata"].values()
    names = [leaf["key_metadata"][0]["key"] for leaf in leaves]
    base = {"driver": "file", "path": f"{(unmerged_store(folder) or folder).resolve()}/"}
    files: Any = {"driver": "ocdbt", "base": base}
    store = tensorstore.KvStore.open(files).result()
    parts = [(store / f"{name}/").spec(retain_context=True) for name in names]
    opening = [tensorstore.open({"driver": "zarr"}, kvstore=part) for part in parts]
    reading = [array.result().read() for array in opening]
    return {name: array.result() for name, array in zip(names, reading, strict=True)}


def quick_weights(run: Path, member: int) -> Any:
    """A member's final weights, or None if the shortcut does not lead to them."""

    def read(name: str) -> Saved:
        path = run / FOLDER / name
        saved = json.loads((path / "note/metadata").read_bytes())
        arrays, note = unpack(_read_arrays(path / "arrays"), saved)
        joined = _read_arrays(path / SHARDS) if SHARDS in note else {}
        require_checksums(note, {name: checksum(joined[name]) for name in note.get(SHARDS, ())})
        return arrays | joined, note

    try:
        best = read(BEST)
        return with_frozen(weights_in(best, lambda array: array[member]), best[1], read)
    except Exception:  # whatever it was, Orbax will either read the files or give the cause
        return None
