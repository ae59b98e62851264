"""The collections that a Flax module sows or changes, and optimisers that need the loss."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from wordlab import InputError
from wordlab.algorithms import gradient_descent, supervised
from wordlab.train import fit

X = np.ones((8, 1), "f")
SUMMED = {"reduce_fn": jnp.add, "init_fn": lambda: 0.0}


class Scale(nn.Module):
    collection: str
    summed: bool

    @nn.compact
    def __call__(self, x):
        w = self.param("w", nn.initializers.zeros, ())
        self.sow(self.collection, "penalty", w**2, **(SUMMED if self.summed else {}))
        self.variable("counts", "calls", jnp.zeros, ()).value += 1
        return w * x


@pytest.mark.parametrize(
    ("collection", "summed", "wrap"),
    [("losses", False, None), ("losses", True, nn.remat), ("intermediates", False, None)],
)
def test_a_sown_penalty_is_of_one_batch_and_a_variable_lasts(collection, summed, wrap):
    def loss(model, x, train):
        error = ((model(x) - x) ** 2).mean()
        return error + sum(jax.tree.leaves(model.variables[collection]))

    model = nn.Sequential([(wrap(Scale) if wrap else Scale)(collection, summed)])
    start = model.init(jax.random.key(0), X)
    fitted = fit(supervised(model, loss, optax.sgd(0.1), start), X, validation=X, steps=40)
    assert fitted.weights[0] == {
        "params": {"layers_0": {"w": pytest.approx(0.5)}},
        "counts": {"layers_0": {"calls": 1 + 40}},
    }
    assert fitted.metrics[0]["validation_loss"] == pytest.approx(0.5)


class Gathering(nn.Module):
    @nn.compact
    def __call__(self, x):
        w = self.param("w", nn.initializers.zeros, ())
        self.sow("seen", "rows", len(x), **SUMMED)
        self.sow("seen", "most", x.max(), reduce_fn=jnp.maximum, init_fn=lambda: 0.0)
        self.sow("latest", "w", w, reduce_fn=lambda old, new: new, init_fn=lambda: 0.0)
        return w / self.get_variable("seen", "most")


def test_what_a_reduce_fn_gathers_lasts(caplog):
    def loss(model, x, train):
        return {"loss": -model(x), "w": model.variables["latest"]["w"]}

    algorithm = supervised(Gathering(), loss, optax.sgd(1.0))
    fitted = fit(algorithm, lambda _, step: X * 4 / (step + 1), validation=X, steps=3)
    assert fitted.weights[0] == {
        "params": {"w": 3 / 4},
        "seen": {"rows": 8 * (1 + 3), "most": 4},
        "latest": {"w": 2 / 4},
    }
    assert fitted.metrics[0]["validation_w"] == 3 / 4 and not caplog.text


def test_a_sum_that_may_be_meant_for_one_batch_is_warned_of_once(caplog):
    def loss(model, x, train):
        return model(x).mean() + jnp.log1p(model.variables["losses"]["penalty"])

    fitted = fit(supervised(Scale("losses", True), loss, optax.sgd(1.0)), X, steps=2)
    (message,) = caplog.messages
    assert "losses/penalty" in message and fitted.weights[0]["losses"] == {"penalty": 1}


def squared_error(kind, optimizer):
    if kind is supervised:
        return supervised(Scale("a", False), lambda model, x, _: (model(x) - x) ** 2, optimizer)
    return kind(lambda *_: jnp.zeros(()), lambda w, *_: ((w - 1) ** 2, {}), optimizer, parts=2)


@pytest.mark.parametrize(
    ("kind", "optimizer", "wanted"),
    [
        (supervised, optax.contrib.sam(optax.sgd(0.1), optax.sgd(0.5)), 0.4),
        (
            gradient_descent,
            optax.contrib.sam(optax.sgd(0.1), optax.sgd(0.5), opaque_mode=True),
            0.64,
        ),
        (gradient_descent, optax.polyak_sgd(), 0.75),
        pytest.param(gradient_descent, optax.lbfgs(), 1, marks=pytest.mark.slow),
    ],
)
def test_an_optimiser_gets_what_it_needs(kind, optimizer, wanted):
    weights = fit(squared_error(kind, optimizer), X, steps=2).weights[0]
    assert jax.tree.leaves(weights)[-1] == pytest.approx(wanted)


@pytest.mark.parametrize("kind", [supervised, gradient_descent])
def test_an_optimiser_that_cannot_be_served_is_named(kind):
    with pytest.raises(InputError, match=r"optimiser \(Lookahead\)"):
        fit(squared_error(kind, optax.lookahead(optax.sgd(0.1), 2, 0.5)), X, steps=1)
