"""How a step shares its work among devices. On one device, each function here does nothing.

Under `jit` a step sees whole arrays, and these functions only say where their rows should lie.
Under `pmap` it sees one device's rows of the batch, and they slice, gather and sum.
"""

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec, get_abstract_mesh
from jaxtyping import Array, ArrayLike, Int, PyTree

AXIS = "rows"


def count() -> int:
    """How many devices each see a part of the batch."""
    try:
        return jax.lax.axis_size(AXIS)
    except NameError:
        return 1


def index() -> Int[Array, ""] | int:
    return jax.lax.axis_index(AXIS) if count() > 1 else 0


def _placed(whole: Array, spec: PartitionSpec) -> Array:
    if AXIS in get_abstract_mesh().auto_axes:
        return jax.lax.with_sharding_constraint(whole, NamedSharding(get_abstract_mesh(), spec))
    return whole


def local(whole: ArrayLike, axis: int = 0, blank: int = 0) -> Array:
    """This device's rows of an array that every device holds. The last ones may be `blank`."""
    whole = jnp.asarray(whole)
    if count() == 1:
        return _placed(whole, PartitionSpec(*[None] * axis, AXIS))
    rows = -(-whole.shape[axis] // count())
    padding = [(0, (rows * count() - n) * (i == axis)) for i, n in enumerate(whole.shape)]
    padded = jnp.pad(whole, padding, constant_values=blank)
    return jax.lax.dynamic_slice_in_dim(padded, index() * rows, rows, axis)


def gathered(part: Array, rows: int | None = None) -> Array:
    """All devices' rows, or the first `rows` of them."""
    if count() == 1:
        return _placed(part, PartitionSpec())
    return jax.lax.all_gather(part, AXIS, tiled=True)[:rows]


def summed(parts: PyTree) -> PyTree:
    """The total of what the devices made of their rows."""
    return jax.lax.psum(parts, AXIS) if count() > 1 else parts
