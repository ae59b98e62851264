"""Several processes as one run. All compute the same, on their own devices."""

import hashlib
import ipaddress
import itertools
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from wordlab.research.errors import TrainingError

AUTO = "auto"
_CHUNKS_BETWEEN_POLLS = 16
_HEARTBEAT_SECONDS = 60


def initialize(coordinator: str, count: int | None, number: int | None, seconds: int) -> None:
    """Wait for all processes. With `auto`, JAX asks the cluster for the address and the numbers."""
    if jax.distributed.is_initialized():
        return
    patience: dict[str, Any] = {
        "initialization_timeout": seconds,
        "heartbeat_timeout_seconds": _HEARTBEAT_SECONDS,
    }
    if coordinator == AUTO:
        jax.distributed.initialize(**patience)
        return
    jax.distributed.initialize(
        coordinator, count, number, cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if _is_loopback(coordinator) else None,
        **patience,
    )  # fmt: skip


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_primary() -> bool:
    """Whether this is the first host, which writes all but the others' shards."""
    return jax.process_index() == 0


def place() -> tuple[int, int]:
    """This host's number, and how many there are."""
    return jax.process_index(), jax.process_count()


def is_connection_error(error: Exception) -> bool:
    signs = ("gloo", "nccl", "unavailable", "deadline_exceeded")
    return jax.process_count() > 1 and any(sign in str(error).lower() for sign in signs)


def all_equal(text: str) -> bool:
    """Whether every host gives the same text."""
    if jax.process_count() == 1:
        return True
    hashes = process_allgather(np.frombuffer(hashlib.sha256(text.encode()).digest(), np.uint8))
    return bool((hashes == hashes[0]).all())


def any_true(condition: bool) -> bool:
    """Whether the condition holds on any host. Every host must ask."""
    if jax.process_count() == 1:
        return condition
    return bool(process_allgather(np.int32(condition)).any())


def gathered(value: Any) -> list[Any]:
    """Each host's value, which JSON must be able to hold. Every host must ask."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = int(process_allgather(np.int32(len(text))).max())
    rows = process_allgather(np.frombuffer(text.ljust(longest), np.uint8))
    return [json.loads(row.tobytes()) for row in rows]


def from_first(value: Any) -> Any:
    """The first host's value, which JSON must be able to hold. Every host must ask."""
    return gathered(value)[0]


@contextmanager
def failing_together() -> Iterator[None]:
    """If the block raises on one host, it does on all, so that none waits for another."""
    try:
        yield
    except BaseException:
        any_true(True)
        raise
    if any_true(False):
        raise TrainingError("A function that was given to fit failed on another host.")


def polled(condition: Callable[[], bool]) -> Callable[[], bool]:
    """Ask `any_true` of a condition, but only on some calls, since that stalls every host."""
    if jax.process_count() == 1:
        return condition
    calls = itertools.count()
    return lambda: next(calls) % _CHUNKS_BETWEEN_POLLS == 0 and any_true(condition())
