"""A folder's record of all that decides a user's training, so that a resume is of the same one."""

import json
import logging
import math
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from wordlab.research import shards
from wordlab.research.errors import InputError
from wordlab.research.files import write_json
from wordlab.research.train import hosts
from wordlab.research.train.checkpoint import digest
from wordlab.research.train.checkpoint_reader import FOLDER
from wordlab.research.train.checks.batch_function import BatchFunction
from wordlab.research.train.checks.grain_batches import is_dataset
from wordlab.research.train.checks.mapped import is_mapped, sample
from wordlab.research.train.job import Job
from wordlab.research.train.options import Options
from wordlab.research.train.state import key_data
from wordlab.research.train.tracing import program_hash, trace
from wordlab.research.version import __version__

log = logging.getLogger(__name__)

MANIFEST = "fit.json"
_HASHED = {
    "data": "the data",
    "validation": "the validation data",
    "fixed": "the starting weights or other fixed arrays",
    "program": "the model, the loss or the optimiser",
}


def _hashed(tree: PyTree, as_on_device: bool = True) -> str:
    """By default, of the types that a step sees, so that NumPy's and JAX's arrays are alike."""

    def array(x: Any) -> Any:
        if shards.is_split(x):
            return x
        x = np.asarray(x)
        return x.astype(jax.dtypes.canonicalize_dtype(x.dtype), copy=False) if as_on_device else x

    with np.errstate(over="ignore"):
        return digest(jax.tree.map(array, key_data(tree)))


class Manifest:
    """Of one job, at `path`. Of a function or a dataset only the first batch counts, and of a
    memory-mapped array a sample."""

    def __init__(self, path: Path, job: Job, data: Any, options: Options) -> None:
        self._path, self._job, settings = path, job, job.settings
        drawn = callable(data) or is_dataset(data)
        self._arrays = {
            "data": job.batch_at(job.seeds[0], 0) if job.batch_at and drawn else data,
            "validation": settings.validation,
            "fixed": job.fixed,
        }
        sampled = [name for name in ("data", "validation") if is_mapped(self._arrays[name])]
        program = None
        with suppress(Exception):  # such as a kernel that a CPU lacks. The loop reports a fault
            program = program_hash(trace(job))
        libraries = {name: version(name) for name in ("jax", "flax", "optax")}
        self._content = {
            "format": 1,
            "seeds": list(job.seeds),
            "steps": int(settings.steps),
            "batch_size": int(options.get("batch_size", 32)),
            "evaluate_every": int(settings.periods[0]),
            "log_every": int(settings.periods[1]),
            "hyper": {
                k: float(x) if math.isfinite(x) else str(x) for k, x in settings.hyper.items()
            },
            "monitor": options.get("monitor"),
            "mode": options.get("mode"),
            "patience": settings.stopping.patience and int(settings.stopping.patience),
            **{name: self._hash(name, sampled) for name in self._arrays},
            "sampled": sampled,
            "program": program,
            "versions": {"wordlab": __version__, **libraries},
        }

    def _hash(self, name: str, sampled: list[str], as_on_device: bool = True) -> str:
        tree = self._arrays[name]
        return _hashed(sample(tree) if name in sampled else tree, as_on_device)

    def write(self) -> None:
        if hosts.is_primary():
            write_json(self._path, self._content)

    def changes(self, copy: bytes | None = None) -> str:
        """How this training differs from the one in the file, or in a `copy` of it, if at all."""
        saved, now = self._read(copy or self._path.read_bytes()), self._content
        if (sampled := saved.get("sampled", [])) != now["sampled"]:
            now = now | {name: self._hash(name, sampled) for name in self._arrays}
            now["sampled"] = sampled
        differing = [name for name, value in now.items() if saved.get(name, value) != value]
        for name in self._arrays.keys() & differing:  # version 0.2 hashed the types as given
            if saved[name] == self._hash(name, sampled, as_on_device=False):
                differing.remove(name)
        if "data" in differing and isinstance(self._job.batch_at, BatchFunction):
            self._job.batch_at.require_pure(self._job.settings.steps)
        if "versions" in differing:  # other versions may compile the same model differently
            log.warning(
                "%s began with other versions: is it the same model and optimiser?",
                self._job.folder,
            )
            differing = [name for name in differing if name not in ("versions", "program")]
        return "; ".join(
            f"{_HASHED[n]} changed" if n in _HASHED else f"{n} was {saved[n]}, not {now[n]}"
            for n in differing
        )

    def _read(self, content: bytes) -> dict[str, Any]:
        with suppress(ValueError):
            saved = json.loads(content)
            if isinstance(saved, dict) and saved.keys() >= {*_HASHED}:
                return saved
        raise InputError(
            f"{self._path} is cut off or damaged, so fit cannot tell which training the folder"
            " holds. Restore it from a copy, or use another folder. load_weights still reads a"
            " finished training."
        )


def has_checkpoints(folder: Path) -> bool:
    """It lists the folder, since `glob` would take one that cannot be read for an empty one."""
    saved = folder / FOLDER
    return saved.is_dir() and any(path.is_dir() for path in saved.iterdir())
