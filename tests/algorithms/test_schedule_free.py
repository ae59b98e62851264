"""What a schedule-free optimiser gives is its average, and not the point that it trains."""

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from optax.contrib import schedule_free_eval_params, schedule_free_sgd

from wordlab.algorithms import gradient_descent, supervised
from wordlab.research.algorithms.gradient_descent import averaged
from wordlab.research.algorithms.schedule_free import evaluation_point
from wordlab.research.algorithms.transfer import fine_tuning
from wordlab.train import fit

TARGETS = np.random.default_rng(0).normal(3, 4, (12, 1)).astype("f")
SGD = schedule_free_sgd(0.5)


def by_hand(optimizer, params):
    """The weights and the optimiser's state after each step."""
    state = optimizer.init(params)
    for (target,) in TARGETS:
        grads = jax.tree.map(lambda w, target=target: 2 * (w - target), params)
        updates, state = optimizer.update(grads, state, params)
        params = optax.apply_updates(params, updates)
        yield params, state


class Level(nn.Module):
    @nn.compact
    def __call__(self):
        return self.param("w", nn.initializers.zeros, (2,))


def loss(w, batch, hyper, key):
    error = ((w - batch) ** 2).sum()
    return error, {"loss": (error, 1)}


@pytest.mark.slow
def test_the_average_is_validated_and_kept_for_each_seed():
    steps = by_hand(SGD, np.zeros(2, "f"))
    points = [np.array(schedule_free_eval_params(state, params)) for params, state in steps]
    moving = 0
    for step, point in enumerate(points):
        moving += (point - moving) * 10 / (step + 10)
    chained = optax.chain(optax.clip(1e9), SGD)
    plain = gradient_descent(lambda key, fixed: np.zeros(2, "f"), loss, chained)
    module = supervised(Level(), lambda model, x, train: ((model() - x) ** 2).sum(), chained)
    options = {"steps": 12, "validation": np.zeros(1), "seeds": [0, 1, 2], "vectorize": True}
    for algorithm, right in (
        (module, points[-1]),
        (plain, points[-1]),
        (averaged(plain, 99), moving),
    ):
        fitted = fit(algorithm, lambda seed, step: TARGETS[step], **options)
        np.testing.assert_allclose(jax.tree.leaves(fitted.weights[2])[0], right, rtol=1e-5)
        assert fitted.metrics[2]["validation_loss"] == pytest.approx((right**2).sum(), rel=1e-4)


def test_only_the_weights_under_its_mask_are_averaged():
    optimizer = optax.multi_transform({"a": SGD, "b": optax.sgd(0.1)}, {"a": "a", "b": "b"})
    *_, (params, state) = by_hand(optimizer, {"a": np.float32(0), "b": np.float32(0)})
    *_, (alone, its_state) = by_hand(SGD, np.float32(0))
    right = {"a": float(schedule_free_eval_params(its_state, alone)), "b": float(params["b"])}
    assert evaluation_point(params, state) == pytest.approx(right, rel=1e-5)


def test_in_fine_tuning_a_lower_layer_has_a_lower_rate_and_a_frozen_one_stays():
    def tuned(rate, depth, thaw_every=0):
        hyper = {"learning_rate": rate, "weight_decay": 0.1, "layer_factor": 4.0}
        build = fine_tuning(12, lambda path: depth, False, "schedule_free_sgd")
        *_, last = by_hand(build(hyper | {"thaw_every": thaw_every}), {"w": np.float32(1)})
        return float(evaluation_point(*last)["w"])

    assert tuned(0.8, depth=1) == pytest.approx(tuned(0.2, depth=0), rel=1e-4)
    assert tuned(0.8, depth=1, thaw_every=99) == 1
