import jax
import jax.numpy as jnp
import numpy as np
import pytest

from wordlab.research.train.loop import Control, fit
from wordlab.research.train.members import Member, Members
from wordlab.research.train.precision import in_bfloat16
from wordlab.research.train.sharding import Placement


def placed(job, devices, parallel="jit", stop_after=None, **more):
    return fit(*job, Control(stop_after, placement=Placement(devices, parallel, **more)))


def assert_same(found, wanted):
    np.testing.assert_allclose(
        [w["w"] for w in found.weights], [w["w"] for w in wanted.weights], 1e-5
    )
    assert found.history == [pytest.approx(record, rel=1e-5) for record in wanted.history]


@pytest.mark.parametrize("splits", ["rows", "members"])
def test_a_run_goes_on_under_any_mode_and_number_of_devices(job, four_devices, splits):
    own = job("run", seeds=(0, 1, 2), vectorize=True)
    own = own._replace(algorithm=own.algorithm._replace(splits=splits))
    for step, count, parallel in [(2, 4, "pmap"), (5, 2, "jit"), (7, 2, "pmap"), (9, 4, "jit")]:
        assert placed(own, four_devices[:count], parallel, step).step == step
    assert_same(fit(*own), fit(*job(seeds=(0, 1, 2))))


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


def test_bfloat16_rounds_the_inputs_of_products_and_nothing_else():
    def products(x):
        looped = jax.lax.scan(lambda total, row: (total + row @ row, None), 0.0, x[None])[0]
        return (
            looped,
            jax.grad(lambda w: (w @ x) ** 2)(x)[0],
            jnp.dot(x, x, precision="highest"),
            x.sum(),
        )

    found = jax.jit(in_bfloat16(products))(np.full(301, 1.001, "f"))
    # 1.001 rounds to 1, and 301 is exact only in a float32 sum. The gradient rounds 602 to 600.
    np.testing.assert_allclose(found, [301, 600, 301 * 1.001**2, 301 * 1.001], rtol=1e-5)


def test_training_in_bfloat16_keeps_float32_weights_near_the_exact_ones(job, four_devices):
    exact = fit(*job()).weights[0]["w"]
    rough = placed(job(), four_devices, "pmap", precision="bfloat16").weights[0]["w"]
    assert rough.dtype == np.float32 and 1e-5 < abs(rough - exact).max() < 1e-2
