"""Where JAX computes, and where it keeps what it has compiled."""

import ctypes
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

import jax
import psutil
from platformdirs import user_cache_path

from wordlab.research.errors import InputError

T = TypeVar("T")

_BUSY = ("already in use", "resource busy", "lockfile", "busy or unavailable")
_INSTALL = {"gpu": 'pip install ".[cuda13]"', "tpu": 'pip install ".[tpu]"'}


def _reuse_freed_memory() -> None:
    """XLA frees its scratch memory after every step, and glibc hands large blocks straight back to
    the system. Faulting them in again can take 40% of a step, so let glibc keep up to 512 MB."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        for option, value in ((trim_threshold, 1 << 29), (mmap_threshold, 1 << 29), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def memory(devices: Sequence[jax.Device]) -> int:
    """The bytes that one of the devices has. Simulated ones share the machine's."""
    local = [device for device in devices if device.process_index == jax.process_index()]
    limit = ((local[0].memory_stats() if local else None) or {}).get("bytes_limit")
    return limit or psutil.virtual_memory().total // max(len(local), 1)


def ran_out_of_memory(error: BaseException) -> bool:
    signs = ("RESOURCE_EXHAUSTED", "Out of memory")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def available(kind: str | None) -> tuple[jax.Device, ...]:
    try:
        return tuple(jax.devices(kind))
    except RuntimeError as error:
        cause = str(error).lower()
        busy = any(sign in cause for sign in _BUSY)
        if busy and "cuda" in cause and "tpu" not in cause:
            raise InputError(
                "Another process holds the GPU. End it, or pick another with CUDA_VISIBLE_DEVICES."
                " For the CPU, set JAX_PLATFORMS=cpu."
            ) from error
        if busy:
            raise InputError(
                "Another process holds the TPU, and only one can. In a notebook that is its own"
                " kernel, once it has used JAX: restart it, and then either leave JAX to"
                " `!wordlab`, or call wordlab from Python. For the CPU, set JAX_PLATFORMS=cpu."
            ) from error
        install = _INSTALL.get(kind or "", "unset JAX_PLATFORMS")
        raise InputError(
            f"JAX finds no {kind or 'device'} here. If the machine has one, run `{install}`"
            " in wordlab's folder; otherwise leave out --device."
        ) from error


def first_as_default(devices: Sequence[jax.Device]) -> AbstractContextManager[object]:
    """Compute on this host's first of these, if there is one, where nothing else is said."""
    here = [device for device in devices if device.process_index == jax.process_index()]
    return jax.default_device(here[0]) if here else nullcontext()


def on_cpu() -> AbstractContextManager[object]:
    """Compute in the host's memory, unless JAX was told to leave the CPU alone."""
    try:
        return jax.default_device(jax.local_devices(backend="cpu")[0])
    except RuntimeError:
        return nullcontext()


@contextmanager
def using(kind: str | None) -> Iterator[tuple[jax.Device, ...]]:
    """Every host's devices of a kind, or of JAX's choice. This host's first is the default.

    Products are in true float32, which on an accelerator they are not unless asked. A training
    step may ask for less: see `precision.py`.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(user_cache_path("wordlab") / "jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    _reuse_freed_memory()
    found = available(kind)
    with first_as_default(found), jax.default_matmul_precision("highest"):
        yield found


def in_any_thread(function: Callable[..., T]) -> Callable[..., T]:
    """The function, with this thread's default device and precision, which no other inherits."""
    device, precision = (
        jax.config.values[f"jax_default_{x}"] for x in ("device", "matmul_precision")
    )

    def call(*arguments: object) -> T:
        with jax.default_device(device), jax.default_matmul_precision(precision):
            return function(*arguments)

    return call
