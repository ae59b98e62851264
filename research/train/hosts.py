"""Several processes as one run. All compute the same, on their own devices; the first writes."""

import hashlib
import ipaddress
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

AUTO = "auto"
_CHUNKS_BETWEEN_POLLS = 16
_SECONDS_OF_SILENCE = 60


def join(coordinator: str, count: int | None, number: int | None, seconds: int) -> None:
    """Wait for all processes. With `auto`, JAX asks the cluster for the address and the numbers."""
    if jax.distributed.is_initialized():
        return
    patience: dict[str, Any] = {
        "initialization_timeout": seconds,
        "heartbeat_timeout_seconds": _SECONDS_OF_SILENCE,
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


def leading() -> bool:
    return jax.process_index() == 0


def lost_one(error: Exception) -> bool:
    signs = ("gloo", "nccl", "unavailable", "deadline_exceeded")
    return jax.process_count() > 1 and any(sign in str(error).lower() for sign in signs)


def agree(text: str) -> bool:
    """Whether every host gives the same text."""
    if jax.process_count() == 1:
        return True
    marks = process_allgather(np.frombuffer(hashlib.sha256(text.encode()).digest(), np.uint8))
    return bool((marks == marks[0]).all())


def anyone(wish: bool) -> bool:
    return wish if jax.process_count() == 1 else bool(process_allgather(np.int32(wish)).any())


def polled(wish: Callable[[], bool]) -> Callable[[], bool]:
    """One host's wish is everyone's, from the same call on. Asking stalls them, so it is rare."""
    if jax.process_count() == 1:
        return wish
    calls = itertools.count()
    return lambda: next(calls) % _CHUNKS_BETWEEN_POLLS == 0 and anyone(wish())
