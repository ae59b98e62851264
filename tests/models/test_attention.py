"""Every score and window, against its formula written out for one sentence in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from wordlab.research.models.attention import SCORES, WINDOWS, Attention
from wordlab.research.models.masks import masked_softmax

WIDTH, REACH, LENGTHS = 4, 2, (9, 3)


def scores_by_formula(name, w, s, states):
    if name == "concat":
        both = np.concatenate([w["target"]["kernel"], w["source"]["kernel"]])
        return np.array([w["v"] @ np.tanh(np.concatenate([s, h]) @ both) for h in states])
    if name == "location":
        return (s @ w["Dense_0"]["kernel"])[: len(states)]
    if name == "general":
        return np.array([s @ w["source"]["kernel"].T @ h for h in states])
    return states @ s / (np.sqrt(WIDTH) if name == "scaled_dot" else 1)


def weights_by_formula(name, w, s, scores, time):
    places, centre = np.arange(len(scores)), min(time, len(scores) - 1)
    if name == "predictive":
        centre = len(scores) / (1 + np.exp(-np.tanh(s @ w["w"]["kernel"]) @ w["v"]["kernel"]))
    odds = np.exp(scores) * (name == "global" or abs(places - centre) <= REACH)
    bell = np.exp(-((places - centre) ** 2) / (2 * (REACH / 2) ** 2))
    return odds / odds.sum() * (bell if name == "predictive" else 1)


@pytest.mark.slow
@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("score", SCORES)
def test_attention_follows_its_formula_and_ignores_padding(score, window):
    rng, time = np.random.default_rng(0), 5
    queries, states = (rng.standard_normal(shape, "f") for shape in [(2, WIDTH), (2, 12, WIDTH)])
    inputs = queries, states, np.arange(12) < np.array(LENGTHS)[:, None], time
    attention = Attention(SCORES[score](WIDTH, 10), WINDOWS[window](REACH))
    shapes = jax.eval_shape(lambda: attention.init(jax.random.key(0), *inputs))
    params = jax.tree.map(lambda x: rng.normal(size=x.shape), shapes.get("params", {}))

    contexts, weights = attention.apply({"params": params}, *inputs)
    for row, length in enumerate(LENGTHS):
        s, own = queries[row], states[row, :length]
        scores = scores_by_formula(score, params.get("score"), s, own)
        wanted = weights_by_formula(window, params.get("window"), s, scores, time)
        np.testing.assert_allclose(weights[row], np.pad(wanted, (0, 12 - length)), atol=1e-5)
        np.testing.assert_allclose(contexts[row], wanted @ own, atol=1e-5)


def test_a_query_that_sees_nothing_gets_zeros_and_a_finite_gradient():
    scores, hidden = jnp.arange(3.0), jnp.zeros(3, bool)
    assert not masked_softmax(scores, hidden).any()
    assert np.isfinite(jax.jacobian(masked_softmax)(scores, hidden)).all()
