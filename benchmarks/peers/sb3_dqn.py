"""One seed of Stable-Baselines3's DQN on CartPole-v1, as JSON. It imports nothing of wordlab."""

import json
import sys
import time
from typing import Any

import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

STEPS = 50_000
ZOO: dict[str, Any] = {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "gamma": 0.99,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
    "policy_kwargs": {"net_arch": [256, 256]},
}
"""RL Baselines3 Zoo's hyperparams/dqn.yml."""


def main(seed: int) -> None:
    torch.set_num_threads(1)  # so that each core can take a seed
    model = DQN("MlpPolicy", "CartPole-v1", seed=seed, device="cpu", **ZOO)
    started = time.perf_counter()
    model.learn(STEPS)
    seconds = time.perf_counter() - started
    mean, _ = evaluate_policy(model, make_vec_env("CartPole-v1", 20, seed=1000 + seed), 100)
    print(json.dumps({"seconds": seconds, "return": mean}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
