"""The public `fit`: the loop for a user's own program, without a Config or the command line."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import jax
import numpy as np
from jaxtyping import PyTree

from wordlab.research.errors import LOWER_RATE, DivergedError, InputError
from wordlab.research.files import LOCK, PARTIAL, locked, user_path, write_json
from wordlab.research.train.batch_function import BatchFunction
from wordlab.research.train.checkpoint import Checkpoints, digest
from wordlab.research.train.checkpoint_reader import BEST, FOLDER
from wordlab.research.train.ensemble import Ensemble
from wordlab.research.train.history import Record
from wordlab.research.train.job import BatchAt, Fitted, Job, Settings
from wordlab.research.train.loop import Control, train
from wordlab.research.train.members import unstack
from wordlab.research.train.options import Options
from wordlab.research.train.sharding import Placement
from wordlab.research.train.state import Algorithm
from wordlab.research.train.tracing import program_hash, trace
from wordlab.research.train.user_job import divergence, user_job
from wordlab.research.version import __version__

log = logging.getLogger(__name__)

MANIFEST = "fit.json"
_HASHED = {
    "data": "the data",
    "validation": "the validation data",
    "fixed": "the starting weights or other fixed arrays",
    "program": "the model, the loss or the optimiser",
}


def fit(
    algorithm: Algorithm,
    data: BatchAt | PyTree = None,
    fixed: Any = None,
    settings: Settings | None = None,
    folder: str | PathLike[str] | None = None,
    seeds: Sequence[int] = (0,),
    *,
    devices: Sequence[jax.Device] = (),
    stop_after: int | None = None,
    on_record: Callable[[Record], object] = lambda record: None,
    **options: Unpack[Options],
) -> Fitted:
    """Train one model for each seed. It changes no setting of JAX or of the process.

    Args:
        algorithm: What one step does, such as `supervised(model, loss, optimizer)`.
        data: An array, or a tuple or dictionary of arrays, with a row for each example. Or a pure
            function `(seed, step) -> batch`. Or None, for an algorithm that makes its own data.
        fixed: Arrays that every step sees and none changes.
        settings: A `Settings`, in place of the options.
        folder: Where checkpoints and the history go. The same call again resumes it, and any other
            is refused. Without one, nothing is written.
        seeds: Each seeds one model's weights, dropout and order of examples.
        devices: They share the rows of each batch. By default, JAX's default device.
        stop_after: Pause at this step. It changes neither the schedule nor the final result.
        on_record: Called with each record of the history, such as `print`.
        **options: `steps` or `epochs`, `batch_size`, `validation`, `evaluate_every`, `log_every`,
            `save_every`, `monitor`, `mode`, `patience`, `hyper` and `vectorize`: see `Options`.
    """
    path = None if folder is None else user_path(folder)
    job = user_job(algorithm, data, fixed, settings, options, path, _checked_seeds(seeds))
    reported = 0

    def on_progress(step: int, history: Sequence[Record]) -> None:
        nonlocal reported
        for record in history[reported:]:
            on_record(record)
        reported = len(history)

    here = [device for device in devices if device.process_index == jax.process_index()]
    with (
        _locked_folder(job, path, _manifest(job, data, options)) if path else nullcontext(),
        jax.default_device(here[0]) if here else nullcontext(),
    ):
        try:
            fitted = train_job(
                job, Control(stop_after, on_progress=on_progress), Placement(tuple(devices))
            )
        except DivergedError as error:
            remedy = LOWER_RATE + (", in another folder." if path else ".")
            raise divergence(job, error.failures, remedy) from None
    for failure in fitted.failures.values():
        log.warning("%s That seed is left out of the result.", failure)
    return fitted


def train_job(
    job: Job,
    control: Control = Control(),  # noqa: B008 (it is frozen)
    placement: Placement = Placement(),  # noqa: B008 (it is frozen)
) -> Fitted:
    """Train a job whose folder needs no checking. It is an error if every seed diverges."""
    (fitted,) = train(Ensemble([job], placement), control)
    if not fitted.seeds:
        raise DivergedError(fitted.failures)
    return fitted


def _checked_seeds(seeds: Any) -> list[int]:
    given = np.asarray(seeds)
    whole = given.ndim == 1 and given.dtype.kind in "iu"
    if not (whole and 0 <= given.min() <= given.max() < 2**32 and len(set(given)) == len(given)):
        raise InputError(f"seeds must be different whole numbers, such as [0, 1], not {seeds!r}.")
    return given.tolist()


def _manifest(job: Job, data: Any, options: Options) -> dict[str, Any]:
    """All that decides the result. Of a function that makes batches, only the first counts."""

    def hashed(tree: PyTree) -> str:
        return digest(jax.tree.map(np.asarray, tree))

    settings = job.settings
    return {
        "format": 1,
        "seeds": job.seeds,
        "steps": int(settings.steps),
        "batch_size": int(options.get("batch_size", 32)),
        "evaluate_every": int(settings.periods[0]),
        "log_every": int(settings.periods[1]),
        "hyper": {name: float(value) for name, value in settings.hyper.items()},
        "monitor": options.get("monitor"),
        "mode": options.get("mode"),
        "patience": settings.stopping.patience and int(settings.stopping.patience),
        "data": hashed(job.batch_at(job.seeds[0], 0) if job.batch_at and callable(data) else data),
        "validation": hashed(settings.validation),
        "fixed": hashed(job.fixed),
        "program": program_hash(trace(job)),
        "versions": {"wordlab": __version__, **{n: version(n) for n in ("jax", "flax", "optax")}},
    }


@contextmanager
def _locked_folder(job: Job, folder: Path, manifest: dict[str, Any]) -> Iterator[None]:
    """Lock a folder that is new, or that holds this very training."""
    path, ours = folder / MANIFEST, (LOCK, PARTIAL, ".DS_Store")
    foreign = folder.is_file() or any(not p.name.startswith(ours) for p in folder.glob("*"))
    if foreign and not path.exists():
        raise InputError(f"{folder} holds something that fit did not write. Use an empty folder.")
    with locked(folder):
        if (folder / FOLDER).is_dir() and any((folder / FOLDER).iterdir()):  # glob hides errors
            saved = _read_manifest(path)
            if saved["data"] != manifest["data"] and isinstance(job.batch_at, BatchFunction):
                job.batch_at.require_pure(job.settings.steps)
            _require_same(folder, saved, manifest)
        else:
            write_json(path, manifest)
        yield


def _read_manifest(path: Path) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(saved := json.loads(path.read_bytes()), dict) and saved.keys() >= {*_HASHED}:
            return saved
    raise InputError(
        f"{path} is cut off or damaged, so fit cannot tell which training the folder holds. Restore"
        " it from a copy, or use another folder. load_weights still reads a finished training."
    )


def _require_same(folder: Path, saved: dict[str, Any], manifest: dict[str, Any]) -> None:
    differing = [name for name, value in manifest.items() if saved.get(name, value) != value]
    if "versions" in differing:  # other versions may compile the same model differently
        log.warning("%s began with other versions: is it the same model and optimiser?", folder)
        differing = [name for name in differing if name not in ("versions", "program")]
    changes = [
        f"{_HASHED[n]} changed" if n in _HASHED else f"{n} was {saved[n]}, not {manifest[n]}"
        for n in differing
    ]
    if changes:
        raise InputError(
            f"{folder} holds another training: {'; '.join(changes)}. Use another folder. To train"
            " on from its weights, get them with load_weights."
        )


def load_weights(folder: str | PathLike[str], member: int = 0) -> PyTree:
    """The final weights of one model, as `Fitted.weights` gives them.

    Args:
        folder: One that `fit` wrote, or a run's folder, or that of one of its stages.
        member: Which model, counting the seeds that did not fail from 0.
    """
    path = user_path(folder)
    checkpoints = Checkpoints(path)
    if not (checkpoints.folder / BEST).exists():
        inner = sorted(str(best.parents[1]) for best in path.glob(f"*/**/checkpoints/{BEST}"))
        remedy = (
            f"Name one of {', '.join(inner)}" if inner else "Check the path, or train to the end"
        )
        raise InputError(f"{path} has no final weights. {remedy}.")
    weights = checkpoints.best()
    if not 0 <= member < (count := len(jax.tree.leaves(weights)[0])):
        raise InputError(f"{path} has {count} member(s), so member cannot be {member}.")
    return unstack(weights, member)
