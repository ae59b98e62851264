"""Flax NNX modules in `supervised`."""

import re
from functools import partial

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from flax import nnx

from wordlab import InputError
from wordlab.algorithms import supervised
from wordlab.research.algorithms.supervised.variables import by_path
from wordlab.research.train.checkpoint import digest
from wordlab.research.train.state import key_data
from wordlab.train import fit, load_weights

pytestmark = pytest.mark.filterwarnings("ignore:Using .Module.sow")

X = np.random.default_rng(0).normal(3, size=(8, 2)).astype("f")
SGD = optax.sgd(0.1)
close = partial(jax.tree.map, partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5))


class Net(nnx.Module):
    def __init__(self, rate=0.5, *, rngs):
        self.body = nnx.Sequential(
            nnx.Linear(2, 2, use_bias=False, rngs=rngs),
            nnx.BatchNorm(2, momentum=0.5, rngs=rngs),
            nnx.Dropout(rate, rngs=rngs),
        )
        self.bare = jax.numpy.ones(2)
        self.key = nnx.Variable(jax.random.key(1))

    def __call__(self, x):
        self.key[...] = jax.random.fold_in(self.key[...], 1)
        self.sow(nnx.Intermediate, "penalty", (self.body.layers[1].scale[...] ** 2).sum())
        return self.body(x) * self.bare


def loss(model, x, train):
    return (model(x) - x) ** 2 + sum(jax.tree.leaves(model.penalty)) / 10


def state_of(module):
    return digest(jax.device_get(key_data(nnx.to_pure_dict(nnx.state(module)))))


@pytest.mark.slow
def test_it_trains_as_in_a_plain_loop_and_the_module_is_not_changed(four_devices):
    model = Net(0.0, rngs=nnx.Rngs(0))
    plain = nnx.clone(model)
    model.eval()
    model(X)  # which leaves a sown value
    before = state_of(model)
    fitted = fit(supervised(model, loss, SGD), X, steps=2, parallel="pmap")
    assert state_of(model) == before and model.body.layers[1].use_running_average

    @nnx.jit
    def step(plain, optimizer):
        def mean_loss(plain):
            value = loss(plain, X, True).mean()
            nnx.pop(plain, nnx.Intermediate)
            return value

        optimizer.update(plain, nnx.grad(mean_loss)(plain))

    optimizer = nnx.Optimizer(plain, SGD, wrt=nnx.Param)
    for _ in range(2):
        step(plain, optimizer)
    close(fitted.weights[0]["body"], nnx.to_pure_dict(nnx.state(plain.body, nnx.Not(nnx.RngState))))


@pytest.mark.slow
def test_it_resumes_exactly_and_gives_a_module_back(four_devices):
    algorithm = supervised(Net, loss, SGD, trainable=lambda path: "layers/1" in path)
    train = partial(fit, algorithm, X, validation=X, steps=2, seeds=[0, 1], vectorize=True)
    whole = train()
    train(folder="run", stop_after=1)
    assert train(folder="run").sha256 == whole.sha256
    assert whole.metrics[0]["loss"] != whole.metrics[1]["loss"]  # by their dropout alone

    nnx.update(model := Net(rngs=nnx.Rngs(5)), weights := load_weights("run", 1))
    assert jax.tree.structure(weights) == jax.tree.structure(whole.weights[1])
    model.eval()
    assert loss(model, X, False).mean() == pytest.approx(whole.metrics[1]["validation_loss"], 1e-5)

    train(folder="shared", stop_after=1, parallel="pmap")
    ended = train(folder="shared").weights[0]
    close(ended["key"], whole.weights[0]["key"])
    close(ended["body"]["layers"][1]["mean"], whole.weights[0]["body"]["layers"][1]["mean"])


def test_a_function_builds_each_seeds_weights_and_variables_replace_some():
    build, given = partial(nnx.Linear, 2, 1), {"bias": np.full(1, 7)}
    algorithm = supervised(build, lambda model, x, _: model(x), optax.sgd(0.0), given)
    first, second = fit(algorithm, X, steps=1, seeds=[0, 1]).weights
    assert first["bias"] == second["bias"] == 7 and (first["kernel"] != second["kernel"]).all()


class Tied(nnx.Module):
    def __init__(self, rngs):
        self.norm = nnx.BatchNorm(2, use_running_average=True, rngs=rngs)
        self.embed = nnx.LoRA(2, 1, 2, base_module=nnx.Linear(2, 2, rngs=rngs), rngs=rngs)
        self.head = nnx.Sequential(self.embed.base_module)

    def __call__(self, x):
        return self.head(self.embed(self.norm(x)))


@pytest.mark.parametrize(
    ("trainable", "moved"),
    [
        (nnx.LoRAParam, {"embed/lora_a", "embed/lora_b"}),
        (nnx.PathContains("head"), {"embed/base_module/kernel", "embed/base_module/bias"}),
        (re.compile("head/layers/0/k").search, {"embed/base_module/kernel"}),
    ],
)
def test_only_what_is_chosen_by_any_of_its_paths_moves(trainable, moved):
    model = Tied(nnx.Rngs(0))
    algorithm = supervised(model, lambda model, x, _: model(x) ** 2, SGD, trainable=trainable)
    before = by_path(nnx.to_pure_dict(nnx.state(model)))
    after = by_path(fit(algorithm, X, steps=2).weights[0])
    assert {path for path in after if (after[path] != before[path]).any()} == moved


def test_a_layer_that_alone_is_set_to_evaluation_stays_so():
    norms = [nnx.BatchNorm(2, use_running_average=x, rngs=nnx.Rngs(0)) for x in (True, False)]
    algorithm = supervised(nnx.Sequential(*norms), lambda model, x, _: model(x) ** 2, SGD)
    layers = fit(algorithm, X, steps=1).weights[0]["layers"]
    assert not layers[0]["mean"].any() and layers[1]["mean"].all()


@pytest.mark.parametrize("model", [nnx.Linear, lambda rngs: nn.Dense(1), nn.Dense, "bert"])
def test_what_is_no_module_is_refused(model):
    with pytest.raises(InputError, match="module"):
        supervised(model, loss, SGD)
