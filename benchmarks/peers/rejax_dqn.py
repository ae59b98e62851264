"""rejax's DQN on CartPole-v1, for this many seeds under one `vmap`, as JSON."""

import json
import sys
import time
from typing import Any

import jax
from rejax import DQN

STEPS = 100_000
TUNED: dict[str, Any] = {
    "agent": "DuelingQNetwork",
    "agent_kwargs": {"activation": "swish"},
    "num_envs": 10,
    "buffer_size": 50_000,
    "fill_buffer": 5000,
    "batch_size": 100,
    "max_grad_norm": 10,
    "learning_rate": 1e-3,
    "num_epochs": 5,
    "polyak": 0.98,
    "eps_end": 0.05,
    "exploration_fraction": 0.5,
    "ddqn": True,
}
"""rejax's configs/gymnax/cartpole.yaml."""


def main(seeds: int) -> None:
    only_at_the_end = {"eval_freq": STEPS, "skip_initial_evaluation": True}
    agent = DQN.create(env="CartPole-v1", total_timesteps=STEPS, **TUNED, **only_at_the_end)

    def final_return(seed: jax.Array) -> jax.Array:
        _, (_, returns) = agent.train(jax.random.PRNGKey(seed))
        return returns[-1].mean()

    given = jax.numpy.arange(seeds) if seeds > 1 else 0
    train = jax.jit(jax.vmap(final_return) if seeds > 1 else final_return).lower(given).compile()
    started = time.perf_counter()
    returns = train(given).ravel().tolist()
    print(json.dumps({"seconds": time.perf_counter() - started, "returns": returns}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
