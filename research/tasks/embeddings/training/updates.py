"""SGD on the rows of a table, when many updates of one row arrive together."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from wordlab.research.models.output_layers import Indices, Rows

MAX_UPDATE_NORM = 1.0
"""How far a row may move in one step."""
SLOTS = 1 << 14
"""The size of a hash table of the rows that a step uses."""


def clip_factor(distance: Float[Array, "*rows"]) -> Float[Array, "*rows"]:
    """The factor that shortens a move to `MAX_UPDATE_NORM`."""
    return MAX_UPDATE_NORM / jnp.maximum(distance, MAX_UPDATE_NORM)


def update_rows(
    table: Float[Array, "rows width"], indices: Indices, gradients: Rows, rate: Float[Array, ""]
) -> Float[Array, "rows width"]:
    """Add up each row's moves, shortened where their lengths total more than `MAX_UPDATE_NORM`.

    One at a time, the updates of a common word correct each other; all at once, they would
    overshoot. The totals are kept in a small hash table, so a step's cost ignores the table's size.
    A single scatter, after every read of the table, is what lets XLA update it without a copy.
    """
    rows = jnp.concatenate([index.ravel() for index in indices])
    slopes = [gradient.reshape(-1, table.shape[1]) for gradient in gradients]
    lengths = rate * jnp.concatenate([jnp.linalg.norm(slope, axis=1) for slope in slopes])
    slots = rows & (SLOTS - 1)
    distances = jnp.zeros(SLOTS).at[slots].add(lengths)[slots]
    moves = (-rate * clip_factor(distances))[:, None] * jnp.concatenate(slopes)
    return table.at[rows].add(moves, mode="promise_in_bounds", wrap_negative_indices=False)
