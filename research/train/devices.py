"""Where JAX computes, and where it keeps what it has compiled."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import jax
from platformdirs import user_cache_path

from research.errors import InputError

_INSTALL = {"gpu": 'pip install "jax[cuda13]"', "tpu": 'pip install "jax[tpu]"'}


def _reuse_freed_memory() -> None:
    """XLA frees its scratch memory after every step, and glibc hands large blocks straight back to
    the system. Faulting them in again can take 40% of a step, so let glibc keep up to 512 MB."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        for option, value in ((trim_threshold, 1 << 29), (mmap_threshold, 1 << 29), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


@contextmanager
def using(kind: str | None) -> Iterator[jax.Device]:
    """Compute on the first device of a kind, or on JAX's choice, with the compilation cache on."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(user_cache_path("wordlab") / "jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    _reuse_freed_memory()
    try:
        device = jax.devices(kind)[0]
    except RuntimeError as error:
        install = _INSTALL.get(kind or "", "unset JAX_PLATFORMS")
        raise InputError(
            f"JAX finds no {kind or 'device'} here. If the machine has one, run `{install}`;"
            " otherwise leave out --device."
        ) from error
    with jax.default_device(device):
        yield device
