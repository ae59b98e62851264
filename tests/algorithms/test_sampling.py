import jax
import jax.numpy as jnp
import numpy as np
import pytest

from wordlab.algorithms import sample
from wordlab.research.algorithms.sampling import Sampling, _nucleus

RNG = np.random.default_rng(0)
BIGRAMS = np.log(RNG.dirichlet(np.ones(6), 6)).astype("f")
KEYS = RNG.integers(0, 2**32, (50, 2), np.uint32)


def step(state, previous, time):
    return jnp.asarray(BIGRAMS)[previous], state


def test_a_row_stops_at_an_end_or_its_limit_whatever_its_batch():
    limits, start = np.arange(50) % 7, np.arange(50) % 6

    @jax.jit
    def draw(limits, keys, start):
        return sample(step, None, limits, key=keys, end=(1, 2), steps=5, start=start)

    drawn = jax.device_get(draw(limits, KEYS, start))
    for tokens, score, length, limit, first in zip(*drawn, limits, start, strict=True):
        text = tokens[:length]
        assert not tokens[length:].any() and not {1, 2} & set(text[:-1])
        assert length == min(limit, 5) or (length < limit and text[-1] in (1, 2))
        assert score == pytest.approx(BIGRAMS[np.append(first, text)[:-1], text].sum(), abs=1e-5)
    part = draw(limits[:40:-1], KEYS[:40:-1], start[:40:-1])
    assert np.array_equal(part.tokens, drawn.tokens[:40:-1])


def test_it_takes_no_step_after_the_last_row_has_ended():
    times = []

    def ending(state, previous, time):
        jax.debug.callback(lambda time: times.append(int(time)), time)
        return jnp.log(jnp.eye(3))[previous - 1], state

    options = {"end": 0, "steps": 9, "start": np.array([2, 1]), "temperature": 0}
    drawn = jax.jit(lambda: sample(ending, None, [9, 9], key=KEYS[0], **options))()
    assert drawn.length.tolist() == [2, 1] and times == [0, 1]


def test_logits_that_differ_by_rounding_give_the_same_tokens():
    logits = RNG.normal(size=(50, 20_000)).astype("f")
    draw = jax.jit(jax.vmap(Sampling().draw))
    rounded = logits + RNG.normal(0, 1e-4, 20_000).astype("f") + np.linspace(0, 1e-3, 20_000)
    assert np.array_equal(draw(KEYS, logits), draw(KEYS, rounded))


def test_the_nucleus_is_that_of_a_sort_also_among_equals():
    counts = RNG.integers(0, 9, (200, 12))
    probabilities = (counts / counts.sum(axis=1, keepdims=True)).astype("f")
    top_p, order = RNG.uniform(0, 1, 200), np.argsort(-counts, kind="stable")
    ranked = np.take_along_axis(probabilities, order, 1)
    kept = np.asarray(jax.jit(jax.vmap(_nucleus))(probabilities, top_p))
    wanted = ranked.cumsum(axis=1) - ranked < top_p[:, None]
    assert np.array_equal(np.take_along_axis(kept, order, 1), wanted)


@pytest.mark.parametrize("slip", [{"temperature": -1}, {"top_k": 0}, {"top_p": 0}, {"key": KEYS}])
def test_a_mistake_is_named(slip):
    with pytest.raises(ValueError, match=next(iter(slip))):
        sample(step, None, [1], **{"key": KEYS[0], "end": 0, "steps": 1, **slip})


@pytest.mark.parametrize("options", [{"temperature": 1e-40}, {"top_p": 1e-50}])
def test_numbers_too_small_for_float32_are_greedy(options):
    given = {"key": KEYS[0], "end": 0, "steps": 1, "start": np.arange(6), **options}
    drawn = jax.jit(lambda: sample(step, None, np.ones(6, int), **given))()
    assert drawn.tokens[:, 0].tolist() == BIGRAMS.argmax(axis=1).tolist()
