"""gymnax environments with discrete actions, as an agent sees them: flat vectors of floats."""

import difflib
import math
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from wordlab.research.errors import InputError

_FEATURES = {
    "CartPole-v1": ("x", "x_dot", "theta", "theta_dot"),
    "MountainCar-v0": ("position", "velocity"),
    "Acrobot-v1": ("cos_1", "sin_1", "cos_2", "sin_2", "velocity_1", "velocity_2"),
}


class EpisodeState(NamedTuple):
    """Where an episode stands."""

    state: PyTree
    shown: Float[Array, "features"]
    """What the environment shows."""
    observation: Float[Array, "features"]
    """What the agent is given: that, or its change since the step before."""


class StepResult(NamedTuple):
    """What an action led to, before any reset."""

    observation: Float[Array, "features"]
    reward: Float[Array, ""]
    terminated: Bool[Array, ""]
    ended: Bool[Array, ""]
    """Terminated, or cut short by the time limit."""


def _flat(observation: PyTree) -> Float[Array, "features"]:
    return jnp.concatenate([jnp.ravel(x).astype(jnp.float32) for x in jax.tree.leaves(observation)])


@dataclass(frozen=True)
class Environment:
    """Pure functions of one episode. `params` are gymnax's, and are passed as arrays."""

    name: str
    gymnax: Any
    actions: int
    shape: tuple[int, ...]
    """Of an observation before it is flattened."""
    categories: int
    """Where an observation is the number of a state, how many states there are; else 0."""
    difference: bool
    dtype: Any = jnp.float32
    """The smallest type that holds what the environment shows."""

    @property
    def image(self) -> tuple[int, ...] | None:
        """(height, width, channels), if an observation is an image."""
        is_image = len(self.shape) in (2, 3) and min(self.shape[:2]) >= 3
        return (*self.shape, 1)[:3] if is_image else None

    @property
    def features(self) -> list[str]:
        numbered = (f"observation_{index}" for index in range(math.prod(self.shape)))
        return list(_FEATURES.get(self.name, numbered))

    def reset(self, key: PRNGKeyArray, params: Any) -> EpisodeState:
        raw, state = self.gymnax.reset(key, params)
        shown = _flat(raw)
        return EpisodeState(state, shown, jnp.zeros_like(shown) if self.difference else shown)

    def step(
        self, key: PRNGKeyArray, now: EpisodeState, action: Int[Array, ""], params: Any
    ) -> tuple[EpisodeState, StepResult]:
        """Act. Where that ends the episode, the state is the first of a new one."""
        raw, state, reward, terminated, truncated, info = self.gymnax.step(
            key, now.state, action, params
        )
        terminated = jnp.asarray(terminated, bool)
        ended = terminated | truncated
        shown = observation = _flat(raw)
        after = _flat(info["final_observation"])
        if self.difference:
            after = after - now.shown
            observation = jnp.where(ended, 0, after)
        result = StepResult(after, jnp.float32(reward), terminated, ended)
        return EpisodeState(state, shown, observation), result


def _registered(name: str) -> tuple[Any, Any]:
    import gymnax

    if name not in gymnax.registered_envs:
        known = {known.lower(): known for known in gymnax.registered_envs}
        near = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.5)
        hint = f" Did you mean {known[near[0]]}?" if near else ""
        raise InputError(f"Unknown --env {name!r}.{hint} gymnax has: {', '.join(known.values())}.")
    try:
        return gymnax.make(name)
    except OSError as error:
        raise InputError(
            f"gymnax could not fetch the data of {name} ({error}). Check the connection, or choose"
            " another --env."
        ) from error


def make_environment(
    env: Any, difference: bool = False, params: Any = None
) -> tuple[Environment, Any]:
    """From a gymnax environment or its registered name. The parameters default to its own."""
    try:
        from gymnax.environments.spaces import Discrete
    except ImportError as error:
        raise InputError(
            f"The agents need gymnax, which cannot be imported ({error}). Run: pip install"
            " 'gymnax>=1.1'. That may downgrade JAX, so on an accelerator name its plugin in the"
            " same command, such as 'jax[tpu]' or 'jax[cuda13]'."
        ) from error

    if not (isinstance(env, str) or hasattr(env, "step_env")):
        raise InputError(
            f"A {type(env).__name__} is not a gymnax environment, nor the name of one."
        )
    inner, default = _registered(env) if isinstance(env, str) else (env, env.default_params)
    name, params = env if isinstance(env, str) else env.name, default if params is None else params
    if not isinstance(actions := inner.action_space(params), Discrete):
        raise InputError(
            f"{name} has continuous actions, and Q-learning picks a discrete one. Choose another"
            " --env, such as CartPole-v1, Acrobot-v1, MountainCar-v0 or Breakout-MinAtar."
        )
    space = inner.observation_space(params)
    categories = int(space.n) if isinstance(space, Discrete) else 0
    if categories and difference:
        raise InputError(
            f"{name} shows the number of a state, so a difference of two means nothing. Leave out"
            " --observation difference."
        )
    raw, _ = jax.eval_shape(inner.reset, jax.random.PRNGKey(0), params)
    shape = getattr(raw, "shape", jax.eval_shape(_flat, raw).shape)
    binary = type(inner).__module__.startswith("gymnax.environments.minatar")  # given as floats
    dtype = jnp.dtype(bool if binary else getattr(raw, "dtype", jnp.float32))
    return Environment(name, inner, int(actions.n), shape, categories, difference, dtype), params


@cache
def _shows_images(name: str) -> bool:
    return bool(make_environment(name)[0].image)


def shows_images(name: str) -> bool:
    """False for an environment that cannot be had: a stored run still opens without it."""
    try:
        return _shows_images(name)
    except InputError:
        return False
