import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from wordlab.research.algorithms.gradient_descent import averaged, gradient_descent
from wordlab.research.algorithms.optimizers import scheduled
from wordlab.research.algorithms.token_loss import token_loss
from wordlab.research.train.state import Algorithm, TrainState


def test_the_token_loss_and_its_gradients_match_optax():
    rng = np.random.default_rng(0)
    features, table = (rng.normal(size=shape).astype("f") for shape in [(2, 5, 4), (7, 4)])
    targets = np.array([[3, 6, 1, 0, 0], [2, 2, 5, 4, 1]])
    targets[1, 0] = (features[1, 0] @ table.T).argmax()

    def plain(features, table, smoothing):
        wanted = optax.smooth_labels(jax.nn.one_hot(targets, 7), smoothing)
        return optax.softmax_cross_entropy(features @ table.T, wanted).mean(where=targets != 0)

    ours = jax.value_and_grad(token_loss, (0, 1), has_aux=True)
    (value, metrics), grads = ours(features, table, targets, 0.1)
    wanted, wanted_grads = jax.value_and_grad(plain, (0, 1))(features, table, 0.1)
    for found, expected in zip((value, *grads), (wanted, *wanted_grads), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)
    assert np.divide(*metrics["loss"]) == pytest.approx(plain(features, table, 0).item(), rel=1e-5)
    right = ((features @ table.T).argmax(axis=-1) == targets)[targets != 0]
    assert metrics["accuracy"] == (right.sum(), len(right)) and right.any()


@pytest.mark.parametrize(
    ("decay", "rates"),
    [("linear", [1 / 2, 3 / 4, 2 / 4, 1 / 4]), ("inverse_sqrt", np.sqrt([1 / 4, 1, 2 / 3, 2 / 4]))],
)
def test_the_rate_climbs_and_falls(decay, rates):
    optimizer = scheduled(4, warmup=0.5, decay=decay)({"learning_rate": 1.0, "weight_decay": 0.0})
    state = optimizer.init(weight := jnp.zeros(()))
    for rate in rates:  # under a constant gradient, Adam moves by its rate
        update, state = optimizer.update(jnp.ones(()), state, weight)
        assert update == pytest.approx(-rate, rel=1e-3)


def test_steps_of_clipped_adamw_agree_with_numpy():
    """The first gradient is longer than 1, and so is clipped; the later ones are not."""
    start, targets = np.array([1.0, -2.0]), np.array([[4.0, 2.0], [1.2, -1.5], [0.5, -1.6]])

    def loss(params, target, hyper, key):
        value = jnp.sum((params - target[0]) ** 2) / 2
        return value, {"loss": (value, 1)}

    algorithm = gradient_descent(lambda *_: jnp.asarray(start), loss, scheduled(4, warmup=0.5))
    hyper = {"learning_rate": 0.2, "weight_decay": 0.1}
    state = algorithm.init(TrainState(0, jax.random.PRNGKey(0), hyper), None)
    wanted, mean, square = start, 0, 0
    for step, (target, rate) in enumerate(zip(targets, [0.1, 0.15, 0.1], strict=True), 1):
        state, _ = algorithm.step(state, target[None], None)
        gradient = (wanted - target) / max(np.linalg.norm(wanted - target), 1)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        direction = mean / (1 - 0.9**step) / np.sqrt(square / (1 - 0.999**step))
        wanted = wanted - rate * (direction + 0.1 * wanted)
        np.testing.assert_allclose(state.params, wanted, rtol=1e-5)


def test_the_averaged_weights_trail_by_their_horizon_and_are_the_ones_used():
    climbing = Algorithm(
        init=lambda state, fixed: state._replace(params=0.0),
        step=lambda state, batch, fixed: (state._replace(params=state.params + 1), {}),
        evaluate=lambda state, batch, fixed: {"seen": state.params},
    )
    algorithm = averaged(climbing, horizon=4)
    state = algorithm.init(TrainState(0, None, {}), None)
    for step in range(100):
        state, _ = algorithm.step(state._replace(step=step), None, None)
    assert state.params == 100
    assert algorithm.weights(state) == algorithm.evaluate(state, None, None)["seen"]
    assert algorithm.weights(state) == pytest.approx(97, abs=1e-3)
