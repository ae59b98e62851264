import itertools

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

from wordlab.research.tasks.tagging import crf

LENGTHS = [4, 3, 2, 1, 0]


def brute_force(transitions, emissions):
    """Every path's score."""
    start, between, end = transitions
    return {
        path: start[path[0]]
        + sum(emissions[time, tag] for time, tag in enumerate(path))
        + sum(between[pair] for pair in itertools.pairwise(path))
        + end[path[-1]]
        for path in itertools.product(range(3), repeat=len(emissions))
    }


@jax.jit
def computed(transitions, emissions, mask, tags):
    def likelihood(emissions):
        each = crf.log_likelihood(transitions, emissions, mask, tags)
        return each.sum(), each

    gradient, each = jax.grad(likelihood, has_aux=True)(emissions)
    return each, gradient, crf.viterbi(transitions, emissions, mask)


@pytest.mark.parametrize("scale", [0.3, 1, 3, 100])
def test_likelihood_gradient_and_best_path_agree_with_brute_force(scale):
    rng, mask = np.random.default_rng(int(scale)), np.arange(4) < np.c_[LENGTHS]
    transitions = crf.Transitions(*(scale * rng.normal(size=s) for s in (3, (3, 3), 3)))
    emissions, tags = scale * rng.normal(size=(5, 4, 3)), rng.integers(3, size=(5, 4))
    likelihood, gradient, best = map(np.asarray, computed(transitions, emissions, mask, tags))

    for row, length in enumerate(LENGTHS[:-1]):
        scores = brute_force(transitions, emissions[row, :length])
        total = logsumexp(list(scores.values()))
        wanted = scores[tuple(tags[row, :length])] - total
        assert likelihood[row] == pytest.approx(wanted, abs=1e-5 * scale)
        assert tuple(best[row, :length]) == max(scores, key=scores.get)
        marginals = sum(np.exp(x - total) * np.eye(3)[list(path)] for path, x in scores.items())
        expected = np.eye(3)[tags[row, :length]] - marginals
        np.testing.assert_allclose(gradient[row, :length], expected, atol=1e-4)
    assert likelihood[-1] == 0 and not gradient[~mask].any()
