import jax
import jax.numpy as jnp
import numpy as np
import pytest

from wordlab.research.tasks.rl import replay

KEY = jax.random.PRNGKey(0)
add = jax.jit(replay.add)
sample = jax.jit(replay.sample, static_argnums=3)


def after(steps, prioritized):
    """A ring of three blocks of two, fed the numbers from 1 up."""
    memory = replay.empty(jnp.zeros(2), 3, prioritized)
    for step in range(steps):
        memory, filled = add(memory, jnp.array([1.0, 2.0]) + 2 * step, step)
    return memory, filled


@pytest.mark.parametrize("prioritized", [False, True])
@pytest.mark.parametrize(("steps", "held"), [(1, [1, 2]), (5, [5, 6, 7, 8, 9, 10])])
def test_the_newest_items_are_drawn_evenly_and_no_empty_slot_ever(prioritized, steps, held):
    drawn = sample(*after(steps, prioritized), KEY, 6000, 1.0)
    values, counts = np.unique(drawn.items, return_counts=True)
    assert values.tolist() == held
    np.testing.assert_allclose(counts / 6000, 1 / len(held), atol=0.02)
    assert (drawn.weights == 1).all()


def test_draws_follow_the_errors_and_the_weights_undo_that():
    memory, filled = after(3, prioritized=True)
    errors = np.array([0.1, -4, 1, 0.5, 9, 2])
    memory = replay.reprioritize(memory, jnp.arange(6), errors)
    drawn = sample(memory, filled, KEY, 6000, 1.0)
    wanted = np.abs(errors) ** 0.6
    np.testing.assert_allclose(np.bincount(drawn.slots) / 6000, wanted / wanted.sum(), atol=0.002)
    weighed = np.bincount(drawn.slots, drawn.weights)
    np.testing.assert_allclose(weighed / weighed.sum(), 1 / 6, atol=0.003)

    memory, filled = add(memory, jnp.zeros(2), 3)
    counts = np.bincount(sample(memory, filled, KEY, 6000, 1.0).slots)
    np.testing.assert_allclose(counts[:2], counts[4], atol=2)  # as often as the largest error


def test_the_tree_finds_what_a_running_sum_does():
    rng = np.random.default_rng(0)
    tree, values = jnp.zeros(128), np.zeros(64, np.float32)
    for _ in range(5):
        leaves = rng.integers(50, size=20)  # with repeats
        values[leaves] = rng.integers(0, 9, size=20)
        tree = replay.set_leaves(tree, leaves, values[leaves])
    shares = (np.arange(values.sum()) + 0.5) / values.sum()
    expected = np.searchsorted(np.cumsum(values), shares * values.sum())
    np.testing.assert_array_equal(replay.find_leaves(tree, shares), expected)
    assert values[replay.find_leaves(tree, jnp.array([0.0, 1.0]))].all()


@pytest.mark.parametrize(("dtype", "highest"), [(bool, 1), (np.uint8, 255)])
def test_frames_come_back_from_their_compact_type(dtype, highest):
    frames = np.random.default_rng(0).integers(0, highest + 1, (3, 21)).astype("f")
    stored = replay.compress(jnp.array(frames), jnp.dtype(dtype))
    assert stored.nbytes == (9 if dtype is bool else 63)
    np.testing.assert_array_equal(replay.expand(stored, jnp.dtype(dtype), 21), frames)
