import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from wordlab import InputError
from wordlab.research.shards import psum
from wordlab.research.train.devices import in_any_thread
from wordlab.research.train.fit import fit, train_job
from wordlab.research.train.job import Job, Settings
from wordlab.research.train.loop import Control
from wordlab.research.train.members import Member, Members
from wordlab.research.train.precision import has_bfloat16, with_fast_products
from wordlab.research.train.sharding import Placement
from wordlab.research.train.state import Algorithm


def placed(job, devices, parallel="jit", stop_after=None, **more):
    return train_job(job, Control(stop_after), Placement(devices, parallel, **more))


def assert_same(found, wanted):
    np.testing.assert_allclose(
        [w["w"] for w in found.weights], [w["w"] for w in wanted.weights], 1e-5
    )
    assert found.history == [pytest.approx(record, rel=1e-5) for record in wanted.history]


@pytest.mark.slow
@pytest.mark.parametrize("splits", ["rows", "members"])
def test_a_run_goes_on_under_any_mode_and_number_of_devices(job, four_devices, splits):
    own = job("run", seeds=(0, 1, 2), vectorize=True)
    own = own._replace(algorithm=own.algorithm._replace(splits=splits))
    for step, count, parallel in [(2, 4, "pmap"), (5, 2, "jit"), (7, 2, "pmap"), (9, 4, "jit")]:
        assert placed(own, four_devices[:count], parallel, step).step == step
    assert_same(train_job(own), train_job(job(seeds=(0, 1, 2))))


def test_each_device_gets_its_rows_or_its_members(job, four_devices):
    seen, own = [], job()

    def step(state, batch, fixed):
        jax.debug.inspect_array_sharding(batch, callback=seen.append)
        return own.algorithm.step(state, batch, fixed)

    placed(own._replace(algorithm=own.algorithm._replace(step=step)), four_devices)
    assert seen[0].shard_shape((8, 4)) == (2, 4)

    agents = [Member(seed, {"rate": 0.1}, 1.0) for seed in range(7)]
    by_members = own.algorithm._replace(splits="members")
    members = Members(by_members, agents, width=7, placement=Placement(four_devices))
    members.start()
    assert [s.data.shape for s in members._states[0].params["w"].addressable_shards] == [(2, 3)] * 4


def test_bfloat16_asks_for_the_devices_fast_products_unless_one_names_its_own():
    def products(x):
        return jax.grad(lambda w: jnp.sum((w @ x) ** 2))(x), jnp.dot(x, x, precision="highest")

    def precisions(function):
        with jax.default_matmul_precision("highest"):
            program = jax.jit(function).lower(np.ones((3, 3), "f")).as_text()
        return re.findall(r"dot_general.*precision = \[(\w+)", program)

    assert precisions(products) == ["HIGHEST"] * 3
    assert precisions(with_fast_products(products)) == ["DEFAULT", "DEFAULT", "HIGHEST"]


@pytest.mark.parametrize(
    ("precision", "exact", "wanted"),
    [
        ("auto", False, "bfloat16"),
        ("float32", False, "highest"),
        ("auto", True, "highest"),
        (None, True, "highest"),
        (None, False, None),
    ],
)
def test_only_a_step_that_can_bear_it_gets_fast_products(job, precision, exact, wanted):
    seen, plain = {}, job(steps=1)

    def watched(name):
        def function(*arguments):
            seen[name] = jax.config.values["jax_default_matmul_precision"]
            return getattr(plain.algorithm, name)(*arguments)

        return function

    spy = plain.algorithm._replace(step=watched("step"), evaluate=watched("evaluate"), exact=exact)
    placed(plain._replace(algorithm=spy), (), precision=precision)
    assert seen == {"step": wanted, "evaluate": "highest"}


@pytest.mark.parametrize(("capability", "wanted"), [("7.5", False), ("8.0", True), ("10.0", True)])
def test_old_cards_have_no_bfloat16(capability, wanted):
    assert has_bfloat16(SimpleNamespace(compute_capability=capability)) == wanted


def test_a_worker_thread_keeps_the_device_and_the_precision(four_devices):
    def seen():
        return jnp.zeros(1).device, jax.config.values["jax_default_matmul_precision"]

    with (
        jax.default_device(four_devices[2]),
        jax.default_matmul_precision("highest"),
        ThreadPoolExecutor(1) as pool,
    ):
        assert pool.submit(in_any_thread(seen)).result() == (four_devices[2], "highest")


@pytest.mark.parametrize("splits", ["rows", "members"])
def test_empty_arrays_pass_through_pmap(splits, four_devices):
    def init(state, fixed):
        return state._replace(params={"sum": jnp.zeros(()), "none": jnp.zeros((0, 3))})

    def step(state, batch, fixed):
        total = state.params["sum"] + psum(batch.sum()) + fixed.sum()
        return state._replace(params={"sum": total, "none": 2 * state.params["none"]}), {}

    algorithm, fixed = Algorithm(init, step, splits=splits), np.zeros((3, 0), np.float32)
    job = Job(algorithm, lambda seed, step: np.ones(8, np.float32), fixed, Settings(2, 2))
    (weights,) = train_job(job, placement=Placement(four_devices, "pmap")).weights
    assert weights["sum"] == 16 and weights["none"].shape == (0, 3)


def test_fit_pauses_under_pmap_on_four_devices_and_resumes_on_one(job, four_devices):
    algorithm, batch_at, fixed, settings, *_ = job()
    trained = partial(fit, algorithm, batch_at, fixed, settings)
    assert not trained("run", parallel="pmap", stop_after=5).finished
    resumed, alone = trained("run", devices=four_devices[0]), trained()
    assert resumed.history == [pytest.approx(record, rel=1e-4) for record in alone.history]
    with pytest.raises(InputError, match='"jit" or "pmap"'):
        trained(parallel="vmap")
    with pytest.raises(InputError, match=r"jax\.devices"):
        trained(devices=4)
