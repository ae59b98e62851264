"""On several devices, a user's step gives one device's result, or is refused before training."""

import json
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from wordlab import InputError
from wordlab.algorithms import gradient_descent
from wordlab.research.train.fit import train_job
from wordlab.research.train.job import Job, Settings
from wordlab.research.train.loop import Control
from wordlab.research.train.sharding import Placement
from wordlab.train import Algorithm, all_gather, pmean, psum


def rows(count):
    return lambda seed, step: np.random.default_rng(step).normal(size=(count, 3)).astype("f")


def one_short(seed, step):
    return rows(6 if step == 12 else 8)(seed, step)


def with_extras(seed, step):
    return {"x": rows(8)(seed, step), "scale": np.float32(2), "by_column": np.arange(3.0)}


def storing(value):
    def step(state, batch, fixed):
        return state._replace(params=jnp.float32(value(batch, state.step))), {}

    return Algorithm(lambda state, fixed: state._replace(params=0.0), step)


def descent(loss, parts=1):
    """The weights start at zero, and so does the rate."""

    def with_metrics(params, batch, hyper, key):
        value, count = loss(params, batch, key)
        return value, {"loss": (value * count, count)} if count is not None else {}

    optimizer = optax.sgd(optax.linear_schedule(0, 0.3, 3, transition_begin=2))
    return gradient_descent(lambda *_: jnp.zeros((3, 3)), with_metrics, optimizer, parts)


def errors(w, x):
    return ((x @ w - x - 1) ** 2).sum(axis=1)


def plain_mean(w, x, key):
    return errors(w, x).mean(), len(x)


def masked_mean(w, x, key):
    real = x.any(axis=1)
    return (errors(w, x) * real).sum() / real.sum(), real.sum()


def negatives(w, x, key, join=lambda x: x):
    left, right = join((x @ w, x))
    return -jnp.diag(jax.nn.log_softmax(left @ right.T)).mean(), len(x)


def spread(w, x, key):
    """At zero, neither it nor its gradient shows that the rows are coupled."""
    return plain_mean(w, x, key)[0] + (x @ w).var(axis=0).sum(), None


def noisy(w, x, key):
    return plain_mean(w, x + jax.random.normal(key, x.shape), key)


class Dropping(nn.Module):
    @nn.compact
    def __call__(self, x):
        drop = nn.Dropout(0.5, deterministic=False)
        return drop(drop(x).T).T @ drop(self.get_variable("params", "w")) - x


def dropped(w, x, key):
    outputs = Dropping().apply({"params": {"w": w}}, x, rngs={"dropout": key})
    return (outputs**2).sum() / x.any(axis=1).sum(), x.any(axis=1).sum()


RIGHT = {
    "psum": (storing(lambda x, _: psum(x.sum())), rows(6)),
    "pmean, and a scalar": (storing(lambda b, _: pmean(b["x"].mean()) * b["scale"]), with_extras),
    "all_gather": (storing(lambda x, _: jnp.median(all_gather(x, rows=6))), rows(6)),
    "a mean that divides": (descent(lambda *x: (plain_mean(*x)[0], None)), rows(8)),
    "fewer rows than devices": (descent(masked_mean, parts=2), rows(2)),
    "gathered negatives": (descent(lambda *x: negatives(*x, all_gather)), rows(8)),
    "Flax's dropout": (descent(dropped), rows(8)),
}
WRONG = {
    "not joined": (storing(lambda x, _: x.mean()), rows(8), "state.params would differ"),
    "right on one device": (storing(lambda x, _: x[0, 0]), rows(8), "state.params"),
    "late": (storing(lambda x, step: x.sum() * (step == 5)), rows(8), "at step 5"),
    "negatives": (descent(negatives), rows(8), "the metric loss.*couples rows"),
    "hidden at zero": (descent(spread), rows(8), "state.params"),
    "a later batch is padded": (descent(plain_mean), one_short, "step 12.*6 rows is also padded"),
    "padded for the parts": (descent(plain_mean, parts=3), rows(6), "multiple of 12"),
    "the same noise": (descent(noisy), rows(8), "random numbers"),
    "no rows": (storing(lambda b, _: psum((b["x"] @ b["by_column"]).sum())), with_extras, "3, 8"),
}


