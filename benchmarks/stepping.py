"""Timing one training step, as the loop runs it, beside a peer's."""

import json
import time
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

import jax
import numpy as np

from benchmarks.launching import Measured, measure, peer
from wordlab.research.train import devices
from wordlab.research.train.members import Member, Members
from wordlab.research.train.state import Algorithm

_WARM_UP, _ROUNDS, _SIDE = 3, 3, 2048


def print_step_time(
    algorithm: Algorithm,
    hyper: Mapping[str, float],
    batch: np.ndarray,
    steps: int,
    fixed: Any = None,
) -> None:
    """The median, as JSON, as a peer prints it."""
    with devices.using("cpu"):
        members, seconds = Members(algorithm, [Member(0, hyper, fixed)]), []
        members.start()
        for step in range(steps + _WARM_UP):
            started = time.perf_counter()
            jax.block_until_ready(members.advance(0, step, batch[None, None], 1))
            seconds.append(time.perf_counter() - started)
    print(json.dumps({"seconds": median(seconds[_WARM_UP:])}))


def product_rate() -> float:
    """The operations a second of this machine's best large float32 product: NumPy's or XLA's."""
    matrix, seconds = np.ones((_SIDE, _SIDE), np.float32), []
    with devices.using("cpu"):
        for square in [matrix] * 5 + [jax.device_put(matrix)] * 5:
            started = time.perf_counter()
            jax.block_until_ready(square @ square)
            seconds.append(time.perf_counter() - started)
    return 2 * _SIDE**3 / min(seconds)


def compare(
    name: str,
    sizes: Sequence[int],
    operations: float,
    python: str,
    ours: Sequence[str] = (),
    rounds: int = _ROUNDS,
) -> None:
    """Alternate `ours --alone SIZES`, by default benchmarks.NAME_step, and its peer, each in a
    process of its own."""
    ours = ours or [f"benchmarks.{name}_step"]
    rate, sides = product_rate(), {"wordlab": list[Measured](), "PyTorch": list[Measured]()}
    for _ in range(rounds):
        output, *usage = measure("-m", *ours, "--alone", *sizes)
        sides["wordlab"].append(Measured(json.loads(output), *usage))
        sides["PyTorch"].append(peer(f"torch_{name}", *sizes, python=python))
    for side, runs in sides.items():
        step = median(run.result["seconds"] for run in runs)
        print(
            f"{side}: {1000 * step:.1f} ms a step, {operations / step / rate:.0%} of"
            f" {rate / 1e9:.0f} GFLOP/s; {median(run.seconds for run in runs):.1f} s in all"
        )
    ratios = [
        b.result["seconds"] / a.result["seconds"] for a, b in zip(*sides.values(), strict=True)
    ]
    version = sides["PyTorch"][0].result["version"]
    print(f"{sizes}: wordlab's step is {median(ratios):.2f} times as fast as PyTorch {version}'s")
