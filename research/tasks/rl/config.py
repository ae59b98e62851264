"""The settings of a Q-learning agent, and the defaults for each method and kind of observation."""

from dataclasses import dataclass, fields
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from wordlab.research.runs.config import Checked, Count, Positive, RunConfig, Share, Whole

Fraction = Annotated[float, Field(ge=0, le=1)]
Part = Annotated[float, Field(gt=0, le=1)]
Method = Literal["dqn", "pqn"]

REPLAY_ONLY = ("replay_size", "double", "n_step", "prioritized", "polyak")
ROLLOUT_ONLY = ("rollout", "epochs", "td_lambda")


@dataclass(frozen=True, kw_only=True)
class DQNSettings(Checked):
    """Those of a DQN on flat observations."""

    observation: Literal["state", "difference"] = "state"
    """What the agent sees. The difference of two observations hides the state: a known mistake."""
    steps: Annotated[int, Field(ge=1, lt=2**31)] = 7000
    """In a DQN's step, each environment moves once and the network learns from one batch."""
    environments: Count = 32
    """How many copies of the environment an agent acts in."""
    batch_size: Count = 64
    """Transitions in a batch."""
    replay_size: Count = 200_000
    """The most transitions that an agent remembers."""
    hidden_size: Count = 64
    """Units in a layer."""
    layers: Count = 2
    """Hidden layers."""
    layer_norm: bool = True
    """Whether each hidden layer is normalised."""
    double: bool = True
    """Double Q-learning: the online network picks the next action, and the target values it."""
    dueling: bool = False
    """Dueling heads: a state's value and each action's advantage."""
    n_step: Annotated[int, Field(ge=1, le=1000)] = 5
    """How many real rewards a target sums before it bootstraps."""
    prioritized: bool = False
    """Prioritised replay: draw transitions by the size of their error."""
    gamma: Share = 0.99
    """The discount."""
    polyak: Part = 0.05
    """How far the target network moves to the online one in a step; 1 is no target network."""
    learning_rate: Positive = 3e-3
    """Adam's first rate."""
    final_rate_share: Fraction = 0.0
    """The rate falls in a line to this share of itself; 1 keeps it constant."""
    epsilon: Fraction = 0.05
    """The chance of a random action, once it has fallen from 1."""
    exploration_share: Part = 0.2
    """The share of the steps over which that chance falls."""


@dataclass(frozen=True, kw_only=True)
class AgentSettings(DQNSettings):
    """Those of either method, on any observations."""

    filters: Whole = 0
    """Of the 3 x 3 convolution over an image. With 0, the image is flattened."""
    rollout: Count = 32
    """In a PQN's step, each environment moves this often, and the network learns from it all."""
    epochs: Count = 2
    """How often a PQN goes through a step's moves."""
    td_lambda: Fraction = 0.65
    """A PQN's targets: 0 bootstraps after one reward, and 1 sums the rollout's."""


@dataclass(frozen=True, kw_only=True)
class DQNConfig(DQNSettings, RunConfig):
    """A run of a DQN on flattened observations."""

    CAN_SHARD: ClassVar[bool] = False

    env: str = "CartPole-v1"
    """A gymnax environment with discrete actions."""


@dataclass(frozen=True, kw_only=True)
class AgentConfig(DQNConfig, AgentSettings):
    """A run of either method."""

    method: Method = "dqn"
    """Learn from a replay with a target network, or from fresh rollouts of many environments."""


NAMES = tuple(field.name for field in fields(AgentSettings))

_IMAGE: dict[str, Any] = {"filters": 16, "hidden_size": 128, "layers": 1, "batch_size": 128}
_IMAGE |= {"learning_rate": 1e-3, "exploration_share": 0.1}
_DEFAULTS: dict[tuple[Method, bool], dict[str, Any]] = {
    ("dqn", False): {},
    ("dqn", True): _IMAGE | {"steps": 25_000, "environments": 64, "n_step": 3, "polyak": 0.02},
    ("pqn", False): {"steps": 500, "batch_size": 128, "td_lambda": 0.95},
    ("pqn", True): _IMAGE | {"steps": 1000, "environments": 128},
}


def defaults(method: Method, image: bool) -> dict[str, Any]:
    """Where they differ from those of `AgentSettings`."""
    return dict(_DEFAULTS[method, image])
