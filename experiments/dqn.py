"""Learn a gymnax game, from its image or its state, by DQN or PQN.

    python launch.py --experiment dqn --env Breakout-MinAtar --method pqn --out runs/breakout

The defaults shown are a DQN's on a flat observation. docs/dqn.md has the others, and the methods.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from wordlab.experiments.harness.launch import launch
from wordlab.research.runs.run import Result
from wordlab.research.tasks.rl.config import AgentConfig, defaults
from wordlab.research.tasks.rl.environments import shows_images
from wordlab.research.tasks.rl.model import AgentModel
from wordlab.research.tasks.rl.training import read, train


@dataclass(frozen=True, kw_only=True)
class Config(AgentConfig):
    def tuned(self) -> Mapping[str, Any]:
        return defaults(self.method, shows_images(self.env))


TINY = Config(
    env="Catch-bsuite", method="pqn", steps=12, environments=4, rollout=5, batch_size=8,
    filters=2, hidden_size=8,
)  # fmt: skip

Model = AgentModel


def run(config: Config) -> Result:
    """Train, or go on training, and write the run folder."""
    return launch(config, read, train)
