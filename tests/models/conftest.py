import jax
import numpy as np
import pytest


@pytest.fixture(scope="session")
def random_variables():
    """No weight is zero or one, where it could hide a fault, and none needs compiling."""

    def draw(module, *inputs):
        rng, shapes = (
            np.random.default_rng(0),
            jax.eval_shape(module.init, jax.random.key(0), *inputs),
        )
        return jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(x.dtype), shapes)

    return draw
