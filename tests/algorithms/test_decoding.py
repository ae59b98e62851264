"""The decoder, on toy models whose chances depend on the whole text so far."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from wordlab.research.algorithms.decoding import beam_search
from wordlab.research.models.transformer import Transformer
from wordlab.research.tasks.translation.inference.decoding import (
    BeamSettings,
    log_probabilities,
    translate,
)
from wordlab.research.tasks.translation.training import initial_weights

END, TOKENS, STEPS, TEXTS = 0, 3, 5, 12


@pytest.fixture(scope="module")
def chances():
    """[text, the tokens so far as a number in base 3, the next token]"""
    logits = np.random.default_rng(0).normal(0, 1.5, (TEXTS, TOKENS**STEPS, TOKENS))
    return np.asarray(jax.nn.log_softmax(logits))


def run(chances, beams, alpha, limits, **more):
    def step(so_far, previous, time):
        so_far = so_far * TOKENS + previous
        return jnp.asarray(chances)[jnp.arange(len(so_far)) // beams, so_far], so_far

    start = jnp.zeros(TEXTS * beams, int)
    return beam_search(step, start, limits, end=END, beams=beams, steps=STEPS, alpha=alpha, **more)


def search(*settings):
    found = run(*settings)
    return [tuple(np.trim_zeros(row, "b")) for row in np.asarray(found.tokens)], found.score


def score(table, tokens, alpha):
    total, so_far = 0, 0
    for token in (*tokens, END):
        total, so_far = total + table[so_far, token], so_far * TOKENS + token
    return total / ((5 + len(tokens) + 1) / 6) ** alpha


def ranked(table, alpha, limit):
    endings = (e for length in range(limit) for e in itertools.product((1, 2), repeat=length))
    return sorted(endings, key=lambda tokens: -score(table, tokens, alpha))


def exhaustive(table, alpha, limit):
    return ranked(table, alpha, limit)[0]


def test_a_wide_beam_agrees_with_exhaustive_search(chances):
    limits, lengths = np.resize([STEPS, STEPS, 3], TEXTS), []
    for alpha in (0, 1, 4):
        found, scores = search(chances, 24, alpha, limits)
        assert found == [exhaustive(t, alpha, n) for t, n in zip(chances, limits, strict=True)]
        wanted = [score(table, tokens, alpha) for table, tokens in zip(chances, found, strict=True)]
        np.testing.assert_allclose(scores, wanted, rtol=1e-5)
        lengths.append(sum(map(len, found)))
    assert lengths[0] < lengths[2]  # so the penalty has made long endings win


def test_the_n_best_are_those_of_exhaustive_search(chances):
    limits = np.resize([STEPS, 2, 3], TEXTS)
    found = jax.device_get(run(chances, 24, 1.0, limits, n_best=6))
    for table, limit, lines, scores in zip(chances, limits, *found, strict=True):
        wanted = ranked(table, 1.0, limit)[:6]
        assert [tuple(np.trim_zeros(line, "b")) for line in lines[: len(wanted)]] == wanted
        missing = [-np.inf] * (6 - len(wanted))
        np.testing.assert_allclose(scores, [score(table, x, 1.0) for x in wanted] + missing, 1e-5)


def test_a_state_without_a_row_for_each_beam_is_refused():
    with pytest.raises(ValueError, match="need 6 rows"):
        beam_search(None, jnp.zeros((2, 4)), [3, 3], end=0, beams=3, steps=3, alpha=0)


def test_one_beam_is_greedy(chances):
    found, _ = search(chances, 1, 1.0, np.full(TEXTS, STEPS))
    for table, tokens in zip(chances, found, strict=True):
        greedy, so_far = [], 0
        while len(greedy) < STEPS - 1 and (token := table[so_far].argmax()) != END:
            greedy, so_far = [*greedy, token], so_far * TOKENS + token
        assert tokens == tuple(greedy)
    assert found != search(chances, 24, 1.0, np.full(TEXTS, STEPS))[0]


def test_translations_do_not_depend_on_the_batch_and_score_as_in_forced_decoding():
    model, rng = Transformer(20, 8, 2, feed_forward=8), np.random.default_rng(0)
    params = jax.jit(initial_weights, static_argnums=0)(model, jax.random.key(0))
    params = jax.tree.map(lambda x: 4 * x if x.shape == (8, 8) else x, params)  # heed the source
    params["embedding"] = params["embedding"].at[1].set(0)  # and do not end at once
    sources = [np.append(rng.integers(2, 20, length), 1) for length in (3, 20, 1, 9, 5, 14, 2)]
    wide = BeamSettings(beams=3, length_penalty=1.0, stretch=1.5, longest=30, n_best=3)

    found = [translate(model, params, sources, wide, size) for size in (1, 7 * 3 * 32)]
    alone, together = ([tuple(ids) for best in each for ids, _ in best] for each in found)
    assert alone == together and len(alone) == 21 and len(set(alone[::3])) > 2

    pairs = [(sources[row // 3], np.array(ids)) for row, ids in enumerate(together)]
    forced = log_probabilities(model, params, pairs) / [(5 + len(ids)) / 6 for ids in together]
    np.testing.assert_allclose([value for best in found[1] for _, value in best], forced, 1e-4)
