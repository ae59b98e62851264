"""Balance CartPole by deep Q-learning; `dqn` has more methods and networks.

    python launch.py --experiment dqn_cartpole --seeds 8 --out runs/cartpole

docs/dqn.md has the guide and the method.
"""

from dataclasses import dataclass

from wordlab.experiments.harness.launch import launch
from wordlab.research.runs.run import Result
from wordlab.research.tasks.rl.config import DQNConfig
from wordlab.research.tasks.rl.model import AgentModel
from wordlab.research.tasks.rl.training import read, train


@dataclass(frozen=True, kw_only=True)
class Config(DQNConfig):
    pass


TINY = Config(steps=40, environments=4, batch_size=8, replay_size=64, hidden_size=8, n_step=2)

Model = AgentModel


def run(config: Config) -> Result:
    """Train, or go on training, and write the run folder."""
    return launch(config, read, train)
