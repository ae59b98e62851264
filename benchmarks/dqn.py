"""wordlab's DQN on CartPole-v1 beside Stable-Baselines3's and rejax's, for one seed and for many.

Each side has its own tuned settings, and so its own number of steps. The whole command's time
includes imports, compiling and the final evaluation. rejax needs an older gymnax, and so a Python
of its own: `pip install rejax gymnax==0.0.9`.
"""

import argparse
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean
from typing import NamedTuple

from benchmarks.launching import peer, processor, wordlab

SOLVED = 475


class Side(NamedTuple):
    returns: list[float]
    training: float
    whole: float


def ours(seeds: int) -> Side:
    result, whole, _ = wordlab("dqn_cartpole", "--seeds", seeds)
    returns = [member["metrics"]["final_return"] for member in result["members"]]
    return Side(returns, result["seconds"]["train"], whole)


def stable_baselines(seeds: int, python: str) -> Side:
    """A process on each core."""
    cores, started = min(os.cpu_count() or 1, seeds), time.perf_counter()
    with ThreadPoolExecutor(cores) as pool:
        runs = list(pool.map(lambda n: peer("sb3_dqn", n, python=python).result, range(seeds)))
    training = sum(run["seconds"] for run in runs) / cores
    return Side([run["return"] for run in runs], training, time.perf_counter() - started)


def rejax(seeds: int, python: str) -> Side:
    result, whole, _ = peer("rejax_dqn", seeds, python=python)
    return Side(result["returns"], result["seconds"], whole)


def show(name: str, side: Side) -> None:
    solved = f"{sum(value >= SOLVED for value in side.returns)} of {len(side.returns)}"
    print(
        f"{name:20}{solved:>10}{fmean(side.returns):>13.1f}{side.training:>12.1f}{side.whole:>9.1f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=64, help="beside one seed")
    parser.add_argument("--peer-seeds", type=int, help="fewer for the peers, to save time")
    parser.add_argument("--peer-python", default=sys.executable, help="with Stable-Baselines3")
    parser.add_argument("--rejax-python", help="without it, rejax is left out")
    args = parser.parse_args()
    print(f"{processor()}\n{'':20}    solved  mean return  training s  whole s")
    for seeds in (1, args.seeds):
        show("wordlab", ours(seeds))
        seeds = min(seeds, args.peer_seeds or seeds)
        show("Stable-Baselines3", stable_baselines(seeds, args.peer_python))
        if args.rejax_python:
            show("rejax", rejax(seeds, args.rejax_python))


if __name__ == "__main__":
    main()
