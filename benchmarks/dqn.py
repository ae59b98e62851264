"""wordlab's DQN beside Stable-Baselines3's on CartPole-v1: `python -m benchmarks.dqn`.

Each side runs in its own process, one after the other, with its own tuned settings: wordlab's
defaults, and RL Baselines3 Zoo's. The peer needs benchmarks/requirements.txt.
"""

import argparse
import subprocess
import sys
from statistics import fmean

from benchmarks.launching import peer, wordlab

SOLVED = 475


def _line(name: str, returns: list[float], seconds: float) -> str:
    solved = f"{sum(value >= SOLVED for value in returns)} of {len(returns)}"
    return f"{name:28}{solved:>10}{fmean(returns):>13.1f}{min(returns):>8.1f}{seconds:>16.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=64, help="wordlab's seeds, from 0")
    parser.add_argument("--peer-seeds", type=int, default=3, help="the peer's seeds, from 0")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with the peer")
    args = parser.parse_args()
    if min(args.seeds, args.peer_seeds) < 1:
        parser.error("each side needs at least one seed")
    find = "import importlib.metadata as m; print(m.version('stable-baselines3'))"
    try:
        version = subprocess.check_output(
            [args.peer_python, "-c", find], text=True, stderr=subprocess.DEVNULL
        )
    except (OSError, subprocess.CalledProcessError):
        parser.error(
            f"{args.peer_python} has no Stable-Baselines3. Run `pip install -r"
            " benchmarks/requirements.txt`, or name a Python that has it with --peer-python."
        )

    result, _, memory = wordlab("dqn_cartpole", "--seeds", args.seeds)
    peers = [peer("sb3_dqn", n, python=args.peer_python).result for n in range(args.peer_seeds)]

    seconds = result["seconds"]
    ours, theirs = seconds["train"] / args.seeds, fmean(p["seconds"] for p in peers)
    returns = [member["metrics"]["final_return"] for member in result["members"]]
    print(f"{'':28}{'solved':>10}{'mean return':>13}{'worst':>8}{'seconds a seed':>16}")
    print(_line("wordlab", returns, ours))
    print(_line(f"Stable-Baselines3 {version.strip()}", [p["return"] for p in peers], theirs))
    compiled = (seconds["train"] + seconds["compile"]) / args.seeds
    print(f"Ratio of training time a seed: {theirs / ours:.1f}")
    print(f"Counting wordlab's {seconds['compile']:.1f} s of compiling: {theirs / compiled:.1f}")
    print(f"wordlab's peak memory: {memory:.2f} GB")


if __name__ == "__main__":
    main()
