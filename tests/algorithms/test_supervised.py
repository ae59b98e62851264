"""The collections that a Flax module sows or changes."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from wordlab.algorithms import supervised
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
