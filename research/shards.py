"""How a step shares its work among devices. On one device, each function here does nothing.

Under `jit` a step sees whole arrays, and these functions only say where their rows should lie.
Under `pmap` it sees one device's rows of the batch, and they slice, gather and sum.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, get_abstract_mesh
from jaxtyping import Array, ArrayLike, Int, PyTree

AXIS = "rows"


def axis_size() -> int:
    """How many devices each see a part of the batch. Under `jit` it is 1."""
    try:
        return jax.lax.axis_size(AXIS)
    except NameError:
        return 1


def axis_index() -> Int[Array, ""] | int:
    """Which part of the batch this device sees, from 0."""
    return jax.lax.axis_index(AXIS) if axis_size() > 1 else 0


def _placed(whole: Array, spec: PartitionSpec) -> Array:
    if AXIS in get_abstract_mesh().auto_axes:
        return jax.lax.with_sharding_constraint(whole, NamedSharding(get_abstract_mesh(), spec))
    return whole


def local(whole: ArrayLike, axis: int = 0, blank: int = 0) -> Array:
    """This device's rows of an array that every device holds. The last ones may be `blank`."""
    whole = jnp.asarray(whole)
    if axis_size() == 1:
        return _placed(whole, PartitionSpec(*[None] * axis, AXIS))
    rows = -(-whole.shape[axis] // axis_size())
    padding = [(0, (rows * axis_size() - n) * (i == axis)) for i, n in enumerate(whole.shape)]
    padded = jnp.pad(whole, padding, constant_values=blank)
    return jax.lax.dynamic_slice_in_dim(padded, axis_index() * rows, rows, axis)


def everywhere(x: PyTree) -> PyTree:
    """The same arrays. Under `jit`, each device has them whole."""
    return _placed(x, PartitionSpec())


def by_rows(x: Array) -> Array:
    """The same array. Under `jit`, each device has some of its rows, if they divide."""
    mesh = get_abstract_mesh()
    divides = AXIS in mesh.auto_axes and jnp.ndim(x) and len(x) % mesh.shape[AXIS] == 0
    return _placed(x, PartitionSpec(AXIS)) if divides else x


def interleaved(whole: Array, parts: int) -> Array:
    """The rows dealt out to a new first axis of `parts`, so each device has a share of each."""
    mesh = get_abstract_mesh()
    if AXIS in mesh.auto_axes and len(whole) // parts % mesh.shape[AXIS]:
        # JAX 0.7 loses rows when it reshapes an axis that does not divide among the devices.
        return whole[jnp.arange(len(whole)).reshape(-1, parts).T]
    return whole.reshape(-1, parts, *whole.shape[1:]).swapaxes(0, 1)


def all_gather(x: PyTree, rows: int | None = None) -> PyTree:
    """All devices' rows, end to end.

    Args:
        x: This device's rows: an array, or a tree of them.
        rows: How many rows the whole batch has. Any more are padding, and are cut off.
    """
    if axis_size() == 1:
        return jax.tree.map(lambda part: everywhere(part)[:rows], x)
    return jax.tree.map(lambda part: jax.lax.all_gather(part, AXIS, tiled=True)[:rows], x)


def psum(x: PyTree) -> PyTree:
    """The sum over the devices.

    Args:
        x: What this device made of its rows: an array, or a tree of them.
    """
    return jax.lax.psum(x, AXIS) if axis_size() > 1 else x


def pmean(x: PyTree) -> PyTree:
    """The mean over the devices, which is that over the rows if the batch divides among them.

    Args:
        x: What this device made of its rows: an array, or a tree of them.
    """
    return jax.lax.pmean(x, AXIS) if axis_size() > 1 else x


def is_split(x: Any) -> bool:
    """Whether it is an array that lies on several devices, as weights do under `--shard`."""
    is_concrete = isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer)
    return is_concrete and len(x.sharding.device_set) > 1


def fetched(x: Any) -> np.ndarray:
    """One array, whole, on the host. If it is split, every host must ask.

    JAX would keep the host's copy for as long as the array, so it is taken from a passing one.
    """
    if is_split(x) and isinstance(x.sharding, NamedSharding):
        x = jax.device_put(x, NamedSharding(x.sharding.mesh, PartitionSpec()))
    return np.asarray(x)


def device_put(tree: PyTree) -> PyTree:
    """`jax.device_put` for weights. Split ones stay as they lie."""
    return jax.tree.map(lambda x: x if is_split(x) else jax.device_put(x), tree)


def jit(function: Callable[..., PyTree], **options: Any) -> Callable[..., Any]:
    """`jax.jit` for a function of weights that may be split. Every host can read its results."""

    @wraps(function)
    def gathered(*arguments: Any, **named: Any) -> PyTree:
        for x in jax.tree.leaves(arguments):
            if isinstance(x, jax.Array) and AXIS in (mesh := jax.typeof(x).sharding.mesh).auto_axes:
                with jax.sharding.use_abstract_mesh(mesh):
                    return everywhere(function(*arguments, **named))
        return function(*arguments, **named)

    return jax.jit(gathered, **options)
