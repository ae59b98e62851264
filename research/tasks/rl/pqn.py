"""Parallelised Q-learning (Gallici et al. 2024), as an algorithm for the loop.

There is no replay and no target network: LayerNorm and many environments keep it stable. In one
step, every environment makes a rollout, and the network learns from those moves alone.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from wordlab.research.tasks.rl.agent import (
    Agent,
    FixedEnvironment,
    Move,
    chosen_values,
    epsilon_greedy,
)
from wordlab.research.tasks.rl.environments import EpisodeState, StepResult
from wordlab.research.tasks.rl.episodes import reset_many, step_many
from wordlab.research.train.state import Metrics, TrainState

Rollout = Float[Array, "time environments"]


class PQNActors(NamedTuple):
    now: EpisodeState
    earned: Float[Array, "environments"]
    """The return of each running episode so far."""


def lambda_returns(
    results: StepResult, next_values: Rollout, gamma: Array | float, td_lambda: Array | float
) -> Rollout:
    """Peng's Q(λ) targets. `next_values` are the highest Q-values of the next observations.

    A return stops with its episode. At a time limit it bootstraps, as at the rollout's end.
    """

    def earlier(later: Array, move: tuple[Array, ...]) -> tuple[Array, Array]:
        reward, terminated, ended, value = move
        future = jnp.where(ended, value, (1 - td_lambda) * value + td_lambda * later)
        target = reward + gamma * jnp.where(terminated, 0, future)
        return target, target

    moves = results.reward, results.terminated, results.ended, next_values
    return jax.lax.scan(earlier, next_values[-1], moves, reverse=True)[1]


class PQN(Agent):
    """Q-learning from fresh rollouts of many environments, with λ-returns (Gallici 2024).

    Train it with `fit(agent.algorithm, fixed=agent.fixed, settings=agent.settings)`.

    Args:
        env: A gymnax environment with discrete actions, or the name of one.
        env_params: Its parameters; by default its own.
        network: A Flax module from a batch of observations to each action's value. By default a
            `QNetwork`, which is convolutional if an observation is an image.
        dtype: Of the network in training.
        **settings: The flags of `--experiment dqn`, such as `steps` and `learning_rate`. Their
            defaults depend on whether an observation is an image.
    """

    METHOD = "pqn"

    def _hyper(self) -> dict[str, float]:
        return super()._hyper() | {"td_lambda": self.config.td_lambda}

    @property
    def moves_a_step(self) -> int:
        return self.config.rollout

    @property
    def stored_bytes(self) -> int:
        return 8 * math.prod(self.env.shape) * self.config.rollout * self.config.environments

    def init(self, state: TrainState, fixed: FixedEnvironment) -> TrainState:
        count = self.config.environments
        now = reset_many(self.env, fixed.env_params, state.rng("reset"), count)
        state = self.with_new_network(state, fixed, now.observation)
        return state._replace(extra=PQNActors(now, jnp.zeros(count)))

    def _roll_out(
        self, state: TrainState, fixed: FixedEnvironment
    ) -> tuple[PQNActors, Move, Metrics]:
        def move(actors: PQNActors, key: PRNGKeyArray) -> tuple[PQNActors, tuple[Move, Array]]:
            (explore, chance), now = jax.random.split(key), actors.now
            values = self.q(state.params, fixed, now.observation, training=True)
            actions = epsilon_greedy(explore, values, self.epsilon(state))
            after, result = step_many(self.env, fixed.env_params, chance, now, actions)
            earned = actors.earned + result.reward
            actors = PQNActors(after, jnp.where(result.ended, 0, earned))
            return actors, (Move(now.observation, actions, result), earned)

        keys = jax.random.split(state.rng("move"), self.config.rollout)
        actors, steps = jax.lax.scan(move, state.extra, keys)
        moves, earned = steps
        ended = moves.result.ended
        return actors, moves, {"training_return": (earned.sum(where=ended), ended.sum())}

    def _minibatches(self, key: PRNGKeyArray, rows: int) -> Int[Array, "updates batch"]:
        """Each epoch has all rows in a new order. Its last batch is filled up from its first."""
        size = min(self.config.batch_size, rows)
        keys = jax.random.split(key, self.config.epochs)
        orders = jax.vmap(jax.random.permutation, (0, None))(keys, jnp.arange(rows))
        return jnp.pad(orders, [(0, 0), (0, -rows % size)], mode="wrap").reshape(-1, size)

    def step(
        self, state: TrainState, batch: None, fixed: FixedEnvironment
    ) -> tuple[TrainState, Metrics]:
        actors, moves, metrics = self._roll_out(state, fixed)
        next_values = jax.lax.map(
            lambda observations: self.q(state.params, fixed, observations, True).max(axis=-1),
            moves.result.observation,
        )
        gamma, td_lambda = state.hyper["gamma"], state.hyper["td_lambda"]
        returns = lambda_returns(moves.result, next_values, gamma, td_lambda)
        observations, actions, targets = (
            jax.lax.collapse(x, 0, 2) for x in (moves.observation, moves.action, returns)
        )
        minibatches = self._minibatches(state.rng("shuffle"), len(actions))
        optimizer = self.optimizer(state.hyper, len(minibatches))

        def loss(params: PyTree, rows: Int[Array, "batch"]) -> Float[Array, ""]:
            predicted = chosen_values(
                self.q(params, fixed, observations[rows], True), actions[rows]
            )
            return jnp.mean(((predicted - targets[rows]) / fixed.scales.value) ** 2) / 2

        def update(
            carry: tuple[PyTree, PyTree], rows: Array
        ) -> tuple[tuple[PyTree, PyTree], Array]:
            value, grads = jax.value_and_grad(loss)(carry[0], rows)
            updates, opt_state = optimizer.update(grads, carry[1])
            return (optax.apply_updates(carry[0], updates), opt_state), value

        (params, opt_state), losses = jax.lax.scan(
            update, (state.params, state.opt_state), minibatches
        )
        state = state._replace(params=params, opt_state=opt_state, extra=actors)
        return state, {**metrics, "loss": (losses.sum(), len(losses))}
