"""Experience replay: a ring of transitions, drawn evenly or by priority (Schaul et al. 2016)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, Shaped

PRIORITY_EXPONENT = 0.6
LEAST_ERROR = 1e-3
"""Added to every error, so that no transition becomes impossible to draw."""

SumTree = Float[Array, "nodes"]
"""Node 1 is the root, node i is the sum of nodes 2i and 2i + 1, and the second half are leaves."""


def _depth(tree: SumTree) -> int:
    return len(tree).bit_length() - 2


def set_leaves(tree: SumTree, leaves: Int[Array, "n"], values: Float[Array, "n"]) -> SumTree:
    """Parents are summed anew, not adjusted, so rounding errors never build up."""
    nodes = leaves + len(tree) // 2

    def mend(level: Array, tree: SumTree) -> SumTree:
        parents = nodes >> (level + 1)
        return tree.at[parents].set(tree[2 * parents] + tree[2 * parents + 1])

    return jax.lax.fori_loop(0, _depth(tree), mend, tree.at[nodes].set(values))


def find_leaves(tree: SumTree, shares: Float[Array, "n"]) -> Int[Array, "n"]:
    """The leaves at which the running sum passes these shares of the total; never an empty one."""

    def descend(_: Array, place: tuple[Array, Array]) -> tuple[Array, Array]:
        nodes, mass = place
        left, right = tree[2 * nodes], tree[2 * nodes + 1]
        onward = (mass >= left) & (right > 0)
        return 2 * nodes + onward, mass - left * onward

    root = jnp.ones(len(shares), jnp.int32)
    nodes, _ = jax.lax.fori_loop(0, _depth(tree), descend, (root, shares * tree[1]))
    return nodes - len(tree) // 2


class Priorities(NamedTuple):
    tree: SumTree
    highest: Float[Array, ""]
    """The highest so far. A new transition gets it, and so is soon drawn."""


class Replay(NamedTuple):
    """It keeps no cursor: every step adds one block, so the step number tells how full it is.

    That number is shared by all seeds, which keeps a write under `vmap` a plain slice.
    """

    items: PyTree
    priorities: Priorities | None

    @property
    def capacity(self) -> int:
        return len(jax.tree.leaves(self.items)[0])


class Sample(NamedTuple):
    items: PyTree
    slots: Int[Array, "batch"]
    weights: Float[Array, "batch"]
    """Importance weights, which undo the bias of drawing by priority. The largest is 1."""


def compress(frames: Float[Array, "*batch features"], dtype: jnp.dtype) -> Shaped[Array, "..."]:
    """In their compact type. Booleans go eight to a byte."""
    return jnp.packbits(frames != 0, axis=-1) if dtype == jnp.bool else frames.astype(dtype)


def expand(frames: Array, dtype: jnp.dtype, features: int) -> Float[Array, "*batch features"]:
    if dtype == jnp.bool:
        frames = jnp.unpackbits(frames, axis=-1, count=features)
    return frames.astype(jnp.float32)


def empty(block: PyTree, blocks: int, prioritized: bool) -> Replay:
    """Room for so many blocks like this one."""
    items = jax.tree.map(lambda x: jnp.zeros((blocks * len(x), *x.shape[1:]), x.dtype), block)
    replay = Replay(items, None)
    if not prioritized:
        return replay
    leaves = 1 << (replay.capacity - 1).bit_length()
    return Replay(items, Priorities(jnp.zeros(2 * leaves), jnp.float32(1)))


def add(replay: Replay, block: PyTree, step: Int[Array, ""]) -> tuple[Replay, Int[Array, ""]]:
    """Write a step's block over the oldest, and tell how many slots are now filled."""
    width = len(jax.tree.leaves(block)[0])
    blocks = replay.capacity // width
    start = step % blocks * width
    items = jax.tree.map(
        lambda ring, new: jax.lax.dynamic_update_slice_in_dim(ring, new, start, 0),
        replay.items,
        block,
    )
    if (priorities := replay.priorities) is not None:
        slots, values = start + jnp.arange(width), jnp.full(width, priorities.highest)
        priorities = priorities._replace(tree=set_leaves(priorities.tree, slots, values))
    return Replay(items, priorities), jnp.minimum(step + 1, blocks) * width


def sample(
    replay: Replay, filled: Int[Array, ""], key: PRNGKeyArray, size: int, beta: Float[Array, ""]
) -> Sample:
    """Draw with replacement. At `beta` = 1 the weights undo all the bias of the priorities."""
    if replay.priorities is None:
        slots, weights = jax.random.randint(key, (size,), 0, filled), jnp.ones(size)
    else:
        tree = replay.priorities.tree
        slots = find_leaves(tree, (jnp.arange(size) + jax.random.uniform(key, (size,))) / size)
        drawn = tree[len(tree) // 2 + slots]
        weights = (drawn.min() / drawn) ** beta
    return Sample(jax.tree.map(lambda ring: ring[slots], replay.items), slots, weights)


def reprioritize(
    replay: Replay, slots: Int[Array, "batch"], errors: Float[Array, "batch"]
) -> Replay:
    if replay.priorities is None:
        return replay
    values = (jnp.abs(errors) + LEAST_ERROR) ** PRIORITY_EXPONENT
    tree, highest = replay.priorities
    priorities = Priorities(set_leaves(tree, slots, values), jnp.maximum(highest, values.max()))
    return replay._replace(priorities=priorities)
