"""What `--precision` changes in a training step. Evaluation and prediction stay in float32.

A module takes it as its `dtype`. For the products that belong to no module, such as those of a
loss over a large vocabulary, the loop asks the device for its fast ones.
"""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

Precision = Literal["float32", "bfloat16"]


def compute_dtype(precision: Precision) -> np.dtype:
    """The `dtype` of the modules that are trained."""
    return jnp.dtype(precision)


def in_bfloat16(step: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """The step, with its float32 products in bfloat16 on a TPU and in TF32 on a GPU.

    A CPU has no faster product, and one that names its own precision keeps it.
    """

    def fast(*arguments: PyTree) -> PyTree:
        with jax.default_matmul_precision("bfloat16"):
            return step(*arguments)

    return fast
