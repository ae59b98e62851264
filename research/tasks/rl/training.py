"""An agent's run: checking its settings, training it, and scoring its last weights."""

import logging
import math
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import jax
import numpy as np
import psutil

from wordlab.research.errors import InputError
from wordlab.research.files import replacing
from wordlab.research.models.q_network import Scales
from wordlab.research.runs.config import flag
from wordlab.research.runs.run import Outcome, Run
from wordlab.research.tasks.rl.agent import Agent, FixedEnvironment, evaluation_key
from wordlab.research.tasks.rl.config import (
    NAMES,
    REPLAY_ONLY,
    ROLLOUT_ONLY,
    AgentConfig,
    DQNConfig,
)
from wordlab.research.tasks.rl.dqn import DQN
from wordlab.research.tasks.rl.pqn import PQN
from wordlab.research.tasks.rl.report import FINAL_EPISODES, policy_animation, sections
from wordlab.research.train.precision import compute_dtype

log = logging.getLogger(__name__)

DESCRIPTION = "environment.json"


@dataclass(frozen=True)
class AgentInputs:
    agent: Agent

    @property
    def fingerprint(self) -> str:
        return self.agent.env.name


def read(config: DQNConfig) -> AgentInputs:
    """`dqn_cartpole` has no method and no filters: it is a DQN on flattened observations."""
    method = config.method if isinstance(config, AgentConfig) else "dqn"
    given: dict[str, Any] = {"filters": 0} | config.settings()
    kind, unused = (PQN, REPLAY_ONLY) if method == "pqn" else (DQN, ROLLOUT_ONLY)
    if idle := [flag(name) for name in unused if name in config.chosen()]:
        log.warning("--method %s has no use for %s.", method, ", ".join(idle))
    settings = {name: given[name] for name in NAMES if name in given}
    agent = kind(config.env, dtype=compute_dtype(config.precision), **settings)
    _require_memory(agent, config.seeds)
    return AgentInputs(agent)


def _require_memory(agent: Agent, seeds: int) -> None:
    """Saving a checkpoint copies the state, so the host holds it about three times."""
    config, width = agent.config, agent.config.hidden_size
    features = math.prod(agent.env.shape) * max(config.filters, 1)
    weights = 4 * width * (features + (config.layers - 1) * width)
    batch = (config.batch_size + config.environments) * (features + config.layers * width)
    needed = 3 * seeds * (agent.stored_bytes + 4 * (weights + batch))
    if needed > (total := psutil.virtual_memory().total):
        raise InputError(
            f"These agents and their replays need about {needed / 1e9:,.0f} GB of memory, and this"
            f" machine has {total / 1e9:.0f} GB. Lower --seeds, --replay-size, --hidden-size,"
            " --environments or --batch-size."
        )


def _describe(agent: Agent, seed: int) -> dict[str, Any]:
    """All that --predict needs to know of the environment."""
    scales, random_return = agent.survey(seed)
    return {
        "features": agent.env.features,
        "categories": agent.env.categories,
        "actions": agent.env.actions,
        "image": agent.env.image if agent.config.filters else None,
        "scales": {name: value.tolist() for name, value in scales._asdict().items()},
        "random_return": float(random_return),
    }


def stored_scales(described: dict[str, Any]) -> Scales:
    stored: dict[str, Any] = {k: np.asarray(v, np.float32) for k, v in described["scales"].items()}
    return Scales(**stored)


def train(config: DQNConfig, inputs: AgentInputs, run: Run) -> Outcome:
    agent = inputs.agent
    with run.clock.training():
        described = run.remember(DESCRIPTION, lambda: _describe(agent, config.data_seed))
    fixed = FixedEnvironment(agent.env_params, stored_scales(described))
    fitted = run.fit(agent.algorithm, None, fixed, agent.settings)

    score = jax.jit(partial(agent.scores, gamma=config.gamma, episodes=FINAL_EPISODES))
    members = []
    for seed, weights in zip(run.seeds, fitted.weights, strict=True):
        scores = score(weights, fixed, evaluation_key(seed))
        checks = [record["greedy_return"] for record in fitted.history if record["seed"] == seed]
        members.append(
            {
                "final_return": float(np.mean(np.asarray(scores.total))),
                "validation_return": fmean(checks[len(checks) * 3 // 4 :]),
                "predicted_q": float(np.mean(np.asarray(scores.predicted))),
                "discounted_return": float(np.mean(np.asarray(scores.discounted))),
                "random_return": described["random_return"],
            }
        )
    policy = policy_animation(agent, fixed, fitted.weights[0], run.seeds[0])
    with replacing(run.folder / "policy.gif") as scratch:
        scratch.write_bytes(policy.content)
    return Outcome(members, sections(agent, members, fitted.history, policy))
