"""Timing one training step, as the loop runs it."""

import time
from collections.abc import Mapping
from statistics import median

import jax
import numpy as np

from wordlab.research.train.members import Member, Members
from wordlab.research.train.state import Algorithm

_WARM_UP = 3


def seconds_a_step(
    algorithm: Algorithm, hyper: Mapping[str, float], batch: np.ndarray, steps: int
) -> float:
    members, seconds = Members(algorithm, [Member(0, hyper)]), []
    members.start()
    for step in range(steps + _WARM_UP):
        started = time.perf_counter()
        jax.block_until_ready(members.advance(0, step, batch[None, None], 1))
        seconds.append(time.perf_counter() - started)
    return median(seconds[_WARM_UP:])
