import dataclasses
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from wordlab.research.algorithms.gradient_descent import gradient_descent
from wordlab.research.errors import InputError, TrainingError
from wordlab.research.train import metric_queue
from wordlab.research.train.checkpoint import Checkpoints
from wordlab.research.train.fit import fit, train_job
from wordlab.research.train.history import read_history
from wordlab.research.train.job import Job, Settings
from wordlab.research.train.loop import Control
from wordlab.research.train.members import Members
from wordlab.research.train.sharding import Placement
from wordlab.research.train.state import Algorithm
from wordlab.research.train.stopping import Stopping

SETTINGS = Settings(steps=20, evaluate_every=5, log_every=3, chunk=4, hyper={"rate": 0.1})


def noisy_loss(params, batch, hyper, key):
    noise = 0 if key is None else 0.1 * jax.random.normal(key, (len(batch),))
    errors = jnp.square(jnp.tanh(batch @ params["w"]) + noise - batch[:, 0])
    return errors.mean(), {"loss": (errors.sum(), len(batch))}


REGRESSION = gradient_descent(
    lambda key, fixed: {"w": jax.random.normal(key, (3,))},
    noisy_loss,
    lambda hyper: optax.adam(hyper["rate"]),
)


def two_shapes(seed, step):
    return np.random.default_rng([seed, step]).normal(size=(4 + step // 3 % 2, 3)).astype("f")


def regress(folder, seeds=(0,), stop_after=None, algorithm=REGRESSION, **changes):
    settings = dataclasses.replace(SETTINGS, validation=[two_shapes(9, 0)], **changes)
    return train_job(
        Job(algorithm, two_shapes, None, settings, Path(folder), seeds), Control(stop_after)
    )


def counting(value):
    """The weight counts the steps, and the loss is a given function of it."""
    return Algorithm(
        init=lambda state, fixed: state._replace(params={"w": jnp.zeros(())}),
        step=lambda state, batch, fixed: (
            state._replace(params={"w": state.params["w"] + 1}),
            {"loss": (value(state), 1)},
        ),
        evaluate=lambda state, batch, fixed: {"held_out": (value(state), 1)},
    )


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return regress(tmp_path_factory.mktemp("unbroken"))


@pytest.mark.slow
@pytest.mark.parametrize("pauses", [[7], [0, 1, 5, 19]])
def test_pauses_change_no_bit(unbroken, pauses):
    for pause in pauses:
        paused = regress("run", stop_after=pause)
        assert (paused.finished, paused.step) == (False, pause)
    resumed = regress("run")
    assert resumed.sha256 == unbroken.sha256
    assert read_history(Path("run")) == resumed.history == unbroken.history
    assert [record["step"] for record in resumed.history] == [3, 5, 6, 9, 10, 12, 15, 18, 20]


def test_the_latest_two_and_the_best_are_kept(unbroken):
    regress("run")
    assert {path.name for path in Path("run/checkpoints").iterdir()} == {"15", "20", "best"}
    assert list(Path("run/tensorboard").glob("events.*"))
    np.testing.assert_array_equal(Checkpoints(Path("run")).best()["w"][0], unbroken.weights[0]["w"])


def flip_bits(folder):
    for path in folder.glob("arrays/**/d/*"):
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)


def truncate(folder):
    for path in folder.glob("arrays/**/d/*"):
        path.write_bytes(path.read_bytes()[:20])


def edit_note(folder):
    path = folder / "note/metadata"
    saved = json.loads(path.read_text())
    path.write_text(
        json.dumps({**saved, "note": saved["note"].replace('"waited": 0', '"waited": 1')})
    )


@pytest.mark.slow
@pytest.mark.parametrize("damage", [flip_bits, truncate, edit_note])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(unbroken, damage, caplog):
    regress("run", stop_after=12)
    damage(Path("run/checkpoints/12"))
    assert regress("run", stop_after=0).step == 10
    assert "checkpoints/12 is damaged" in caplog.text
    assert read_history(Path("run"))[-1]["step"] == 10
    resumed = regress("run")
    assert (resumed.sha256, resumed.history) == (unbroken.sha256, unbroken.history)


def test_damaged_final_weights_are_never_used(unbroken):
    regress("run")
    flip_bits(Path("run/checkpoints/best"))
    np.testing.assert_array_equal(Checkpoints(Path("run")).best()["w"][0], unbroken.weights[0]["w"])
    flip_bits(Path("run/checkpoints/20"))
    with pytest.raises(InputError, match="no whole copy"):
        Checkpoints(Path("run")).best()


def test_a_checkpoint_of_other_shapes_is_refused():
    regress("run", stop_after=5)
    with pytest.raises(InputError, match="other settings"):
        regress("run", seeds=(0, 1))


@pytest.mark.parametrize("changes", [{"steps": 30}, {"seeds": (1,)}])
def test_a_finished_folder_is_no_result_for_other_steps_or_seeds(changes):
    regress("run")
    with pytest.raises(InputError, match=r"holds 20 steps with the seeds \[0\]"):
        regress("run", **changes)


def test_metrics_are_fetched_for_many_steps_at_once(monkeypatch):
    fetches, fetch = [], metric_queue.on_host
    monkeypatch.setattr(
        metric_queue, "on_host", lambda tree: fetches.append(len(tree)) or fetch(tree)
    )
    (record,) = fit(counting(lambda state: state.step), None, None, Settings(100, 100)).history
    assert (record["loss"], record["held_out"]) == (49.5, 100)
    assert sum(fetches) == 101 and np.count_nonzero(fetches) <= 4


@pytest.mark.slow
def test_an_accelerators_chunks_and_background_saves_keep_the_result(unbroken, monkeypatch):
    counts, advance = [], Members.advance
    monkeypatch.setattr(Placement, "accelerated", True)
    monkeypatch.setattr(Members, "advance", lambda *a: counts.append(a[-1]) or advance(*a))
    regress("run", stop_after=7, chunk=1)
    resumed = regress("run", chunk=1)
    np.testing.assert_allclose(resumed.weights[0]["w"], unbroken.weights[0]["w"], rtol=1e-6)
    assert sum(counts) == 20 and max(counts) == 3  # the shape changes every three steps
    assert {path.name for path in Path("run/checkpoints").iterdir()} == {"15", "20", "best"}


@pytest.mark.slow
def test_members_match_their_solo_runs(unbroken):
    in_turn = regress("turns", seeds=(1, 0))
    np.testing.assert_array_equal(in_turn.weights[1]["w"], unbroken.weights[0]["w"])
    assert not np.allclose(in_turn.weights[0]["w"], in_turn.weights[1]["w"])

    regress("mixed", seeds=(1, 0), stop_after=7)
    together = regress("mixed", seeds=(1, 0), vectorize=True)
    for one, other in zip(together.weights, in_turn.weights, strict=True):
        np.testing.assert_allclose(one["w"], other["w"], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("vectorize", [False, True])
def test_each_member_stops_alone_and_keeps_its_best(vectorize):
    valley = counting(lambda state: jnp.abs(state.params["w"] - state.key[1]))  # lowest at the seed
    stopping = Stopping(score=lambda record: -record["held_out"], patience=2)
    settings = Settings(100, evaluate_every=2, chunk=2, stopping=stopping, vectorize=vectorize)
    fit(valley, None, None, settings, Path("run"), (4, 10), stop_after=9)
    fitted = fit(valley, None, None, settings, Path("run"), (4, 10))
    assert fitted.finished and fitted.step == 14
    assert [weights["w"] for weights in fitted.weights] == fitted.kept_steps == [4, 10]
    assert max(record["step"] for record in fitted.history if record["seed"] == 4) == 8


def test_convergence_stops_and_keeps_the_last_weights():
    stopping = Stopping(converged=lambda record: record["held_out"] < 0.1)
    settings = Settings(100, evaluate_every=4, chunk=4, stopping=stopping)
    fitted = fit(counting(lambda s: 1 / (1 + s.params["w"])), None, None, settings, Path("run"))
    assert fitted.finished and fitted.step == fitted.weights[0]["w"] == 12


def test_nan_stops_the_run_and_keeps_the_last_good_checkpoint():
    algorithm = counting(lambda state: jnp.sqrt(12 - state.params["w"]))
    with pytest.raises(TrainingError, match="loss of seed 0 became NaN.*step 10, is kept"):
        fit(algorithm, None, None, SETTINGS, Path("run"))
    assert Checkpoints(Path("run")).latest().note["step"] == 10


def test_the_logged_loss_moves_past_a_sum_of_two_to_the_24():
    algorithm = counting(lambda state: jnp.where(state.step == 0, 2.0**24, 1.0))
    settings = Settings(steps=101, evaluate_every=101, chunk=101)
    (record,) = fit(algorithm, None, None, settings, Path("run")).history
    assert record["loss"] == (2**24 + 100) / 101


def test_a_step_is_traced_once_for_each_shape():
    traced = []

    def step(state, batch, fixed):
        traced.append(batch.shape)
        return REGRESSION.step(state, batch, fixed)

    regress("run", seeds=(0, 1), algorithm=REGRESSION._replace(step=step))
    assert traced == [(4, 3), (5, 3)]
