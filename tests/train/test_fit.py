"""The public `fit`, as a user calls it."""

import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

from wordlab import InputError
from wordlab.algorithms import supervised
from wordlab.research.train.options import make_job
from wordlab.train import Algorithm, fit, load_weights

X = np.random.default_rng(0).normal(5, 2, (50, 3)).astype("f")
Y = (X[:, 0] > X[:, 1]).astype(int)


class Net(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.5)(x)
        return nn.Dense(2)(nn.Dropout(0.1, deterministic=not train)(x))


def loss(model, batch, train):
    logits = model(batch[0], train)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch[1])
    return {"loss": losses, "accuracy": logits.argmax(-1) == batch[1]}


ALGORITHM = supervised(Net(), loss, optax.adam(optax.linear_schedule(0.2, 0.0, 30)))


def trained(algorithm=ALGORITHM, data=(X, Y), **changes):
    options = {"steps": 30, "batch_size": 15, "validation": (X[:20], Y[:20]), **changes}
    return fit(algorithm, data, **options)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    return folder, trained(folder=folder)


@pytest.mark.slow
def test_a_module_with_batch_norm_learns_and_gives_its_variables(whole):
    folder, fitted = whole
    variables = load_weights(folder)
    jax.tree.map(np.testing.assert_array_equal, variables, fitted.weights[0])
    np.testing.assert_allclose(variables["batch_stats"]["BatchNorm_0"]["mean"], 5, atol=0.8)
    logits = Net().apply(variables, X[:20], False)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, Y[:20])
    assert fitted.metrics[0]["validation_loss"] == pytest.approx(float(losses.mean()), rel=1e-5)
    assert fitted.metrics[0]["validation_accuracy"] >= 0.9


def test_a_pause_changes_no_bit(whole):
    records = []
    assert not trained(folder="run", stop_after=7).finished
    with pytest.raises(InputError, match="no final weights"):
        load_weights("run")
    resumed = trained(folder="run", on_record=records.append)
    assert resumed.sha256 == whole[1].sha256 and records == whole[1].history


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steps": 40, "seeds": [1]}, r"seeds was \[0\], not \[1\]; steps was 30, not 40"),
        ({"data": (X[::-1], Y[::-1])}, "the data changed"),
        ({"patience": 1}, "patience was None"),
        ({"algorithm": supervised(Net(), loss, optax.adam(0.1))}, "the optimiser changed"),
    ],
)
def test_a_used_folder_is_refused_for_another_training(whole, changes, message):
    with pytest.raises(InputError, match=message):
        trained(folder=whole[0], **changes)


def test_a_folder_of_other_files_is_left_alone():
    Path("metrics.jsonl").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        trained(folder=".")
    assert Path("metrics.jsonl").read_text() == "mine"


@pytest.mark.slow
def test_devices_and_other_seeds_leave_a_member_as_it_is(whole, four_devices):
    fitted = trained(seeds=[3, 0], devices=four_devices, stop_after=8)
    assert fitted.history[1::2] == [pytest.approx(r, rel=1e-4) for r in whole[1].history[:2]]
    assert fitted.history[0]["loss"] != fitted.history[1]["loss"]


def squared_error(model, batch, train):
    return (model(batch[0])[:, 0] - batch[1]) ** 2


def test_one_step_from_given_variables_is_the_one_worked_out_by_hand():
    start = {"params": {"kernel": np.ones((1, 1))}}  # the bias starts at 0
    algorithm = supervised(nn.Dense(1), squared_error, optax.sgd(0.1), start)
    fitted = fit(algorithm, (np.array([[1.0], [2.0]]), np.array([0.0, 0.0])), steps=1)
    assert fitted.history[0]["loss"] == 2.5
    params = fitted.weights[0]["params"]
    np.testing.assert_allclose([params["kernel"][0, 0], params["bias"][0]], [0.5, -0.3], 1e-6)
    with pytest.raises(InputError, match=r"params/kernel of shape \(1, 1\).*\(3, 1\)"):
        fit(algorithm, (X, Y), steps=1)


