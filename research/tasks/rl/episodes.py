"""Playing an environment without learning: to score a policy, to film it, and to take its units."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from wordlab.research.models.q_network import Scales
from wordlab.research.tasks.rl.environments import Environment, EpisodeState, StepResult

Values = Callable[[Float[Array, "*batch features"]], Float[Array, "*batch actions"]]
"""Observations -> the value of each action. The greedy policy takes the highest."""


def reset_many(env: Environment, params: Any, key: PRNGKeyArray, count: int) -> EpisodeState:
    return jax.vmap(env.reset, (0, None))(jax.random.split(key, count), params)


def step_many(
    env: Environment, params: Any, key: PRNGKeyArray, now: EpisodeState, actions: Array
) -> tuple[EpisodeState, StepResult]:
    keys = jax.random.split(key, len(actions))
    return jax.vmap(env.step, (0, 0, 0, None))(keys, now, actions, params)


class EpisodeReturns(NamedTuple):
    total: Float[Array, "episodes"]
    discounted: Float[Array, "episodes"]
    predicted: Float[Array, "episodes"]
    """The highest Q-value in the first state: the agent's estimate of `discounted`."""


def play(
    env: Environment, params: Any, q: Values, key: PRNGKeyArray, episodes: int, gamma: Array | float
) -> EpisodeReturns:
    """Play greedy episodes side by side, each to its end."""

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        time, now, running, total, discounted = carry
        actions = q(now.observation).argmax(axis=-1)
        now, result = step_many(env, params, jax.random.fold_in(moves, time), now, actions)
        reward = jnp.where(running, result.reward, 0)
        running &= ~result.ended
        return time + 1, now, running, total + reward, discounted + gamma**time * reward

    starts, moves = jax.random.split(key)
    first, zeros = reset_many(env, params, starts, episodes), jnp.zeros(episodes)
    start = (0, first, jnp.ones(episodes, bool), zeros, zeros)
    *_, total, discounted = jax.lax.while_loop(lambda carry: carry[2].any(), step, start)
    return EpisodeReturns(total, discounted, q(first.observation).max(axis=-1))


class Recording(NamedTuple):
    shown: Float[Array, "steps features"]
    values: Float[Array, "steps actions"]
    reward: Float[Array, "steps"]
    ended: Bool[Array, "steps"]


def record_play(
    env: Environment, params: Any, q: Values, key: PRNGKeyArray, steps: int
) -> Recording:
    """So many greedy steps, through as many episodes as they span."""

    def step(now: EpisodeState, key: PRNGKeyArray) -> tuple[EpisodeState, Recording]:
        values = q(now.observation)
        after, result = env.step(key, now, values.argmax(), params)
        return after, Recording(now.shown, values, result.reward, result.ended)

    start, moves = jax.random.split(key)
    return jax.lax.scan(step, env.reset(start, params), jax.random.split(moves, steps))[1]


def random_play(
    env: Environment,
    params: Any,
    key: PRNGKeyArray,
    gamma: float,
    episodes: int = 100,
    image: bool = False,
) -> tuple[Scales, Float[Array, ""]]:
    """The environment's units, as random play meets them, and that play's mean return.

    A feature's spread is half its range and not its deviation, which would magnify a rare pixel.
    """

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        time, now, running, seen = carry
        choice, move = jax.random.split(jax.random.fold_in(moves, time))
        actions = jax.random.randint(choice, (episodes,), 0, env.actions)
        now, result = step_many(env, params, move, now, actions)
        reward = jnp.where(running, result.reward, 0)
        seen = {
            "steps": seen["steps"] + running.sum(),
            "sum": seen["sum"] + running @ result.observation,
            "low": jnp.minimum(seen["low"], result.observation.min(axis=0)),
            "high": jnp.maximum(seen["high"], result.observation.max(axis=0)),
            "reward": seen["reward"] + reward.sum(),
            "reward_size": seen["reward_size"] + jnp.abs(reward).sum(),
            "reward_peak": jnp.maximum(seen["reward_peak"], jnp.abs(reward).max()),
        }
        return time + 1, now, running & ~result.ended, seen

    starts, moves = jax.random.split(key)
    first = reset_many(env, params, starts, episodes)
    seen = dict.fromkeys(("steps", "reward", "reward_size", "reward_peak"), jnp.float32(0))
    seen |= {"low": first.observation.min(axis=0), "high": first.observation.max(axis=0)}
    seen["sum"] = jnp.zeros_like(seen["low"])
    start = (0, first, jnp.ones(episodes, bool), seen)
    seen = jax.lax.while_loop(lambda carry: carry[2].any(), step, start)[-1]

    spread = (seen["high"] - seen["low"]) / 2
    horizon = jnp.minimum(1 / (1 - gamma), params.max_steps_in_episode)
    value = jnp.maximum(seen["reward_peak"], seen["reward_size"] / seen["steps"] * horizon / 10)
    scales = Scales(
        centre=seen["sum"] / seen["steps"],
        spread=jnp.where(spread > 0, spread, 1),
        value=jnp.where(value > 0, value, 1),
    )
    if image:
        peak = jnp.maximum(jnp.abs(seen["low"]), jnp.abs(seen["high"])).max()
        scales = scales._replace(centre=jnp.zeros(1), spread=jnp.where(peak > 0, peak, 1)[None])
    return scales, seen["reward"] / episodes
