"""Deep Q-learning (Mnih et al. 2015), as an algorithm for the loop.

In one step, each of several environments acts once, and the network learns from one batch.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from wordlab.research.models.dtypes import Dtype, with_dtype
from wordlab.research.models.q_network import QNetwork, Scales
from wordlab.research.tasks.rl import replay
from wordlab.research.tasks.rl.environments import Consequence, Environment, Situation
from wordlab.research.tasks.rl.episodes import play, reset_many, step_many
from wordlab.research.train.state import Algorithm, Hyper, Metrics, TrainState

HYPER = ("learning_rate", "final_rate_share", "gamma", "polyak", "epsilon", "exploration_share")
"""What `TrainState.hyper` must hold."""


class Fixed(NamedTuple):
    env_params: Any
    scales: Scales


class Move(NamedTuple):
    observation: Float[Array, "*batch features"]
    action: Int[Array, "*batch"]
    result: Consequence


class Transition(NamedTuple):
    """Q(observation, action) should be reward + discount · Q(reached, the best action)."""

    observation: Float[Array, "*batch features"]
    action: Int[Array, "*batch"]
    reward: Float[Array, "*batch"]
    discount: Float[Array, "*batch"]
    reached: Float[Array, "*batch features"]


class Actors(NamedTuple):
    now: Situation
    recent: Move
    """The last n moves of each environment, oldest first: [n, environments, ...]."""
    earned: Float[Array, "environments"]
    """The return of each running episode so far."""


class Extra(NamedTuple):
    target: PyTree
    replay: replay.Replay
    actors: Actors


def n_step(moves: Move, gamma: Float[Array, ""]) -> Transition:
    """Fold one environment's consecutive moves into a transition from the first of them.

    It stops where the episode does. A time limit is no failure: it bootstraps like any other step,
    from the observation before the reset.
    """
    times, result = jnp.arange(len(moves.action)), moves.result
    last = jnp.where(result.ended, times, times[-1]).min()
    return Transition(
        observation=moves.observation[0],
        action=moves.action[0],
        reward=jnp.sum(gamma**times * result.reward, where=times <= last),
        discount=jnp.where(result.terminated[last], 0, gamma ** (last + 1)),
        reached=result.observation[last],
    )


def pick(
    values: Float[Array, "batch actions"], actions: Int[Array, "batch"]
) -> Float[Array, "batch"]:
    """A masked sum and not a gather, whose gradient would be a slow scatter."""
    chosen: Bool[Array, "batch actions"] = actions[:, None] == jnp.arange(values.shape[-1])
    return jnp.sum(values, axis=-1, where=chosen)


def td_target(
    batch: Transition,
    choosing: Float[Array, "batch actions"],
    judging: Float[Array, "batch actions"],
) -> Float[Array, "batch"]:
    """Both are values at `reached`. The target network judges; in double Q-learning (van Hasselt
    et al. 2016) the online network chooses, so that one network's noise is not taken for value."""
    return batch.reward + batch.discount * pick(judging, choosing.argmax(axis=-1))


def epsilon_greedy(
    key: PRNGKeyArray, values: Float[Array, "batch actions"], epsilon: Float[Array, ""]
) -> Int[Array, "batch"]:
    coin, die = jax.random.uniform(key, (2, len(values)))
    random = (die * values.shape[-1]).astype(jnp.int32)
    return jnp.where(coin < epsilon, random, values.argmax(axis=-1))


