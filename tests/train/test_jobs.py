import shutil
from pathlib import Path

import numpy as np
import pytest

from wordlab.experiments.harness.sweeps.sweep import vmap_groups
from wordlab.research.train import devices
from wordlab.research.train.checkpoint import Checkpoints
from wordlab.research.train.ensemble import Ensemble
from wordlab.research.train.fit import train_job
from wordlab.research.train.loop import Control, train
from wordlab.research.train.sharding import Placement
from wordlab.research.train.stopping import Stopping
from wordlab.research.train.tracing import vmap_width

VMAP = Placement(members="vmap")


def doubled(loss):
    return lambda *given: (2 * loss(*given)[0], loss(*given)[1])


def test_jobs_share_a_program_only_if_they_differ_in_arrays_alone(job):
    jobs = [job(), job(loss=doubled), job(rate=0.3, fixed=2), job(steps=8), job(loss=lambda f: f)]
    assert [numbers for numbers, _ in vmap_groups(jobs, VMAP)] == [[0, 2, 4], [1], [3]]
    assert vmap_width(job(seeds=(0, 1)), Placement()) == 1 < vmap_width(job(seeds=(0, 1)), VMAP)


@pytest.mark.slow
def test_members_that_do_not_fit_together_take_turns(job, monkeypatch):
    jobs = [job(rate=rate, seeds=(0, 1, 2)) for rate in (0.1, 0.2)]
    ((_, plenty),) = vmap_groups(jobs, VMAP)
    memory = devices.memory(())
    monkeypatch.setattr(devices, "memory", lambda _: 2.5 * memory / plenty)
    assert vmap_groups(jobs, VMAP) == [([0], 2), ([1], 2)]
    found = train(Ensemble(jobs[1:], VMAP), Control())[0].weights[2]["w"]
    np.testing.assert_allclose(found, train_job(job(rate=0.2, seeds=(2,))).weights[0]["w"], 1e-5)


def test_each_job_ends_as_it_would_alone_and_a_nan_spares_the_others(job):
    at_once = Stopping(converged=lambda record: True)
    jobs = [job(), job(rate=np.inf), job(rate=0.3, fixed=2), job(stopping=at_once)]
    first, failed, *others = train(Ensemble(jobs, VMAP, 4), Control())
    assert not failed.seeds and "NaN" in failed.failures[0]
    for found, own in zip([first, *others], [jobs[0], *jobs[2:]], strict=True):
        alone = train_job(own)
        assert (found.finished, found.step) == (True, alone.step)
        np.testing.assert_allclose(found.weights[0]["w"], alone.weights[0]["w"], 1e-5)
    assert others[1].step == 4


@pytest.mark.parametrize("vectorize", [False, True])
def test_a_failed_seed_leaves_the_result_and_the_final_weights(job, vectorize):
    own = job("run", seeds=(0, 1), vectorize=vectorize)
    own = own._replace(
        batch_at=lambda n, step, at=own.batch_at: (
            at(n, step) * (np.nan if (n, step) == (0, 5) else 1)
        )
    )
    train_job(own, Control(stop_after=9))
    fitted = train_job(own)
    assert fitted.seeds == [1] and list(fitted.failures) == [0]
    wanted = [train_job(job(seeds=(1,))).weights[0]["w"]]
    np.testing.assert_allclose(Checkpoints(Path("run")).best()["w"], wanted, 1e-5)
    shutil.rmtree("run/checkpoints/best")
    np.testing.assert_allclose(Checkpoints(Path("run")).best()["w"], wanted, 1e-5)


@pytest.fixture
def sweep(job):
    """Four jobs of two seeds, of which the last stops early. Gives each one's result."""

    def run(name, stop_after=None, width=8):
        jobs = [job(f"{name}/{rate}", rate, seeds=(0, 1)) for rate in (0.1, 0.2, 0.3)]
        early = Stopping(converged=lambda record: True)
        jobs.append(job(f"{name}/early", seeds=(0, 1), stopping=early))
        fits = train(Ensemble(jobs, VMAP, width), Control(stop_after))
        return [(fitted.step, fitted.sha256, fitted.history) for fitted in fits]

    return run


@pytest.mark.slow
@pytest.mark.parametrize("width", [1, 3, 8])
@pytest.mark.parametrize("last_save", [7, 8])  # that of a pause, and a regular one
def test_a_kill_between_two_jobs_checkpoints_changes_no_bit(sweep, width, last_save):
    sweep("broken", last_save, width)
    shutil.rmtree(f"broken/0.2/checkpoints/{last_save}")
    shutil.rmtree("broken/0.3")
    assert sweep("broken", width=width) == sweep("unbroken", width=width)


@pytest.mark.slow
def test_a_job_that_is_ahead_keeps_its_weights_through_a_pause(sweep):
    ahead = sweep("broken", 8)[0]
    shutil.rmtree("broken/0.2")
    paused = sweep("broken", 5)
    assert paused[0] == ahead and [step for step, *_ in paused] == [8, 5, 8, 4]
    assert sweep("broken") == sweep("unbroken")


def test_a_job_that_is_behind_and_diverges_holds_up_no_other(job):
    jobs, steps = [job("good", save_every=12), job("bad", np.inf, save_every=12)], []
    train(Ensemble(jobs, VMAP, 2), Control(stop_after=11))
    good, bad = train(Ensemble(jobs, VMAP, 2), Control(on_progress=lambda n, _: steps.append(n)))
    assert steps == [0, 3, 11, 12] and good.seeds and not bad.seeds


def test_a_job_that_stops_early_is_saved_before_its_lanes_move_on(job):
    early = job("early", save_every=12, stopping=Stopping(converged=lambda record: True))
    fitted, _ = train(Ensemble([early, job(save_every=12)], VMAP, 2), Control())
    saved = Checkpoints(Path("early")).latest()
    assert saved.note["step"] == 4
    np.testing.assert_array_equal(saved.subtree("state")["params"]["w"][0], fitted.weights[0]["w"])
