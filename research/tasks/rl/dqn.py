"""Deep Q-learning (Mnih et al. 2015), as an algorithm for the loop.

In one step, each of several environments acts once, and the network learns from one batch.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, Shaped

from wordlab.research.tasks.rl import replay
from wordlab.research.tasks.rl.agent import (
    Agent,
    FixedEnvironment,
    Move,
    chosen_values,
    epsilon_greedy,
)
from wordlab.research.tasks.rl.environments import EpisodeState
from wordlab.research.tasks.rl.episodes import reset_many, step_many
from wordlab.research.train.state import Metrics, TrainState


class Transition(NamedTuple):
    """Q(observation, action) should be reward + discount · Q(next_observation, the best action)."""

    observation: Shaped[Array, "*batch features"]
    action: Int[Array, "*batch"]
    reward: Float[Array, "*batch"]
    discount: Float[Array, "*batch"]
    next_observation: Shaped[Array, "*batch features"]


_STORED_NAMES = [jax.tree_util.GetAttrKey(name) for name in (*Transition._fields[:-1], "reached")]
"""What a checkpoint calls the fields."""
jax.tree_util.register_pytree_with_keys(
    Transition,
    lambda transition: (list(zip(_STORED_NAMES, transition, strict=True)), None),
    lambda _, children: Transition(*children),
)


class DQNActors(NamedTuple):
    now: EpisodeState
    recent: Move
    """The last n moves of each environment, oldest first: [n, environments, ...]."""
    earned: Float[Array, "environments"]
    """The return of each running episode so far."""


class Extra(NamedTuple):
    target: PyTree
    replay: replay.Replay
    actors: DQNActors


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
        next_observation=result.observation[last],
    )


def td_target(
    batch: Transition,
    q_select: Float[Array, "batch actions"],
    q_target: Float[Array, "batch actions"],
) -> Float[Array, "batch"]:
    """The next observation's action is selected by one network's values, and valued by the target
    network's. In double Q-learning (van Hasselt et al. 2016) the first is the online network."""
    return batch.reward + batch.discount * chosen_values(q_target, q_select.argmax(axis=-1))


class DQN(Agent):
    """Q-learning from a replay buffer, with a target network (Mnih 2015).

    By default it has n-step returns, and double Q-learning (van Hasselt 2016).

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

    METHOD = "dqn"

    def _hyper(self) -> dict[str, float]:
        return super()._hyper() | {"polyak": self.config.polyak}

    @property
    def moves_a_step(self) -> int:
        return 1

    @property
    def _replay_blocks(self) -> int:
        """The replay holds whole steps, and no more than the run takes."""
        return min(math.ceil(self.config.replay_size / self.config.environments), self.config.steps)

    @property
    def _frame_type(self) -> jnp.dtype:
        compact = self.config.filters and not self.env.difference
        return jnp.dtype(self.env.dtype if compact else jnp.float32)

    @property
    def stored_bytes(self) -> int:
        bits = 1 if self._frame_type == jnp.bool else 8 * self._frame_type.itemsize
        each = 2 * math.prod(self.env.shape) * bits // 8 + 12 + 16 * self.config.prioritized
        return (self._replay_blocks + self.config.n_step) * self.config.environments * each

    def _oldest(self, actors: DQNActors, state: TrainState) -> Transition:
        """The transitions that go into the replay now."""
        block = jax.vmap(n_step, (1, None))(actors.recent, state.hyper["gamma"])
        return block._replace(
            observation=replay.compress(block.observation, self._frame_type),
            next_observation=replay.compress(block.next_observation, self._frame_type),
        )

    def init(self, state: TrainState, fixed: FixedEnvironment) -> TrainState:
        count, env = self.config.environments, self.env

        def random_move(now: EpisodeState, key: PRNGKeyArray) -> tuple[EpisodeState, Move]:
            choice, move = jax.random.split(key)
            actions = jax.random.randint(choice, (count,), 0, env.actions)
            after, result = step_many(env, fixed.env_params, move, now, actions)
            return after, Move(now.observation, actions, result)

        first = reset_many(env, fixed.env_params, state.rng("reset"), count)
        keys = jax.random.split(state.rng("wander"), self.config.n_step)
        now, recent = jax.lax.scan(random_move, first, keys)
        later = jax.lax.cummax(recent.result.ended.astype(jnp.int32), reverse=True) == 0
        actors = DQNActors(now, recent, jnp.sum(recent.result.reward, axis=0, where=later))

        state = self.with_new_network(state, fixed, now.observation)
        block = self._oldest(actors, state)
        memory = replay.empty(block, self._replay_blocks, self.config.prioritized)
        return state._replace(extra=Extra(state.params, memory, actors))

    def _act(self, state: TrainState, fixed: FixedEnvironment) -> tuple[DQNActors, Metrics]:
        """Move once in every environment."""
        now, recent, earned = state.extra.actors
        values = self.q(state.params, fixed, now.observation, training=True)
        actions = epsilon_greedy(state.rng("explore"), values, self.epsilon(state))
        after, result = step_many(self.env, fixed.env_params, state.rng("move"), now, actions)
        recent = jax.tree.map(
            lambda old, new: jnp.concatenate([old[1:], new[None]]),
            recent,
            Move(now.observation, actions, result),
        )
        earned += result.reward
        metrics: Metrics = {"training_return": (earned.sum(where=result.ended), result.ended.sum())}
        return DQNActors(after, recent, jnp.where(result.ended, 0, earned)), metrics

    def _loss(
        self, params: PyTree, target: PyTree, sample: replay.Sample, fixed: FixedEnvironment
    ) -> tuple[Float[Array, ""], Float[Array, "batch"]]:
        """Half the mean squared TD error, and each error, in the network's own units."""
        batch: Transition = sample.items

        def q(weights: PyTree, frames: Array) -> Array:
            observations = replay.expand(frames, self._frame_type, math.prod(self.env.shape))
            return self.q(weights, fixed, observations, training=True)

        q_target = q(target, batch.next_observation)
        q_select = q(params, batch.next_observation) if self.config.double else q_target
        wanted = jax.lax.stop_gradient(td_target(batch, q_select, q_target))
        errors = (
            chosen_values(q(params, batch.observation), batch.action) - wanted
        ) / fixed.scales.value
        return jnp.mean(sample.weights * errors**2) / 2, errors

    def step(
        self, state: TrainState, batch: None, fixed: FixedEnvironment
    ) -> tuple[TrainState, Metrics]:
        target, memory, actors = state.extra
        memory, filled = replay.add(memory, self._oldest(actors, state), state.step)
        actors, metrics = self._act(state, fixed)

        beta = 0.4 + 0.6 * state.step / self.config.steps
        sample = replay.sample(memory, filled, state.rng("replay"), self.config.batch_size, beta)
        gradient = jax.value_and_grad(self._loss, has_aux=True)
        (loss, errors), grads = gradient(state.params, target, sample, fixed)
        updates, opt_state = self.optimizer(state.hyper).update(grads, state.opt_state)
        params = optax.apply_updates(state.params, updates)

        target = optax.incremental_update(params, target, state.hyper["polyak"])
        extra = Extra(target, replay.reprioritize(memory, sample.slots, errors), actors)
        state = state._replace(params=params, opt_state=opt_state, extra=extra)
        return state, {**metrics, "loss": (loss, 1)}
