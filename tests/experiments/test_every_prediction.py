"""From Python too, a model predicts with true float32 products, which a CPU cannot show."""

from pathlib import Path

import jax
import pytest

import wordlab

FIXTURES = Path(__file__).parents[1] / "fixtures"
OWN = """
from dataclasses import dataclass

import jax.numpy as jnp

from wordlab.harness import Outcome, RunConfig, launch


@dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    pass


class Model:
    def __init__(self, stored):
        self.weights = jnp.ones(2)

    def predict(self, x):
        return self.weights @ jnp.array(x)


def run(config):
    return launch(config, lambda config: None, lambda *_: Outcome([{"score": 1.0}]))
"""


class Product(Exception):
    pass


def precision_of_first_product(function, *arguments):
    def stop(*operands, precision, **named):
        raise Product(precision)

    with (
        jax.threefry_partitionable(False),  # a setting that no cached trace has
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(Product) as caught,
    ):
        patch.setattr(jax.lax.dot_general_p, "bind", stop)
        function(*arguments)
    return set(caught.value.args[0] or [None])


@pytest.mark.parametrize(
    "name",
    [
        *("text_classifier", "ulmfit", "bert", "tagger", "language_model", "doc2vec"),
        *("seq2seq", "transformer", "dqn_cartpole"),
    ],
)
def test_a_loaded_run(name):
    model = wordlab.load(FIXTURES / name / "format-1")
    inputs = [[0.0] * 4] if name == "dqn_cartpole" else ["the box was great and the war is over"]
    methods = [getattr(model, x, None) for x in ("predict", "surprisal", "embed")]
    for method in filter(None, methods):
        assert precision_of_first_product(method, inputs) == {jax.lax.Precision.HIGHEST}


def test_a_run_of_your_own(cli):
    Path("own.py").write_text(OWN)
    assert cli("--experiment", "own.py", "--out", "run").code == 0
    predict = wordlab.load("run", "own.py").predict
    assert precision_of_first_product(predict, [1.0, 2.0]) == {jax.lax.Precision.HIGHEST}
