"""DQN on tiny environments whose Q-values can be worked out."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import environment, spaces

from wordlab.algorithms import DQN, PQN
from wordlab.research.errors import InputError
from wordlab.research.tasks.rl.agent import Move, epsilon_greedy
from wordlab.research.tasks.rl.dqn import Transition, n_step, td_target
from wordlab.research.tasks.rl.environments import StepResult, make_environment
from wordlab.research.tasks.rl.episodes import play, random_play
from wordlab.research.tasks.rl.pqn import lambda_returns
from wordlab.research.train.members import blank_state
from wordlab.train import fit

pytestmark = pytest.mark.slow

GAMMA = 0.8
KEY = jax.random.PRNGKey(0)
END = -1


class Place(NamedTuple):
    time: int
    place: int


class Tabular(environment.Environment):
    """`leads[place, action]` is the next place or END, and `pays` the reward. It starts at 0."""

    def __init__(self, leads, pays):
        self.leads, self.pays = jnp.array(leads), jnp.array(pays, float)

    def action_space(self, params):
        return spaces.Discrete(self.leads.shape[1])

    def observation_space(self, params):
        return spaces.Discrete(len(self.leads))

    def reset_env(self, key, params):
        return jnp.int32(0), Place(jnp.int32(0), jnp.int32(0))

    def step_env(self, key, state, action, params):
        place = self.leads[state.place, action]
        return place, Place(state.time + 1, place), self.pays[state.place, action], place == END, {}


def tabular(leads, pays, limit):
    return make_environment(Tabular(leads, pays), params=environment.EnvParams(limit))


def value_iteration(leads, pays):
    leads, q = np.array(leads), np.zeros(np.shape(pays))
    for _ in range(200):
        q = pays + GAMMA * np.where(leads == END, 0, q.max(axis=1)[leads])
    return q


def learn(tables, limit, kind=DQN, seeds=(0,), **options):
    """Each seed's Q-table, after training in an environment of the user's own."""
    settings = {"steps": 1500, "environments": 4, "batch_size": 32, "replay_size": 500, "n_step": 1}
    settings |= {"hidden_size": 32, "layers": 1, "double": False, "learning_rate": 0.01}
    settings |= {"gamma": GAMMA, "polyak": 0.1, "epsilon": 1.0} | options
    agent = kind(Tabular(*tables), environment.EnvParams(limit), **settings)
    algorithm = agent.algorithm._replace(evaluate=None)
    fitted = fit(algorithm, fixed=agent.fixed, settings=agent.settings, seeds=seeds)
    return np.array([agent.q_values(w, np.arange(len(tables[0]))) for w in fitted.weights])


class Table(nn.Module):
    @nn.compact
    def __call__(self, places):
        return nn.Embed(3, 2)(places.astype(int))


# Take a small prize and leave, or walk on to a large one; from the last place, one way leads back.
CHAIN = [[END, 1], [END, 2], [0, END]], [[0.5, 0], [0.2, -0.1], [0, 2]]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"double": True, "dueling": True, "prioritized": True, "seeds": (0, 1)},
        {"kind": PQN, "network": Table(), "td_lambda": 0, "steps": 300, "learning_rate": 0.03},
    ],
    ids=["plain", "every option, under vmap", "PQN with the user's network"],
)
def test_it_learns_the_optimal_values_from_random_play(options):
    for table in learn(CHAIN, limit=50, **options):
        np.testing.assert_allclose(table, value_iteration(*CHAIN), atol=0.01)


@pytest.mark.parametrize("n", [1, 2, 5])
def test_a_three_step_time_limit_bootstraps_from_the_observation_before_the_reset(n):
    # Place 1 pays 1 for ever, so it is worth 5. Taking the limit for an end would make that 1.7,
    # and bootstrapping from place 0, where the reset leads, 3.4.
    (table,) = learn(([[1], [1]], [[0], [1]]), limit=3, n_step=n)
    np.testing.assert_allclose(table[:, 0], [4, 5], atol=0.02)


@pytest.mark.parametrize(
    ("terminated", "ended", "reward", "discount", "after"),
    [
        ([0, 0, 0], [0, 0, 0], 1 + 0.5 * 2 + 0.25 * 4, 0.125, 13),
        ([0, 1, 0], [0, 1, 0], 1 + 0.5 * 2, 0, 12),
        ([0, 0, 1], [0, 1, 1], 1 + 0.5 * 2, 0.25, 12),
        ([1, 0, 0], [1, 0, 1], 1, 0, 11),
    ],
)
def test_an_n_step_return_stops_with_its_episode(terminated, ended, reward, discount, after):
    result = StepResult(
        jnp.array([11, 12, 13]), jnp.array([1, 2, 4]), jnp.bool_(terminated), jnp.bool_(ended)
    )
    folded = n_step(Move(jnp.array([10, 11, 12]), jnp.array([7, 8, 9]), result), 0.5)
    assert folded == (10, 7, reward, discount, after)


def test_in_double_q_learning_one_network_selects_and_the_other_values():
    batch = Transition(None, None, jnp.array([1.0]), jnp.array([0.5]), None)
    online, target = jnp.array([[3.0, 2.0]]), jnp.array([[4.0, 10.0]])
    assert td_target(batch, online, target) == 1 + 0.5 * 4
    assert td_target(batch, target, target) == 1 + 0.5 * 10


def test_exploration_spreads_epsilon_over_all_actions():
    actions = epsilon_greedy(KEY, jnp.tile(jnp.array([0.0, 1.0, 0.5]), (30_000, 1)), 0.3)
    np.testing.assert_allclose(np.bincount(actions) / 30_000, [0.1, 0.8, 0.1], atol=0.01)


def test_a_greedy_episode_is_scored_to_its_end_and_no_further():
    q = jnp.array(value_iteration(*CHAIN))
    scores = play(*tabular(*CHAIN, limit=50), lambda x: q[x[:, 0].astype(int)], KEY, 2, GAMMA)
    np.testing.assert_allclose(scores.total, 1.9, atol=1e-6)
    np.testing.assert_allclose(scores.discounted, q[0].max(), atol=1e-6)
    np.testing.assert_allclose(scores.predicted, q[0].max())


def test_random_play_is_scored_over_first_episodes_only():
    # Each step pays 1, and half the actions end the episode: 2 on average.
    _, mean = random_play(*tabular([[0, END]], [[1, 1]], limit=100), KEY, GAMMA, episodes=4000)
    assert mean == pytest.approx(2, abs=0.1)


def test_lambda_returns_stop_at_a_failure_and_bootstrap_at_a_time_limit():
    terminated, ended = jnp.bool_([0, 1, 0, 0, 0]), jnp.bool_([0, 1, 1, 0, 0])
    results = StepResult(None, jnp.ones(5), terminated, ended)
    found = lambda_returns(results, jnp.array([8.0, 100, 6, 12, 4]), gamma=0.5, td_lambda=0.25)
    first, fourth = 1 + 0.5 * (0.75 * 8 + 0.25 * 1), 1 + 0.5 * (0.75 * 12 + 0.25 * 3)
    np.testing.assert_allclose(found, [first, 1, 1 + 0.5 * 6, fourth, 1 + 0.5 * 4])


def test_an_image_gets_a_convolution_and_a_replay_of_one_bit_a_pixel():
    agent = DQN("Breakout-MinAtar", replay_size=128, environments=4)
    blank = blank_state(0, agent.settings.hyper)
    state = jax.eval_shape(agent.init, blank, agent.fixed)
    assert state.params["convolution_0"]["kernel"].shape == (3 * 3 * 4, 16)
    frames = state.extra.replay.items.next_observation
    assert (frames.shape, frames.dtype) == ((128, 10 * 10 * 4 // 8), np.uint8)


def test_continuous_actions_are_refused_in_the_users_own_environment():
    class Steering(Tabular):
        def action_space(self, params):
            return spaces.Box(-1, 1, (1,))

    with pytest.raises(InputError, match="Steering has continuous actions"):
        PQN(Steering(*CHAIN))
