"""What each part of the DQN buys on CartPole-v1: `python -m benchmarks.dqn_ablations`.

Every row is one `launch.py --experiment dqn_cartpole --seeds 16` with the flags shown.
"""

import argparse

from benchmarks.dqn import SOLVED
from benchmarks.launching import wordlab

PLAIN = "--polyak 1 --no-double --n-step 1 --no-layer-norm --final-rate-share 1"

ROWS = {
    "defaults": "",
    "no target network": "--polyak 1",
    "no double Q-learning": "--no-double",
    "one-step returns": "--n-step 1",
    "no LayerNorm": "--no-layer-norm",
    "a constant rate": "--final-rate-share 1",
    "none of those five": PLAIN,
    "dueling heads": "--dueling",
    "prioritised replay": "--prioritized",
    "differences": "--observation difference",
    "differences, none of the five": f"--observation difference {PLAIN}",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=16)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), metavar="ROW")
    args = parser.parse_args()
    print("| Agent | Solved | Mean return | Worst | Predicted Q | True value |")
    print("| --- " * 6 + "|")
    for name in args.rows:
        result = wordlab("dqn_cartpole", "--seeds", args.seeds, *ROWS[name].split()).result
        returns = [member["metrics"]["final_return"] for member in result["members"]]
        means, solved = result["metrics"], sum(value >= SOLVED for value in returns)
        print(
            f"| {name} | {solved} | {means['final_return']:.0f} | {min(returns):.0f}"
            f" | {means['predicted_q']:,.0f} | {means['discounted_return']:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
