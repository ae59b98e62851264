"""`supervised` under pmap and in parts gives the whole batch's result, or says why it cannot."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from wordlab import InputError
from wordlab.algorithms import gradient_descent, supervised
from wordlab.models import Dropout
from wordlab.train import all_gather, fit

X = np.random.default_rng(0).normal(size=(24, 3)).astype("f")
X[5] = 0
MASK = (np.arange(3) < np.arange(24)[:, None] % 4).astype("f")
SGD = optax.sgd(0.1)


class Net(nn.Module):
    norm: bool = False

    @nn.compact
    def __call__(self, x, train):
        w = self.param("w", nn.initializers.normal(1.0), (3, 3))
        self.sow("losses", "penalty", (w**2).sum() / 10)
        self.variable("counts", "calls", jnp.zeros, (), int).value += 1
        return nn.BatchNorm(not train, momentum=0.5)(x @ w) if self.norm else x @ w


def errors(model, batch, train):
    return (model(batch[0], train) - batch[0] - 1) ** 2


def penalised(model, batch, train):
    return errors(model, batch, train) + model.variables["losses"]["penalty"][0]


def masked(model, batch, train):
    found = errors(model, batch, train)
    return {"loss": ((found * batch[1]).sum(), batch[1].sum()), "close": found < 1}


def clamped(model, batch, train):
    """Most pieces count nothing, and a whole batch less than its floor."""
    found, rare = errors(model, batch, train), batch[1][:, 2:]
    return {
        "loss": ((found * rare).sum() / 4, jnp.maximum(rare.sum() / 4, 1)),
        "close": (((found < 1) * rare).sum(), (rare > 0).sum().clip(1)),
    }


def negatives(model, batch, train, join=lambda x: x):
    left, right = join((model(batch[0], train), batch[0]))
    return -jnp.diag(jax.nn.log_softmax(left @ right.T))


def trained(model, loss, rows, parts=1, **options):
    algorithm = supervised(model, loss, SGD, parts=parts)
    return fit(algorithm, (X, MASK), steps=3, batch_size=rows, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "loss", "rows", "parts", "options", "warning"),
    [
        (Net(), penalised, 6, 2, {"validation": (X[:9], MASK[:9])}, "only 2 share the work"),
        (Net(), masked, 24, 2, {"seeds": [0, 1], "vectorize": True}, ""),
        (Net(), masked, 10, 4, {"parallel": "jit"}, "taken in 5 parts"),
        (Net(), clamped, 8, 2, {}, ""),
        (Net(norm=True), masked, 6, 3, {}, "parts=3 is not used"),
        (Net(), partial(negatives, join=all_gather), 8, 1, {}, ""),
    ],
)
def test_a_divided_batch_gives_the_whole_ones_result(
    model, loss, rows, parts, options, warning, four_devices, caplog
):
    wanted = trained(model, loss, rows, **options | {"parallel": "jit"})
    options = {"parallel": "pmap", "devices": four_devices} | options
    found = trained(model, loss, rows, parts, **options)
    close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-6)
    jax.tree.map(close, found.weights, wanted.weights)
    assert found.history == [pytest.approx(record, rel=1e-4) for record in wanted.history]
    assert warning in caplog.text and bool(warning) == bool(caplog.text)


def masked_mean(model, batch, train):
    return jnp.divide(*masked(model, batch, train)["loss"])


def late_sum(model, batch, train, step):
    found = errors(model, batch, train)
    return jnp.where(step < 2, found.mean(), found.sum())


def learnt_count(model, batch, train):
    weights = jax.nn.sigmoid(model(batch[0], train))
    return (weights * batch[0]).sum(), weights.sum()


@pytest.mark.parametrize(
    ("loss", "options", "message"),
    [
        (negatives, {"parallel": "pmap"}, 'metric loss.*in-batch negatives.*parallel="jit"'),
        (masked_mean, {"parts": 6}, r"parts=6.*\(sum, count\), or leave out parts"),
        (late_sum, {"parts": 2}, "At step 2"),
        (learnt_count, {"parts": 2}, "count of the loss depends on the weights"),
        (lambda model, b, train: model(b[0], train).reshape(24, 3), {"parts": 2}, "any number"),
    ],
)
def test_what_a_division_would_change_is_refused_before_training(
    loss, options, message, four_devices
):
    with pytest.raises(InputError, match=message):
        trained(Net(), loss, 24, on_record=pytest.fail, log_every=1, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("weighed", "step"),
    [
        (lambda step, term: jnp.where(step % 16 == 15, 1, 0) * term, 15),
        (jax.jit(lambda step, term: (step >= 5022) * ((step < 5028) * term)), 5022),
    ],
)
def test_a_coupled_term_is_found_at_whatever_steps_it_is_on(weighed, step):
    def loss(model, batch, train, step):
        return weighed(step, negatives(model, batch, train))

    with pytest.raises(InputError, match=f"At step {step},"):
        fit(supervised(Net(), loss, SGD, parts=2), (X, MASK), steps=6001, on_record=pytest.fail)


class Noisy(nn.Module):
    @nn.compact
    def __call__(self, x):
        w = self.param("w", nn.initializers.zeros, (64,))
        x = Dropout()(nn.Dropout(0.5, deterministic=False)(x), 0.0 * w[0] + 1e-9)
        return w * x * (1 + 0 * jax.random.normal(self.make_rng("dropout"), x.shape))


@pytest.mark.slow
def test_each_piece_draws_its_own_noise(four_devices):
    algorithm = supervised(Noisy(), lambda model, x, _: -model(x).sum(1), optax.sgd(4.0), parts=2)
    fitted = fit(algorithm, np.ones((8, 64), "f"), steps=1, parallel="pmap")
    rows_kept = np.round(fitted.weights[0]["params"]["w"])
    assert {3, 4, 5} <= set(rows_kept) and 3.5 < rows_kept.mean() < 4.5


@pytest.mark.parametrize("kind", [supervised, gradient_descent])
def test_a_loss_may_ask_for_the_step_and_hyper(kind):
    def loss(model, x, train, *, hyper, step, unasked=1):
        return {"loss": model(x), "seen": unasked * step * hyper["scale"]}

    def plain(w, x, hyper, key, step):
        return w, {"seen": (step * hyper["scale"], 1)}

    algorithm = kind(*((nn.Dense(1), loss) if kind is supervised else (lambda *_: 0.0, plain)), SGD)
    fitted = fit(algorithm, X, validation=X, steps=2, evaluate_every=1, hyper={"scale": 10})
    assert [(r["seen"], r["validation_seen"]) for r in fitted.history] == [(0, 10), (10, 20)]


def test_a_parameter_with_a_value_of_its_own_keeps_it(caplog):
    def loss(model, x, train, step=7, hyper=None):
        return {"loss": model(x), "seen": step + hyper}

    fitted = fit(supervised(nn.Dense(1), partial(loss, hyper=10), SGD), X, steps=1)
    (message,) = caplog.messages
    assert fitted.history[0]["seen"] == 17 and "default for step" in message
