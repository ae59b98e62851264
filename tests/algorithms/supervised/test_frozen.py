"""Weights that `trainable` leaves out are not trained, and are held and stored once."""

import shutil
from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import wordlab
from wordlab import InputError
from wordlab.algorithms import supervised
from wordlab.research.train.checkpoint import Checkpoints, digest
from wordlab.research.train.options import make_job
from wordlab.research.train.tracing import trace
from wordlab.train import fit, load_weights

TABLE = np.random.default_rng(0).normal(size=(4000, 64)).astype("f")
TOKENS = np.arange(16)
OPTIONS = {"steps": 4, "evaluate_every": 1, "validation": TOKENS, "monitor": "validation_loss"}


@jax.custom_vjp
def forward_only(x):
    return x


forward_only.defvjp(lambda x: (x, None), lambda *_: pytest.fail("a gradient reached the encoder"))


class Model(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        x = nn.Dense(4, name="random")(nn.Embed(*TABLE.shape, name="encoder")(tokens))
        return nn.Dense(1, name="head")(forward_only(x))


def frozen(table=TABLE, trainable=lambda path: "head" in path):
    return supervised(
        Model(),
        lambda model, tokens, train: (model(tokens) - 1) ** 2,
        optax.adamw(0.05, weight_decay=0.5),
        {"params": {"encoder": {"embedding": table}}},
        trainable=trainable,
    )


@pytest.mark.slow
def test_frozen_weights_stay_are_shared_and_are_stored_once():
    train, seen = partial(fit, data=TOKENS, seeds=[3, 4], **OPTIONS), []
    whole = train(
        algorithm := frozen(),
        evaluate=lambda variables: {"sum": variables["params"]["encoder"]["embedding"].sum()},
        on_evaluate=lambda record, variables: seen.append(digest(variables)),
    )
    assert digest(whole.weights[0]) in seen and whole.metrics[0]["validation_sum"] == TABLE.sum()
    first, second = (weights["params"] for weights in whole.weights)
    np.testing.assert_array_equal(first["encoder"]["embedding"], TABLE)
    assert np.shares_memory(first["random"]["kernel"], second["random"]["kernel"])
    assert first["random"]["kernel"].all() and not first["random"]["bias"].any()
    assert first["head"]["bias"] != second["head"]["bias"]
    loss = ((Model().apply(whole.weights[1], TOKENS) - 1) ** 2).mean()
    assert loss == pytest.approx(whole.metrics[1]["validation_loss"], rel=1e-5)

    paused = train(algorithm, folder="run", stop_after=2)
    assert paused.weights[0]["params"].keys() == first.keys()
    with pytest.raises(InputError, match="starting weights"):
        train(frozen(TABLE + 1), folder="run")
    assert train(algorithm, folder="run").sha256 == whole.sha256
    assert digest(load_weights("run", 1)) == digest(whole.weights[1])
    assert sum(p.stat().st_size for p in Path("run").rglob("*") if p.is_file()) < 1.1 * TABLE.nbytes

    shutil.rmtree("run/checkpoints/frozen")
    with pytest.raises(InputError, match=r"frozen from a backup. Or call the same fit"):
        load_weights("run")
    train(algorithm, folder="run")
    assert digest(load_weights("run")) == digest(whole.weights[0])


def test_a_checkpoint_knows_its_frozen_weights():
    Checkpoints(Path("run"), frozen={"w": np.ones(2)}).save(1, {"v": np.ones(1)}, {})
    for other in {"w": np.zeros(2)}, None:
        checkpoints = Checkpoints(Path("run"), frozen=other)
        with pytest.raises(InputError, match="other frozen weights"):
            checkpoints.require_same_frozen(checkpoints.latest())


def test_they_are_neither_in_the_state_nor_constants_of_the_program():
    traced = trace(make_job(frozen(), TOKENS, None, None, OPTIONS))
    assert max(leaf.size for leaf in jax.tree.leaves(traced.out_info)) == 4
    assert len(traced.lower().as_text()) < TABLE.size


@pytest.mark.parametrize(
    ("trainable", "message"),
    [
        (lambda path: "Head" in path, "none of.*encoder/embedding, head/bias"),
        ("head", "function"),
        (lambda path: path.find("head"), "True or False"),
        (dict, "NNX module a filter"),
    ],
)
def test_a_trainable_that_picks_nothing_is_refused(trainable, message):
    with pytest.raises(InputError, match=message):
        fit(frozen(trainable=trainable), TOKENS, steps=1)


OWN = """
from dataclasses import dataclass

import flax.linen as nn
import numpy as np
import optax

from wordlab.algorithms import supervised
from wordlab.harness import Outcome, RunConfig, launch


@dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    pass


def train(config, data, run):
    algorithm = supervised(
        nn.Dense(1), lambda model, x, train: model(x), optax.sgd(1.0),
        {"params": {"kernel": np.full((3, 1), 7.0)}}, trainable=lambda path: path == "bias",
    )
    return Outcome(run.fit(algorithm, data, steps=2).metrics)


def run(config):
    return launch(config, lambda config: np.eye(3), train)
"""


@pytest.mark.slow
def test_a_run_brings_them_back_from_its_backup(cli):
    Path("own.py").write_text(OWN)
    words = "--experiment", "own.py", "--out", "run", "--backup", "drive"
    cli(*words, "--stop-after", 1)
    shutil.rmtree("run")
    ended = cli(*words)
    assert ended.code == 0 and "Restored" in ended.err
    params = wordlab.load("run", experiment="own.py").weights()["params"]
    assert params["kernel"].tolist() == [[7]] * 3 and params["bias"] == pytest.approx([-2])