@dataclass(frozen=True)
class DQN:
    """The settings that shape the program. The others are in `HYPER`."""

    env: Environment
    network: QNetwork
    steps: int
    environments: int
    batch_size: int
    replay_size: int
    n_step: int
    double: bool
    prioritized: bool
    episodes: int = 8
    """How many greedy episodes an evaluation plays."""
    dtype: Dtype = None
    """Of the network in a step. Evaluation uses the network's own."""

    def algorithm(self) -> Algorithm:
        training = replace(self, network=with_dtype(self.network, self.dtype))
        return Algorithm(self.init, training.step, self.evaluate, splits="members")

    @property
    def replay_blocks(self) -> int:
        """The replay holds whole steps, and no more than the run takes."""
        return min(-(-self.replay_size // self.environments), self.steps)

    def q(self, params: PyTree, fixed: Fixed, observations: Array) -> Array:
        return jnp.asarray(self.network.apply({"params": params}, observations, fixed.scales))

    def optimizer(self, hyper: Hyper) -> optax.GradientTransformation:
        def rate(step: Any) -> Array:
            fallen = (1 - hyper["final_rate_share"]) * step / self.steps
            return hyper["learning_rate"] * (1 - fallen)

        return optax.chain(optax.clip_by_global_norm(10.0), optax.adam(rate))

    def init(self, state: TrainState, fixed: Fixed) -> TrainState:
        def wander(now: Situation, key: PRNGKeyArray) -> tuple[Situation, Move]:
            choice, move = jax.random.split(key)
            actions = jax.random.randint(choice, (self.environments,), 0, self.env.actions)
            after, result = step_many(self.env, fixed.env_params, move, now, actions)
            return after, Move(now.observation, actions, result)

        first = reset_many(self.env, fixed.env_params, state.rng("reset"), self.environments)
        now, recent = jax.lax.scan(
            wander, first, jax.random.split(state.rng("wander"), self.n_step)
        )
        later = jax.lax.cummax(recent.result.ended.astype(jnp.int32), reverse=True) == 0
        actors = Actors(now, recent, jnp.sum(recent.result.reward, axis=0, where=later))

        params = self.network.init(state.rng("init"), now.observation, fixed.scales)["params"]
        memory = replay.empty(self.oldest(actors, state), self.replay_blocks, self.prioritized)
        opt_state = self.optimizer(state.hyper).init(params)
        return state._replace(
            params=params, opt_state=opt_state, extra=Extra(params, memory, actors)
        )

    def oldest(self, actors: Actors, state: TrainState) -> Transition:
        return jax.vmap(n_step, (1, None))(actors.recent, state.hyper["gamma"])

    def act(self, state: TrainState, fixed: Fixed) -> tuple[Actors, Metrics]:
        """Move once in every environment. Exploration falls in a line from 1 to `epsilon`."""
        (now, recent, earned), hyper = state.extra.actors, state.hyper
        explored = jnp.minimum(state.step / (hyper["exploration_share"] * self.steps), 1)
        epsilon = 1 - explored * (1 - hyper["epsilon"])
        values = self.q(state.params, fixed, now.observation)
        actions = epsilon_greedy(state.rng("explore"), values, epsilon)
        after, result = step_many(self.env, fixed.env_params, state.rng("move"), now, actions)
        recent = jax.tree.map(
            lambda old, new: jnp.concatenate([old[1:], new[None]]),
            recent,
            Move(now.observation, actions, result),
        )
        earned += result.reward
        metrics: Metrics = {"training_return": (earned.sum(where=result.ended), result.ended.sum())}
        return Actors(after, recent, jnp.where(result.ended, 0, earned)), metrics

    def loss(
        self, params: PyTree, target: PyTree, sample: replay.Sample, fixed: Fixed
    ) -> tuple[Float[Array, ""], Float[Array, "batch"]]:
        """Half the mean squared TD error, and each error, in the network's own units."""
        batch: Transition = sample.items
        judging = self.q(target, fixed, batch.reached)
        choosing = self.q(params, fixed, batch.reached) if self.double else judging
        wanted = jax.lax.stop_gradient(td_target(batch, choosing, judging))
        predicted = pick(self.q(params, fixed, batch.observation), batch.action)
        errors = (predicted - wanted) / fixed.scales.value
        return jnp.mean(sample.weights * errors**2) / 2, errors

    def step(self, state: TrainState, batch: None, fixed: Fixed) -> tuple[TrainState, Metrics]:
        target, memory, actors = state.extra
        memory, filled = replay.add(memory, self.oldest(actors, state), state.step)
        actors, metrics = self.act(state, fixed)

        beta = 0.4 + 0.6 * state.step / self.steps
        sample = replay.sample(memory, filled, state.rng("replay"), self.batch_size, beta)
        gradient = jax.value_and_grad(self.loss, has_aux=True)
        (loss, errors), grads = gradient(state.params, target, sample, fixed)
        updates, opt_state = self.optimizer(state.hyper).update(grads, state.opt_state)
        params = optax.apply_updates(state.params, updates)

        target = optax.incremental_update(params, target, state.hyper["polyak"])
        extra = Extra(target, replay.reprioritize(memory, sample.slots, errors), actors)
        state = state._replace(params=params, opt_state=opt_state, extra=extra)
        return state, {**metrics, "loss": (loss, 1)}

    def evaluate(self, state: TrainState, batch: None, fixed: Fixed) -> Metrics:
        q, key = partial(self.q, state.params, fixed), state.rng("evaluate")
        scores = play(self.env, fixed.env_params, q, key, self.episodes, state.hyper["gamma"])
        return {
            "greedy_return": (scores.total.sum(), self.episodes),
            "discounted_return": (scores.discounted.sum(), self.episodes),
            "predicted_q": (scores.predicted.sum(), self.episodes),
        }
