import subprocess
import sys
from urllib.error import URLError

import gymnax
import jax
import numpy as np
import pytest

from wordlab.research.errors import InputError
from wordlab.research.tasks.rl.environments import make_environment


def pushed_left(difference):
    """The states and results of pushing the cart left until the pole has fallen."""
    env, params = make_environment("CartPole-v1", difference)
    key = jax.random.PRNGKey(0)
    states, results = [env.reset(key, params)], []
    while not (results and results[-1].ended):
        now, result = env.step(key, states[-1], 0, params)
        states.append(now)
        results.append(result)
    return states, results


def test_a_difference_never_spans_a_reset():
    (plain, reached), (states, results) = pushed_left(False), pushed_left(True)
    path = [plain[0].observation, *(result.observation for result in reached)]
    assert abs(path[-1][2]) > 0.2 > abs(plain[-1].observation[2])  # fallen, and then reset
    changes = np.diff(path, axis=0)
    np.testing.assert_array_equal([result.observation for result in results], changes)
    seen = [state.observation for state in states]
    np.testing.assert_array_equal(seen, [np.zeros(4), *changes[:-1], np.zeros(4)])


def test_data_that_cannot_be_fetched_is_an_input_error(monkeypatch):
    def offline(name):
        raise URLError("no route")

    monkeypatch.setattr(gymnax, "make", offline)
    with pytest.raises(InputError, match=r"could not fetch.*no route"):
        make_environment("CartPole-v1")


WITHOUT_GYMNAX = """
import sys
sys.modules["gymnax"] = None
import wordlab.data, wordlab.estimators, wordlab.harness, wordlab.models, wordlab.train
from wordlab.algorithms import DQN
from wordlab.experiments.harness.cli import main
main(["--list"])
main(["--experiment", "dqn"])
"""


@pytest.mark.slow
def test_without_gymnax_all_is_imported_and_an_agent_says_what_to_install(pytestconfig):
    command = [sys.executable, "-c", WITHOUT_GYMNAX]
    ended = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert ended.returncode == 2 and "word2vec" in ended.stdout
    assert "need gymnax" in ended.stderr and "pip install 'gymnax>=1.1'" in ended.stderr
