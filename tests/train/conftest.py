import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from wordlab.research.algorithms.gradient_descent import gradient_descent
from wordlab.research.train.job import Job, Settings


def weighted_loss(params, batch, hyper, key):
    weights = batch[:, 0] != 0
    errors = jnp.square(jnp.tanh(batch[:, 1:] @ params["w"]) - batch[:, 0]) * weights
    return errors.sum() / jnp.maximum(weights.sum(), 1), {"loss": (errors.sum(), weights.sum())}


def five_rows(seed, step):
    return np.random.default_rng([seed, step]).normal(size=(5, 4)).astype("f")


def descent(loss=weighted_loss):
    """Plain SGD, which unlike Adam shows a gradient of the wrong size. `fixed` scales the start."""
    return gradient_descent(
        lambda key, fixed: {"w": fixed * jax.random.normal(key, (3,))},
        loss,
        lambda hyper: optax.sgd(hyper["rate"]),
    )


@pytest.fixture(scope="session")
def job():
    algorithm, settings = descent(), Settings(12, 4, chunk=3, validation=[five_rows(9, 0)])

    def make(folder=None, rate=0.1, fixed=1.0, seeds=(0,), loss=None, **changes):
        own = dataclasses.replace(settings, hyper={"rate": rate}, **changes)
        chosen = descent(loss(weighted_loss)) if loss else algorithm
        return Job(chosen, five_rows, np.float32(fixed), own, folder and Path(folder), seeds)

    return make
