"""What DQN and PQN share: the network, the optimiser, exploration and evaluation."""

import math
from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from wordlab.research.errors import InputError
from wordlab.research.models.dtypes import Dtype, with_dtype
from wordlab.research.models.q_network import QNetwork, Scales
from wordlab.research.tasks.rl.config import NAMES, AgentSettings, DQNSettings, Method, defaults
from wordlab.research.tasks.rl.environments import Environment, StepResult, make_environment
from wordlab.research.tasks.rl.episodes import EpisodeReturns, play, random_play
from wordlab.research.train.job import Settings
from wordlab.research.train.state import Algorithm, Hyper, Metrics, TrainState

_EVALUATIONS, _EPISODES = 20, 8


class FixedEnvironment(NamedTuple):
    env_params: Any
    scales: Scales


class Move(NamedTuple):
    observation: Float[Array, "*batch features"]
    action: Int[Array, "*batch"]
    result: StepResult


def q_network(settings: DQNSettings, actions: int, categories: int) -> QNetwork:
    sizes = settings.hidden_size, settings.layers, settings.layer_norm, settings.dueling
    filters = settings.filters if isinstance(settings, AgentSettings) else 0
    return QNetwork(actions, *sizes, categories, filters=filters)


def chosen_values(
    values: Float[Array, "batch actions"], actions: Int[Array, "batch"]
) -> Float[Array, "batch"]:
    """A masked sum and not a gather, whose gradient would be a slow scatter."""
    chosen: Bool[Array, "batch actions"] = actions[:, None] == jnp.arange(values.shape[-1])
    return jnp.sum(values, axis=-1, where=chosen)


def epsilon_greedy(
    key: PRNGKeyArray, values: Float[Array, "batch actions"], epsilon: Float[Array, ""]
) -> Int[Array, "batch"]:
    coin, die = jax.random.uniform(key, (2, len(values)))
    random = (die * values.shape[-1]).astype(jnp.int32)
    return jnp.where(coin < epsilon, random, values.argmax(axis=-1))


def evaluation_key(seed: int) -> PRNGKeyArray:
    """Training folds only step numbers into a seed's key, and this is none."""
    return jax.random.fold_in(jax.random.PRNGKey(seed), np.uint32(2**32 - 1))


