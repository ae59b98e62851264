"""DQN on tiny environments whose Q-values can be worked out."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import environment

from wordlab.research.models.q_network import QNetwork, Scales
from wordlab.research.tasks.rl.dqn import (
    DQN,
    Fixed,
    Move,
    Transition,
    epsilon_greedy,
    n_step,
    td_target,
)
from wordlab.research.tasks.rl.environments import Consequence, Environment
from wordlab.research.tasks.rl.episodes import play, survey
from wordlab.research.train.job import Settings
from wordlab.research.train.loop import fit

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

    def reset_env(self, key, params):
        return jnp.int32(0), Place(jnp.int32(0), jnp.int32(0))

    def step_env(self, key, state, action, params):
        place = self.leads[state.place, action]
        return place, Place(state.time + 1, place), self.pays[state.place, action], place == END, {}


def tabular(leads, pays, limit):
    env = Environment("tabular", Tabular(leads, pays), len(leads[0]), (), len(leads), False)
    return env, environment.EnvParams(limit)


def value_iteration(leads, pays):
    leads, q = np.array(leads), np.zeros(np.shape(pays))
    for _ in range(200):
        q = pays + GAMMA * np.where(leads == END, 0, q.max(axis=1)[leads])
    return q


def learn(folder, env, params, *, dueling=False, epsilon=1.0, n=1, seeds=(0,), **options):
    """Each seed's Q-table, after training."""
    network = QNetwork(env.actions, 32, 1, dueling=dueling, categories=env.categories)
    options = {"double": False, "prioritized": False, **options}
    agent = DQN(env, network, 1500, 4, 32, 500, n, **options)
    hyper = {"learning_rate": 0.01, "final_rate_share": 0, "gamma": GAMMA, "polyak": 0.1}
    hyper |= {"epsilon": epsilon, "exploration_share": 0.2}
    fixed = Fixed(params, Scales(np.zeros(1), np.ones(1), np.float32(2)))
    settings = Settings(1500, 1500, chunk=500, hyper=hyper, vectorize=True)
    fitted = fit(agent.algorithm()._replace(evaluate=None), None, fixed, settings, folder, seeds)
    places = np.arange(env.categories, dtype=np.float32)[:, None]
    return np.array([agent.q(weights, fixed, places) for weights in fitted.weights])


# Take a small prize and leave, or walk on to a large one; from the last place, one way leads back.
CHAIN = [[END, 1], [END, 2], [0, END]], [[0.5, 0], [0.2, -0.1], [0, 2]]


@pytest.mark.parametrize(
    "options",
    [{}, {"double": True, "dueling": True, "prioritized": True, "seeds": (0, 1)}],
    ids=["plain", "every option, under vmap"],
)
def test_it_learns_the_optimal_values_from_random_play(tmp_path, options):
    for table in learn(tmp_path, *tabular(*CHAIN, limit=50), **options):
        np.testing.assert_allclose(table, value_iteration(*CHAIN), atol=0.01)


@pytest.mark.parametrize("n", [1, 2, 5])
def test_a_three_step_time_limit_bootstraps_from_the_observation_before_the_reset(tmp_path, n):
    # Place 1 pays 1 for ever, so it is worth 5. Taking the limit for an end would make that 1.7,
    # and bootstrapping from place 0, where the reset leads, 3.4.
    (table,) = learn(tmp_path, *tabular([[1], [1]], [[0], [1]], limit=3), n=n)
    np.testing.assert_allclose(table[:, 0], [4, 5], atol=0.02)


@pytest.mark.parametrize(
    ("terminated", "ended", "reward", "discount", "reached"),
    [
        ([0, 0, 0], [0, 0, 0], 1 + 0.5 * 2 + 0.25 * 4, 0.125, 13),
        ([0, 1, 0], [0, 1, 0], 1 + 0.5 * 2, 0, 12),
        ([0, 0, 1], [0, 1, 1], 1 + 0.5 * 2, 0.25, 12),
        ([1, 0, 0], [1, 0, 1], 1, 0, 11),
    ],
)
def test_an_n_step_return_stops_with_its_episode(terminated, ended, reward, discount, reached):
    result = Consequence(
        jnp.array([11, 12, 13]), jnp.array([1, 2, 4]), jnp.bool_(terminated), jnp.bool_(ended)
    )
    folded = n_step(Move(jnp.array([10, 11, 12]), jnp.array([7, 8, 9]), result), 0.5)
    assert folded == (10, 7, reward, discount, reached)


def test_in_double_q_learning_one_network_chooses_and_the_other_judges():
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
    _, mean = survey(*tabular([[0, END]], [[1, 1]], limit=100), KEY, GAMMA, episodes=4000)
    assert mean == pytest.approx(2, abs=0.1)
