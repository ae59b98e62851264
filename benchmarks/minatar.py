"""DQN and PQN on MinAtar's games, with the defaults: `python -m benchmarks.minatar`."""

import argparse

from benchmarks.launching import wordlab

GAMES = ("Breakout", "SpaceInvaders", "Asterix", "Freeway", "Seaquest")
PUBLISHED_PPO = {"Breakout": 28, "SpaceInvaders": 131}
"""gymnax's own figures."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", default=GAMES)
    parser.add_argument("--methods", nargs="+", default=("dqn", "pqn"))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(f"{'':22}{'return':>8}{'random':>8}{'PPO':>6}{'minutes':>9}{'GB':>6}")
    for game in args.games:
        for method in args.methods:
            flags = "--env", f"{game}-MinAtar", "--method", method, "--seed", args.seed
            result, seconds, memory = wordlab("dqn", *flags)
            ours, random = (result["metrics"][name] for name in ("final_return", "random_return"))
            print(
                f"{game:16}{method:6}{ours:8.1f}{random:8.1f}{PUBLISHED_PPO.get(game, ''):>6}"
                f"{seconds / 60:9.1f}{memory:6.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
