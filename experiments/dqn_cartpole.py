"""Balance CartPole, or play another gymnax environment, by deep Q-learning.

    python launch.py --experiment dqn_cartpole --seeds 8 --out runs/cartpole

docs/dqn.md has the method, the ablations and the benchmark figures.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Literal

import jax
import numpy as np
import pandas as pd
import psutil
from jaxtyping import PyTree
from pydantic import Field

from wordlab.experiments.harness.launch import launch
from wordlab.research.data.io.outputs import check_output, with_columns, write_table
from wordlab.research.data.io.tables import Table, read_table
from wordlab.research.errors import InputError
from wordlab.research.files import replacing
from wordlab.research.models.q_network import QNetwork, Scales
from wordlab.research.reporting.page import Grid, Picture, Section
from wordlab.research.reporting.plots import curves, series
from wordlab.research.runs import requests
from wordlab.research.runs.config import Count, Positive, RunConfig, Share
from wordlab.research.runs.run import Outcome, Result, Run
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.rl.animation import animation
from wordlab.research.tasks.rl.dqn import DQN, HYPER, Fixed
from wordlab.research.tasks.rl.environments import Environment, make_environment
from wordlab.research.tasks.rl.episodes import film, play, survey
from wordlab.research.tasks.rl.observations import as_table, table_observations
from wordlab.research.train.history import Record
from wordlab.research.train.job import Settings
from wordlab.research.train.precision import compute_dtype

log = logging.getLogger(__name__)

Fraction = Annotated[float, Field(ge=0, le=1)]
Part = Annotated[float, Field(gt=0, le=1)]

FINAL_EPISODES = 100
EVALUATIONS = 20
FILM_STEPS = 500
PREDICT_ROWS = 4096


@dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    env: str = "CartPole-v1"
    """A gymnax environment with discrete actions."""
    observation: Literal["state", "difference"] = "state"
    """What the agent sees. The difference of two observations hides the state: a known mistake."""
    steps: Annotated[int, Field(ge=1, lt=2**31)] = 7000
    """In a step, each environment moves once and the network learns from one batch."""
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


TINY = Config(steps=40, environments=4, batch_size=8, replay_size=64, hidden_size=8, n_step=2)


def run(config: Config) -> Result:
    """Train, or go on training, and write the run folder."""
    return launch(config, _read, _train)


@dataclass(frozen=True)
class _Task:
    env: Environment
    params: Any

    @property
    def fingerprint(self) -> str:
        return self.env.name


def _read(config: Config) -> _Task:
    env, params = make_environment(config.env, config.observation == "difference")
    _require_memory(config, _agent(config, env))
    return _Task(env, params)


def _network(config: Config, actions: int, categories: int) -> QNetwork:
    shape = (config.hidden_size, config.layers, config.layer_norm, config.dueling)
    return QNetwork(actions, *shape, categories)


def _agent(config: Config, env: Environment) -> DQN:
    names = "steps", "environments", "batch_size", "replay_size", "n_step", "double", "prioritized"
    network = _network(config, env.actions, env.categories)
    settings = {name: getattr(config, name) for name in names}
    return DQN(env, network, **settings, dtype=compute_dtype(config.precision))


def _require_memory(config: Config, agent: DQN) -> None:
    """Saving a checkpoint copies the state, so the host holds it about three times."""
    features, width = math.prod(agent.env.shape), config.hidden_size
    transitions = (agent.replay_blocks + config.n_step) * config.environments
    replay = transitions * (2 * features + 3 + 4 * config.prioritized)
    weights = 4 * width * (features + (config.layers - 1) * width)
    batch = (config.batch_size + config.environments) * (features + config.layers * width)
    needed, total = 3 * 4 * config.seeds * (replay + weights + batch), psutil.virtual_memory().total
    if needed > total:
        raise InputError(
            f"These agents and their replays need about {needed / 1e9:,.0f} GB of memory, and this"
            f" machine has {total / 1e9:.0f} GB. Lower --seeds, --replay-size, --hidden-size or"
            " --batch-size."
        )


def _describe(config: Config, task: _Task) -> dict[str, Any]:
    """All that --predict needs to know of the environment."""
    measure = jax.jit(partial(survey, task.env, gamma=config.gamma))
    scales, random_return = measure(task.params, jax.random.PRNGKey(config.data_seed))
    return {
        "features": task.env.features,
        "categories": task.env.categories,
        "actions": task.env.actions,
        "scales": {name: value.tolist() for name, value in scales._asdict().items()},
        "random_return": float(random_return),
    }


def _scales(described: Mapping[str, Any]) -> Scales:
    stored: dict[str, Any] = {k: np.asarray(v, np.float32) for k, v in described["scales"].items()}
    return Scales(**stored)


def _train(config: Config, task: _Task, run: Run) -> Outcome:
    with run.clock.training():
        described = run.remember("environment.json", lambda: _describe(config, task))
    agent, fixed = _agent(config, task.env), Fixed(task.params, _scales(described))
    settings = Settings(
        steps=config.steps,
        evaluate_every=min(math.ceil(config.steps / EVALUATIONS), 5000),
        save_every=min(math.ceil(config.steps / 2), 10_000),
        chunk=100,
        hyper={name: getattr(config, name) for name in HYPER},
        vectorize=True,
    )
    fitted = run.fit(agent.algorithm(), None, fixed, settings)

    @jax.jit
    def score(weights: PyTree, fixed: Fixed, seed: int) -> dict[str, jax.Array]:
        q, key = partial(agent.q, weights, fixed), _test_key(seed)
        scores = play(task.env, fixed.env_params, q, key, FINAL_EPISODES, config.gamma)
        return {name: values.mean() for name, values in scores._asdict().items()}

    members = []
    for seed, weights in zip(run.seeds, fitted.weights, strict=True):
        means = jax.device_get(score(weights, fixed, seed))
        checks = [record["greedy_return"] for record in fitted.history if record["seed"] == seed]
        members.append(
            {
                "final_return": float(means["total"]),
                "validation_return": fmean(checks[len(checks) * 3 // 4 :]),
                "predicted_q": float(means["predicted"]),
                "discounted_return": float(means["discounted"]),
                "random_return": described["random_return"],
            }
        )
    policy = _animate(run.seeds[0], agent, fixed, fitted.weights[0])
    with replacing(run.folder / "policy.gif") as scratch:
        scratch.write_bytes(policy.content)
    return Outcome(members, _sections(config, members, fitted.history, policy))


def _test_key(seed: int) -> jax.Array:
    """Training folds only step numbers into a seed's key, and this is none."""
    return jax.random.fold_in(jax.random.PRNGKey(seed), 2**32 - 1)


