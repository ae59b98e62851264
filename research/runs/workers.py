"""Labelling chunks of texts: in this process, or on the workers of a Dask cluster."""

import gc
import hashlib
import json
import logging
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import lru_cache, partial
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import pandas as pd

from wordlab.research.data.io.parts import file_digest
from wordlab.research.errors import InputError, TrainingError
from wordlab.research.files import files_under
from wordlab.research.version import __version__

Predict = Callable[[list[str]], pd.DataFrame]

_CONNECT_SECONDS, _JOIN_SECONDS, _REJOIN_SECONDS = 10, 15, 60
_LOCAL = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick": {"interval": "1s", "limit": "1h", "cycle": "5s"},
    # Dask would have glibc hand back all freed memory at once, and JAX takes most of a GPU.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    "distributed.nanny.environ.XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
_one_at_a_time = threading.Lock()
"""A worker's threads share its model and its loggers."""


def model_digest(folder: Path) -> str:
    """A hash of the files that hold a model, and not of any outputs beside them."""
    files = [
        path
        for path in files_under(folder)
        if path.suffix in (".npz", ".npy", ".safetensors")
        or path.name in ("classifier.json", "encoder.json")
        or "checkpoints" in path.relative_to(folder).parts
    ]
    return hashlib.sha256("".join(map(file_digest, files)).encode()).hexdigest()


def answered(predict: Predict, texts: bytes) -> bytes:
    """From texts to their columns and warnings. As JSON, they are cheap to send and to store."""
    logger, handler = logging.getLogger("wordlab.research"), BufferingHandler(sys.maxsize)
    before = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [handler], False
    try:
        frame = predict(json.loads(texts))
    finally:
        logger.handlers, logger.propagate = before
    columns = frame.astype(object).where(frame.notna(), None).to_numpy().T.tolist()
    notes = [(record.levelno, record.msg, record.args) for record in handler.buffer]
    return json.dumps([columns, notes], default=str).encode()


@dataclass(frozen=True)
class RemoteModel:
    """What a worker is sent with each chunk. It loads the model once for each `key`."""

    load: Callable[[], Predict] = field(compare=False)
    folder: Path
    digest: str
    key: str
    """It stands for the model, the flags and the version."""
    device: str | None
    version: str = __version__

    def check(self, with_model: bool = True) -> None:
        if self.version != __version__:
            raise InputError(f"it has wordlab {__version__}")
        if with_model and model_digest(self.folder) != self.digest:
            raise InputError("it has another model there")

    def on_device(self) -> Any:
        if not self.device and "jax" not in sys.modules:
            return nullcontext()
        from wordlab.research.train import devices

        return devices.using(self.device)

    def __call__(self, texts: bytes) -> bytes:
        with _one_at_a_time:
            predict = _loaded(self)
            with self.on_device():
                return answered(predict, texts)


@lru_cache(maxsize=1)
def _loaded(model: RemoteModel) -> Predict:
    try:  # for a worker that joined late
        model.check()
    except (InputError, OSError) as error:
        raise _unfit("A worker", error, model) from error
    with model.on_device():
        predict = model.load()
    gc.freeze()  # or every collection walks through all the libraries
    return predict


def _unfit(who: str, error: Exception, model: RemoteModel) -> InputError:
    return InputError(
        f"{who} cannot predict ({error}). The scheduler and every worker need wordlab"
        f" {model.version}, and a worker needs the model at {model.folder}."
    )


class DaskWorkers:
    """A cluster that is ready for chunks. Dask gives a dead worker's chunks to another."""

    def __init__(self, client: Any, model: RemoteModel) -> None:
        self._client, self._model = client, model
        self.count = len(client.nthreads())

    def start(self, texts: bytes) -> Callable[[], bytes]:
        """Send a chunk. What it gives waits for the answer."""
        with _losses_explained():
            future = self._client.submit(self._model, texts, key=f"label-{uuid.uuid4().hex}")
        return partial(self._answer, future)

    def _answer(self, future: Any) -> bytes:
        last_seen = time.monotonic()
        with _losses_explained():
            while time.monotonic() - last_seen < _REJOIN_SECONDS:
                try:
                    return future.result(timeout=1)
                except TimeoutError:
                    if count := len(self._client.nthreads()):
                        self.count, last_seen = count, time.monotonic()
            raise ConnectionError(f"no worker for {_REJOIN_SECONDS} seconds")


@contextmanager
def _losses_explained() -> Iterator[None]:
    from distributed import KilledWorker
    from distributed.client import ClosedClientError

    try:
        yield
    except (KilledWorker, CancelledError, ClosedClientError, OSError, ImportError) as error:
        raise TrainingError(
            f"The workers or their scheduler failed ({error}). Check that they run, with wordlab"
            " and memory enough. The same command does the rest."
        ) from error


@contextmanager
def dask_workers(model: RemoteModel, count: int | None, address: str | None) -> Iterator[Any]:
    """So many processes on this machine, or else the workers of the scheduler at an address."""
    try:
        import dask
        from distributed import Client, LocalCluster
    except ImportError as error:
        raise InputError(
            '--workers and --scheduler need Dask. Install it with: pip install "wordlab[dask]"'
        ) from error
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # its errors are raised too
    with ExitStack() as stack:
        if count:
            stack.enter_context(dask.config.set(_LOCAL))
            cluster = LocalCluster(
                n_workers=count, threads_per_worker=1, memory_limit=None, host="127.0.0.1",
                dashboard_address="127.0.0.1:0", scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )  # fmt: skip
            client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
            client.run(_ignore_interrupts)
        else:
            try:
                client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError, TypeError) as error:
                raise InputError(
                    f"No Dask scheduler answers at {address} ({error}). Give the address that"
                    " `dask scheduler` prints, or use --workers on this machine."
                ) from error
            _check_cluster(stack.enter_context(client), model)
        yield DaskWorkers(client, model)


def _ignore_interrupts() -> None:
    """Ctrl-C reaches the workers too, but it is for the command to stop them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _check_cluster(client: Any, model: RemoteModel) -> None:
    address = client.scheduler.address
    try:
        client.wait_for_workers(1, timeout=_JOIN_SECONDS)
    except TimeoutError as error:
        raise InputError(
            f"The scheduler at {address} has no workers. Start some with: dask worker {address}"
        ) from error
    try:
        client.run_on_scheduler(model.check, False)
        client.run(model.check)
    except Exception as error:  # whatever importing wordlab raises there
        raise _unfit(f"The cluster at {address}", error, model) from error
