"""What tracing a job tells without running it: its program, and how many members fit a `vmap`."""

import hashlib
import math
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from wordlab.research import shards
from wordlab.research.train import devices
from wordlab.research.train.job import Job
from wordlab.research.train.members import blank_state
from wordlab.research.train.sharding import Placement

_MEMORY_FRACTION = 0.7


def trace(job: Job) -> jax.stages.Traced:
    """One member's initialisation, first step and first evaluation."""
    algorithm, settings = job.algorithm, job.settings

    def once(hyper: PyTree, seed: Any, batch: PyTree, validation: PyTree, fixed: PyTree) -> PyTree:
        state = algorithm.init(blank_state(seed, hyper), fixed)
        state, metrics = algorithm.step(state, batch, fixed)
        evaluate = algorithm.evaluate
        return state, metrics, [evaluate(state, part, fixed) for part in validation if evaluate]

    hyper = {name: np.float32(value) for name, value in settings.hyper.items()}
    batch = job.batch_at and job.batch_at(job.seeds[0], 0)
    fixed = jax.tree.map(  # the program is the same wherever the weights lie
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype) if shards.is_split(x) else x, job.fixed
    )
    return jax.jit(once).trace(hyper, np.uint32(0), batch, list(settings.validation[:1]), fixed)


def program_hash(traced: jax.stages.Traced) -> str:
    """A hash that is equal for jobs that differ only in their arrays, on any kind of device."""
    text = traced.lower(lowering_platforms=("cpu",)).as_text()
    return hashlib.sha256(text.encode()).hexdigest()


def max_vmap_width(traced: jax.stages.Traced, placement: Placement) -> int:
    """How many members fit in memory, if each held every array of its step at once."""
    arrays: list[Any] = [out.aval for equation in traced.jaxpr.eqns for out in equation.outvars]
    needed = sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)
    return max(int(_MEMORY_FRACTION * devices.memory(placement.devices) / max(needed, 1)), 1)


def vmap_width(job: Job, placement: Placement) -> int:
    """How many of a job's seeds run as one program."""
    if len(job.seeds) > 1 and placement.vectorizes(job.settings.vectorize):
        return max_vmap_width(trace(job), placement)
    return 1
