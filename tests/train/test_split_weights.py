from functools import partial

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from flax import nnx
from jax.sharding import PartitionSpec as P

from benchmarks.sharding import compiled_step
from wordlab import InputError
from wordlab.algorithms import supervised
from wordlab.models import CausalLM
from wordlab.research import shards
from wordlab.research.train.members import Members
from wordlab.research.train.sharding import Placement, weight_spec
from wordlab.train import fit, load_weights

MATRICES = "['kernel']", "['embedding']"
RNG = np.random.default_rng(0)
DATA = RNG.integers(0, 13, (24, 3)), RNG.integers(0, 5, 24)


class Linen(nn.Module):
    @nn.compact
    def __call__(self, tokens, train):
        x = nn.Dense(16, name="hidden")(nn.Embed(13, 8, name="embed")(tokens).mean(axis=1))
        return nn.Dense(5, name="head")(nn.Dropout(0.3)(nn.tanh(x), not train))


class Nnx(nnx.Module):
    def __init__(self, rngs):
        self.embed, self.head = nnx.Embed(13, 8, rngs=rngs), nnx.Linear(8, 5, rngs=rngs)
        self.norm, self.drop = nnx.BatchNorm(8, rngs=rngs), nnx.Dropout(0.3, rngs=rngs)
        self.keys = nnx.Variable(jax.random.split(rngs.params(), 4))

    def __call__(self, tokens, train):
        return self.head(self.drop(self.norm(self.embed(tokens).mean(axis=1))))


def loss(model, batch, train):
    return optax.softmax_cross_entropy_with_integer_labels(model(batch[0], train), batch[1])


def assert_split(tree):
    matrices = [x for path, x in jax.tree.leaves_with_path(tree) if str(path[-1]) in MATRICES]
    assert matrices
    assert all(x.addressable_shards[0].data.size * 4 == x.size for x in matrices)


@pytest.mark.parametrize(
    ("shape", "dtype", "wanted"),
    [
        ((32000, 4096), "f", P("rows")),
        ((50257, 768), "f", P(None, "rows")),
        ((3, 8, 12), "f2", P(None, None, "rows")),
        ((768,), "f", P()),
        ((7, 9), "f", P()),
        ((8, 8), "u4", P()),
    ],
)
def test_a_matrix_is_split_along_its_longest_side_that_divides(shape, dtype, wanted):
    assert weight_spec(jax.ShapeDtypeStruct(shape, dtype), 4) == wanted


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "more", "vectorize"),
    [
        (Linen(), {"parts": 2, "trainable": lambda path: "embed" not in path}, True),
        (Nnx, {}, False),
    ],
    ids=["linen", "nnx"],
)
def test_fit_keeps_all_split_and_resumes_with_or_without(
    model, more, vectorize, four_devices, monkeypatch
):
    algorithm = supervised(model, loss, optax.sgd(0.5, momentum=0.9), **more)
    options = {"steps": 12, "batch_size": 8, "evaluate_every": 2, "monitor": "validation_loss"}
    options |= {"validation": (DATA[0][:8], DATA[1][8:16]), "vectorize": vectorize}
    trained = partial(fit, algorithm, DATA, seeds=[0, 1], **options)
    alone, advance = trained(), Members.advance
    assert min(alone.kept_steps) < 12

    def watched(members, *arguments):
        assert_split((members._states, members._common.get("frozen")))
        return advance(members, *arguments)

    def sharded(**named):
        with monkeypatch.context() as patch:
            patch.setattr(Members, "advance", watched)
            return trained(shard=True, on_evaluate=lambda _, x: assert_split(x), **named)

    assert_split(sharded(folder="run", stop_after=3).weights)
    assert trained(folder="run", stop_after=7).step == 7
    resumed = sharded(folder="run")
    assert_split(resumed.weights)
    assert resumed.history == [pytest.approx(record, abs=1e-5) for record in alone.history]
    for found in (resumed.weights[1], load_weights("run", 1)):
        jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5), found, alone.weights[1])


def test_a_bad_label_is_found_by_a_trial_with_split_weights():
    seen = []

    def watched(model, batch, train):
        value = loss(model, batch, train)
        kernel = model.variables["params"]["hidden"]["kernel"]
        jax.debug.inspect_array_sharding(kernel, callback=seen.append)
        return value

    labels = np.where(np.arange(24) == 7, 5, DATA[1])
    with pytest.raises(InputError, match="holds 5 in row 7"):
        fit(supervised(Linen(), watched, optax.sgd(0.1)), (DATA[0], labels), steps=1, shard=True)
    assert (8, 4) in {sharding.shard_shape((8, 16)) for sharding in seen}


def test_what_cannot_be_split_is_explained(job, four_devices, caplog):
    algorithm, *others = job()[:4]
    with pytest.raises(InputError, match="Under pmap each device holds all"):
        fit(algorithm, *others, shard=True, parallel="pmap")
    with pytest.raises(InputError, match="share out this algorithm's seeds"):
        fit(algorithm._replace(splits="members"), *others, shard=True)
    with pytest.raises(InputError, match="True or False"):
        fit(algorithm, *others, shard="no")
    fit(algorithm, *others, shard=True, devices=four_devices[:3], stop_after=0)
    assert "still holds 100% of the training state whole" in caplog.text


def test_an_nnx_builder_is_not_run_to_learn_its_structure():
    concrete = []

    def build(rngs):
        module = Nnx(rngs)
        concrete.append(not isinstance(module.head.kernel[...], jax.core.Tracer))
        return module

    supervised(build, loss, optax.sgd(0.1), trainable=lambda _, weight: weight[...].ndim > 1)
    assert concrete == [False]


def test_scoring_leaves_weights_split_and_gives_whole_results(four_devices):
    kernel, x = RNG.normal(size=(4, 8)).astype("f"), RNG.normal(size=(3, 4)).astype("f")
    with jax.default_device(four_devices[0]):
        weights = shards.device_put(Placement(four_devices, shard=True).split({"kernel": kernel}))
        found = shards.jit(lambda weights, x: x @ weights["kernel"])(weights, x)
    assert_split(weights)
    assert found.is_fully_replicated
    np.testing.assert_allclose(found, x @ kernel, atol=1e-6)


@pytest.mark.slow
def test_with_remat_a_step_holds_one_layer_whole_at_a_time(four_devices):
    def temporary(layers):
        model = CausalLM(8, 256, 2, layers, tied=False)
        return compiled_step(model, four_devices, 4).memory_analysis().temp_size_in_bytes

    layer = 4 * 12 * 256**2
    assert (temporary(4) - temporary(2)) / 2 < 0.6 * layer