class Agent(ABC):
    """A network, an environment and a learning rule. `DQN` explains the arguments."""

    METHOD: ClassVar[Method]

    def __init__(
        self,
        env: Any,
        env_params: Any = None,
        *,
        network: nn.Module | None = None,
        dtype: Dtype = None,
        **settings: Any,
    ) -> None:
        if unknown := sorted(settings.keys() - NAMES):
            raise InputError(f"Unknown setting {unknown[0]}. There are: {', '.join(NAMES)}.")
        if not isinstance(env, Environment):
            difference = settings.get("observation") == "difference"
            env, env_params = make_environment(env, difference, env_params)
        self.env, self.env_params = env, env_params
        self.config = AgentSettings(**defaults(self.METHOD, bool(env.image)) | settings)
        if self.config.filters and not env.image:
            raise InputError(f"{env.name} shows no image, but {env.shape}. Leave out --filters.")
        self.network = network or q_network(self.config, env.actions, env.categories)
        self._training_network = with_dtype(self.network, dtype) if dtype else self.network

    @cached_property
    def algorithm(self) -> Algorithm:
        return Algorithm(self.init, self.step, self.evaluate, splits="members")

    @cached_property
    def fixed(self) -> FixedEnvironment:
        """The environment's parameters and its units."""
        return FixedEnvironment(self.env_params, self.survey(seed=0)[0])

    @property
    def settings(self) -> Settings:
        steps = self.config.steps
        return Settings(
            steps=steps,
            evaluate_every=min(math.ceil(steps / _EVALUATIONS), 5000),
            save_every=min(math.ceil(steps / 2), 10_000 // self.moves_a_step or 1),
            chunk=max(100 // self.moves_a_step, 1),
            hyper=self._hyper(),
            vectorize=not self.config.filters,
        )

    def _hyper(self) -> dict[str, float]:
        """The settings that change no shape, and so go into `TrainState.hyper`."""
        return {
            "learning_rate": self.config.learning_rate,
            "final_rate_share": self.config.final_rate_share,
            "gamma": self.config.gamma,
            "epsilon": self.config.epsilon,
            "exploration_share": self.config.exploration_share,
        }

    def q_values(self, weights: PyTree, observations: ArrayLike) -> Float[Array, "batch actions"]:
        """For a batch of observations as the environment shows them. The highest is best."""
        given = jnp.asarray(observations, jnp.float32)
        if given.shape[1:] != self.env.shape:
            wanted = ", ".join(map(str, ("batch", *self.env.shape)))
            raise InputError(f"Observations must have the shape ({wanted}), not {given.shape}.")
        return self.q(weights, self.fixed, given.reshape(len(given), -1))

    def play(self, weights: PyTree, episodes: int = 100, seed: int = 0) -> Float[Array, "episodes"]:
        """The returns of new greedy episodes."""
        return self.scores(
            weights, self.fixed, evaluation_key(seed), self.config.gamma, episodes
        ).total

    @property
    @abstractmethod
    def moves_a_step(self) -> int:
        """Of each environment."""

    @property
    @abstractmethod
    def stored_bytes(self) -> int:
        """About how much memory the transitions of one agent take."""

    @abstractmethod
    def init(self, state: TrainState, fixed: FixedEnvironment) -> TrainState: ...

    @abstractmethod
    def step(
        self, state: TrainState, batch: None, fixed: FixedEnvironment
    ) -> tuple[TrainState, Metrics]: ...

    def survey(self, seed: int) -> tuple[Scales, Float[Array, ""]]:
        """The units, and the return, of random play. All of an image's pixels share one scale."""
        measure = partial(
            random_play, self.env, gamma=self.config.gamma, image=self.config.filters > 0
        )
        return jax.jit(measure)(self.env_params, jax.random.PRNGKey(seed))

    def _arguments(
        self, fixed: FixedEnvironment, observations: Float[Array, "*batch features"]
    ) -> tuple:
        if not isinstance(self.network, QNetwork):
            return (observations.reshape(-1, *self.env.shape),)
        if self.network.filters:
            observations = observations.reshape(*observations.shape[:-1], *self.env.image)
        return observations, fixed.scales

    def q(
        self,
        params: PyTree,
        fixed: FixedEnvironment,
        observations: Float[Array, "*batch features"],
        training: bool = False,
    ) -> Float[Array, "*batch actions"]:
        network = self._training_network if training else self.network
        values: Any = network.apply({"params": params}, *self._arguments(fixed, observations))
        return values.reshape(*observations.shape[:-1], self.env.actions)

    def with_new_network(
        self, state: TrainState, fixed: FixedEnvironment, observations: Array
    ) -> TrainState:
        params = self.network.init(state.rng("init"), *self._arguments(fixed, observations))[
            "params"
        ]
        return state._replace(params=params, opt_state=self.optimizer(state.hyper).init(params))

    def optimizer(self, hyper: Hyper, updates_a_step: int = 1) -> optax.GradientTransformation:
        def rate(update: Any) -> Array:
            fallen = (1 - hyper["final_rate_share"]) * update / (self.config.steps * updates_a_step)
            return hyper["learning_rate"] * (1 - fallen)

        return optax.chain(optax.clip_by_global_norm(10.0), optax.adam(rate))

    def epsilon(self, state: TrainState) -> Float[Array, ""]:
        """The chance of a random action, which falls in a line from 1."""
        done = jnp.minimum(state.step / (state.hyper["exploration_share"] * self.config.steps), 1)
        return 1 - done * (1 - state.hyper["epsilon"])

    def scores(
        self, params: PyTree, fixed: FixedEnvironment, key: PRNGKeyArray, gamma: Any, episodes: int
    ) -> EpisodeReturns:
        return play(
            self.env, fixed.env_params, partial(self.q, params, fixed), key, episodes, gamma
        )

    def evaluate(self, state: TrainState, batch: None, fixed: FixedEnvironment) -> Metrics:
        key, gamma = state.rng("evaluate"), state.hyper["gamma"]
        scores = self.scores(state.params, fixed, key, gamma, _EPISODES)
        return {
            "greedy_return": (scores.total.sum(), _EPISODES),
            "discounted_return": (scores.discounted.sum(), _EPISODES),
            "predicted_q": (scores.predicted.sum(), _EPISODES),
        }