def _animate(seed: int, agent: DQN, fixed: Fixed, weights: PyTree) -> Picture:
    q = partial(agent.q, weights, fixed)
    shoot = jax.jit(partial(film, agent.env, q=q, steps=FILM_STEPS))
    caption = (
        f"Seed {seed}'s last weights play {FILM_STEPS} greedy steps. The darker box is the"
        " action taken. This is also policy.gif."
    )
    return animation(agent.env, shoot(fixed.env_params, key=_test_key(seed)), caption)


def _sections(
    config: Config,
    members: Sequence[Mapping[str, float]],
    history: Sequence[Record],
    policy: Picture,
) -> list[Section]:
    finals = [member["final_return"] for member in members]
    rows = [("wordlab DQN", fmean(finals))]
    if config.seeds > 1:
        rows = [(f"wordlab DQN, mean of {len(finals)} seeds", fmean(finals))]
        rows += [("its worst seed", min(finals)), ("its best seed", max(finals))]
    rows.append(("Random actions", members[0]["random_return"]))
    about = (
        f"{config.env}, after {config.steps * config.environments:,} moves. A return is the mean of"
        f" {FINAL_EPISODES} new greedy episodes, played with the last weights and not the best."
    )
    if config.env == "CartPole-v1":
        solved = sum(final >= 475 for final in finals)
        about += f" {solved} of {config.seeds} seed(s) reach 475, which counts as solved."
    if config.observation == "difference":
        about += " The agent sees only the change between two observations."

    band = " A band spans all seeds." if config.seeds > 1 else ""
    returns = {"greedy": "greedy_return", "exploring": "training_return"}
    values = {"predicted Q": "predicted_q", "true discounted return": "discounted_return"}
    pictures = [
        curves(
            {name: series(history, metric) for name, metric in lines.items()}, label, text + band
        )
        for lines, label, text in [
            (returns, "return", "The return of greedy episodes, and of training's own."),
            (
                values,
                "value of the first state",
                "What the agent expects of an episode, and what it gets. Q also counts rewards"
                " beyond the time limit.",
            ),
        ]
    ]
    return [
        Section("Result", [Grid(["Policy", "Return"], rows), about]),
        Section("Policy", [policy]),
        Section("Training", pictures),
    ]


class Model:
    """A trained agent, as `load` gives it. `features` names the numbers of an observation."""

    Request = requests.Request

    def __init__(self, stored: StoredRun) -> None:
        described = stored.recall("environment.json")
        self.features: list[str] = described["features"]
        self._categories: int = described["categories"]
        self._difference = stored.config.observation == "difference"
        network = _network(stored.config, described["actions"], self._categories)
        self._actions, variables = network.actions, {"params": stored.weights()}
        self._q = partial(jax.jit(network.apply), variables, scales=_scales(described))

    def _predict(self, table: Table) -> pd.DataFrame:
        observations = table_observations(table, self.features, self._categories)
        if self._difference:
            log.warning(
                "This agent was trained with --observation difference, so each row is read as the"
                " change between two observations."
            )
        q = np.empty((len(observations), self._actions), np.float32)
        for start in range(0, len(q), PREDICT_ROWS):
            q[start : start + PREDICT_ROWS] = self._q(observations[start : start + PREDICT_ROWS])
        values = {f"q_{action}": own.astype(float).round(6) for action, own in enumerate(q.T)}
        return pd.DataFrame({"predicted_action": q.argmax(axis=1), **values})

    def predict(self, observations: Any) -> pd.DataFrame:
        """`predicted_action`, and `q_0`, `q_1` ..., for each row of an array or a data frame."""
        predicted = self._predict(as_table(observations, self.features))
        if isinstance(observations, pd.DataFrame):
            predicted.index = observations.index
        return predicted

    def answer(self, request: requests.Request) -> None:
        check_output(Path(request.output))
        table = read_table(Path(request.input), self.features, request.encoding, request.sheet)
        write_table(Path(request.output), with_columns(table, dict(self._predict(table).items())))
