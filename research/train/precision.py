"""What `--precision` changes in a training step. Evaluation and prediction stay in float32.

A module takes it as its `dtype`. For float32 products, the loop asks the device for its fast ones.
"""

import logging
from collections.abc import Callable
from functools import wraps
from typing import Literal, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

log = logging.getLogger(__name__)

Precision = Literal["auto", "float32", "bfloat16"]
P = ParamSpec("P")
T = TypeVar("T")


def compute_dtype(precision: Precision) -> np.dtype:
    """The `dtype` of the modules that are trained."""
    if precision != "bfloat16":
        return jnp.dtype("float32")
    device = jax.config.values["jax_default_device"] or jax.local_devices()[0]
    if not has_bfloat16(device):
        log.warning(
            "A %s has no bfloat16, so it trains as with --precision auto.", device.device_kind
        )
        return jnp.dtype("float32")
    return jnp.dtype("bfloat16")


def has_bfloat16(device: jax.Device) -> bool:
    """NVIDIA's cards have it from compute capability 8 on: not a T4 or a V100."""
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return not major.isdecimal() or int(major) >= 8


def with_exact_products(function: Callable[P, T]) -> Callable[P, T]:
    """The function, with true float32 products, which an accelerator takes only when asked."""

    @wraps(function)
    def exact(*arguments: P.args, **named: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **named)

    return exact


def with_fast_products(step: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """The step, with its float32 products in bfloat16 on a TPU and in TF32 on a GPU.

    A CPU has no faster product, and one that names its own precision keeps it.
    """

    def fast(*arguments: PyTree) -> PyTree:
        with jax.default_matmul_precision("bfloat16"):
            return step(*arguments)

    return fast
