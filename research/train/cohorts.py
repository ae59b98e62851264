"""Which jobs can run as one `vmap`, and how many of their members fit in memory at once."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from wordlab.research.train import devices
from wordlab.research.train.checkpoint import digest
from wordlab.research.train.job import Job
from wordlab.research.train.members import blank_state
from wordlab.research.train.sharding import Placement

_SHARE_OF_MEMORY = 0.7


class Cohort(NamedTuple):
    jobs: list[int]
    width: int
    """How many members one program runs."""


def _traced(job: Job) -> jax.stages.Traced:
    algorithm, settings = job.algorithm, job.settings

    def life(hyper: PyTree, seed: Any, batch: PyTree, held_out: PyTree, fixed: PyTree) -> PyTree:
        state = algorithm.init(blank_state(seed, hyper), fixed)
        state, metrics = algorithm.step(state, batch, fixed)
        return state, metrics, algorithm.evaluate and algorithm.evaluate(state, held_out, fixed)

    hyper = {name: np.float32(value) for name, value in settings.hyper.items()}
    batch = job.batch_at and job.batch_at(job.seeds[0], 0)
    return jax.jit(life).trace(hyper, np.uint32(0), batch, settings.validation[0], job.fixed)


def _room(traced: jax.stages.Traced, placement: Placement) -> int:
    """It errs on the safe side: a member is taken to hold every array of its step at once."""
    arrays: list[Any] = [out.aval for equation in traced.jaxpr.eqns for out in equation.outvars]
    needed = sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)
    return max(int(_SHARE_OF_MEMORY * devices.memory(placement.devices) / max(needed, 1)), 1)


def _kind(job: Job, traced: jax.stages.Traced) -> tuple:
    """Jobs of a kind differ only in their arrays: the compiler would be given the same text."""
    settings, program = job.settings, hashlib.sha256(traced.lower().as_text().encode()).digest()
    return program, settings.steps, settings.periods, settings.chunk, digest(settings.validation)


def cohorts(jobs: Sequence[Job], placement: Placement) -> list[Cohort]:
    """The jobs' batches must have the same shapes at every step, if they have at the first."""
    found, kinds, rooms = [], defaultdict(list), {}
    for number, job in enumerate(jobs):
        if len(jobs) * len(job.seeds) > 1 and placement.vectorizes(job.settings.vectorize):
            traced = _traced(job)
            kind = _kind(job, traced) if len(jobs) > 1 else ()
            kinds[kind].append(number)
            rooms[kind] = _room(traced, placement)
        else:
            found.append(Cohort([number], 1))
    for kind, numbers in kinds.items():
        size = max(rooms[kind] // len(jobs[numbers[0]].seeds), 1)
        found += [Cohort(numbers[n : n + size], rooms[kind]) for n in range(0, len(numbers), size)]
    return found