def test_an_optimiser_that_needs_the_loss_gets_it():
    algorithm = supervised(nn.Dense(1), squared_error, optax.polyak_sgd())
    fitted = fit(algorithm, (X - 5, X[:, 0] - 5), steps=30, batch_size=50)
    assert fitted.history[-1]["loss"] < 1e-4


def test_early_stopping_keeps_the_best_weights_in_their_own_structure():
    counting = Algorithm(
        init=lambda state, fixed: state._replace(params=[np.float32(0)]),
        step=lambda state, batch, fixed: (state._replace(params=[state.params[0] + 1]), {}),
        evaluate=lambda state, batch, fixed: {"score": (-abs(state.params[0] - 4), 1)},
    )
    options = {"steps": 50, "evaluate_every": 2, "monitor": "score", "mode": "max", "patience": 2}
    fit(counting, folder="run", stop_after=7, **options)
    fitted = fit(counting, folder="run", **options)
    assert (fitted.step, fitted.kept_steps, fitted.weights) == (8, [4], [[4]])


def test_an_epoch_has_every_row_in_an_order_of_its_own():
    job = make_job(ALGORITHM, np.arange(10), 0, None, {"epochs": 2, "batch_size": 4})
    epochs = np.reshape([job.batch_at(0, step) for step in range(job.settings.steps)], (2, 12))
    assert all(set(epoch[:10]) == set(range(10)) for epoch in epochs)
    assert epochs[0].tolist() != epochs[1].tolist()
    assert job.batch_at(0, 1).tolist() == epochs[0, 4:8].tolist() != job.batch_at(1, 1).tolist()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": (X, Y[1:])}, r"\[49, 50\] rows"),
        ({"data": (X, Y.tolist())}, "np.array"),
        ({"epochs": 1}, "either steps= or epochs="),
        ({"batch_size": 0}, "batch_size must be"),
        ({"seeds": 3}, r"such as \[0, 1\]"),
        ({"monitor": "validation_accuracy"}, "mode="),
        ({"monitor": "val_loss"}, "only accuracy, loss, validation_accuracy"),
    ],
)
def test_a_wrong_call_is_told_why(changes, message):
    with pytest.raises(InputError, match=message):
        trained(**changes)


@pytest.mark.slow
def test_fit_changes_nothing_global():
    program = """
import logging, os, signal, sys, warnings
import wordlab
assert not {"jax", "pandas", "sklearn"} & set(sys.modules)
import flax.linen as nn, jax, numpy as np, optax
from wordlab.algorithms import supervised
from wordlab.research.train import devices
from wordlab.train import fit

def settings():
    return dict(jax.config.values), logging.root.handlers[:], signal.getsignal(2), dict(os.environ)

jax.devices()
devices._reuse_freed_memory, before = None, settings()
algorithm = supervised(nn.Dense(1), lambda model, x, train: model(x) ** 2, optax.sgd(0.1))
assert fit(algorithm, np.ones((4, 2)), steps=1, folder="run").finished
assert settings() == before, logging.root.handlers
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_a_convolution_trains_outside_a_compiled_loop_and_resumes_exactly(monkeypatch, tmp_path):
    loops, fori_loop = [], jax.lax.fori_loop
    monkeypatch.setattr(jax.lax, "fori_loop", lambda *given: loops.append(1) or fori_loop(*given))

    def squares(model, x, train):
        return model(x[..., None]) ** 2

    algorithm = supervised(nn.remat(nn.Conv)(2, (2,)), squares, optax.sgd(0.001))
    whole = fit(algorithm, X, steps=20)
    fit(algorithm, X, steps=20, folder=tmp_path, stop_after=7)
    resumed = fit(algorithm, X, steps=20, folder=tmp_path)
    assert not loops and resumed.step == 20
    assert whole.history[-1]["loss"] < whole.history[0]["loss"]
    jax.tree.map(np.testing.assert_array_equal, resumed.weights, whole.weights)

    fit(supervised(nn.Dense(2), squares, optax.sgd(0.001)), X, steps=20)
    assert loops