def trained(algorithm, batch_at, *placement, **control):
    job = Job(algorithm, batch_at, None, Settings(16, 8, validation=[]), own=True)
    return train_job(job, Control(**control), Placement(*placement))


def assert_as_on_one(algorithm, batch_at, *placement):
    found, wanted = trained(algorithm, batch_at, *placement), trained(algorithm, batch_at)
    np.testing.assert_allclose(found.weights[0], wanted.weights[0], rtol=1e-4, atol=1e-6)
    assert found.history == [pytest.approx(record, rel=1e-4) for record in wanted.history]
    assert np.any(wanted.weights[0])


@pytest.mark.slow
@pytest.mark.parametrize("name", RIGHT)
def test_a_step_that_joins_its_parts_gives_one_devices_result(name, four_devices):
    assert_as_on_one(*RIGHT[name], four_devices, "pmap")


@pytest.mark.parametrize("name", WRONG)
def test_any_other_is_refused_before_the_first_step(name, four_devices):
    *given, cause = WRONG[name]
    steps = set()
    with pytest.raises(InputError, match=f'{cause}.*parallel="jit".*psum'):
        trained(*given, four_devices, "pmap", on_progress=lambda step, _: steps.add(step))
    assert steps == {0}


@pytest.mark.parametrize("name", ["negatives", "a later batch is padded", "no rows"])
def test_under_jit_it_is_right(name, four_devices):
    assert_as_on_one(*WRONG[name][:2], four_devices, "jit")


def test_a_batch_that_could_not_be_foreseen_is_refused_when_it_comes(four_devices):
    batches = (one_short(0, step) for step in range(99))
    with pytest.raises(InputError, match="6 rows"):
        trained(descent(plain_mean), lambda *_: next(batches), four_devices, "pmap")


def test_a_fault_that_only_later_weights_show_is_refused_before_the_save(four_devices):
    def step(state, x, fixed):
        return state._replace(params=state.params + 1.5 + x.mean() * (state.params > 6)), {}

    algorithm = Algorithm(lambda state, fixed: state._replace(params=0.0), step)
    with pytest.raises(InputError, match=r"at step 8.*another folder"):
        trained(algorithm, rows(8), four_devices, "pmap", on_save=pytest.fail)


def test_one_partly_masked_batch_is_found(four_devices):
    def batch_at(seed, step):
        return np.arange(8) < (3 if step == 13 else 8)

    with pytest.raises(InputError, match="at step 13"):
        trained(storing(lambda x, _: pmean(x.mean() ** 2)), batch_at, four_devices, "pmap")


@pytest.mark.slow
def test_a_line_search_sees_the_whole_batch(four_devices):
    def loss(w, x, hyper, key):
        value, count = masked_mean(w, x, key)
        return value, {"loss": (value * count, count)}

    search = optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(9))
    algorithm = gradient_descent(lambda *_: jnp.zeros((3, 3)), loss, search)
    assert_as_on_one(algorithm, rows(6), four_devices, "pmap")


def test_a_state_may_hold_a_typed_key(four_devices):
    def step(state, batch, fixed):
        return state._replace(params=jax.random.uniform(state.extra)), {}

    algorithm = Algorithm(lambda s, _: s._replace(params=0.0, extra=jax.random.key(1)), step)
    assert_as_on_one(algorithm, None, four_devices, "pmap")


OWN = """
from dataclasses import dataclass

import numpy as np

from wordlab.harness import Outcome, RunConfig, launch
from wordlab.train import Algorithm


@dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    pass


def train(config, data, run):
    algorithm = Algorithm(
        lambda state, fixed: state._replace(params=0.0),
        lambda state, batch, fixed: (state._replace(params=batch.mean()), {}),
    )
    return Outcome([{"mean": run.fit(algorithm, data, steps=1).weights[0]}])


def run(config):
    return launch(config, lambda config: np.arange(8.0), train)
"""


@pytest.mark.slow
def test_the_remedy_works_on_the_command_line(cli, on_devices):
    on_devices(4)
    Path("own.py").write_text(OWN)
    ended = cli("--experiment", "own.py", "--out", "run", "--parallel", "pmap")
    assert ended.code == 2 and "--parallel jit" in ended.err
    assert cli("--experiment", "own.py", "--out", "run", "--parallel", "jit").code == 0
    assert json.loads(Path("run/result.json").read_text())["metrics"] == {"mean": 3.5}
