import base64
import dataclasses
import json
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from wordlab import load
from wordlab.experiments.dqn_cartpole import TINY, Config, run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return run(Config(out=str(tmp_path_factory.mktemp("dqn") / "run")))


def test_the_default_agent_also_balances_gymnasiums_cartpole(trained):
    assert trained["metrics"]["final_return"] >= 475
    model, env = load(trained["out"]), gymnasium.make("CartPole-v1")
    observation, _ = env.reset(seed=0)
    terminated = truncated = False
    while not (terminated or truncated):
        action = model.predict([observation])["predicted_action"][0]
        observation, _, terminated, truncated, _ = env.step(action)
    assert not terminated


def test_the_predicted_value_is_near_the_true_one(trained):
    metrics = trained["metrics"]
    assert metrics["predicted_q"] == pytest.approx(metrics["discounted_return"], rel=0.15)


def test_the_animation_moves_and_is_in_the_report(trained):
    gif = Path(trained["out"], "policy.gif")
    with Image.open(gif) as image:
        assert image.n_frames > 400
    report = Path(trained["out"], "report.html").read_text()
    assert base64.b64encode(gif.read_bytes()).decode() in report


def test_predict_keeps_the_table_and_pushes_under_the_pole(trained, cli):
    Path("in.csv").write_text("id,theta,theta_dot,x,x_dot\n007,0.1,1,0,0\n008,-0.1,-1,0,0\n")
    assert cli("--predict", trained["out"], "--input", "in.csv", "--output", "out.csv").code == 0
    table = pd.read_csv("out.csv", dtype={"id": str})
    assert table[["id", "predicted_action"]].to_numpy().tolist() == [["007", 1], ["008", 0]]
    direct = load(trained["out"]).predict([[0, 0, 0.1, 1], [0, 0, -0.1, -1]])
    np.testing.assert_allclose(table[["q_0", "q_1"]], direct[["q_0", "q_1"]], atol=1e-5)
    assert load(trained["out"]).predict([]).empty


def test_seeds_with_every_option_resume_exactly_on_an_image_environment():
    options = {"dueling": True, "prioritized": True, "observation": "difference"}
    config = dataclasses.replace(TINY, env="Catch-bsuite", seeds=2, **options)
    unbroken = run(dataclasses.replace(config, out="unbroken"))
    run(dataclasses.replace(config, out="paused", stop_after=23))
    resumed = run(dataclasses.replace(config, out="paused"))
    assert resumed["params_sha256"] == unbroken["params_sha256"]
    first, second = (member["metrics"] for member in unbroken["members"])
    assert first["predicted_q"] != second["predicted_q"]
    assert json.dumps(resumed["members"]) == json.dumps(unbroken["members"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env Pendulum-v1", "continuous actions"),
        ("--env cartpole", "Did you mean CartPole-v1?"),
        ("--env FrozenLake-misc --observation difference", "means nothing"),
        ("--steps 1000000000 --replay-size 10000000000 --seeds 4000", "GB of memory"),
        ("--gamma 1", "--gamma cannot be"),
        ("--n-step 0", "--n-step cannot be"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(cli, flags, message):
    ended = cli("--experiment", "dqn_cartpole", "--out", "run", *flags.split())
    assert ended.code == 2 and message in ended.err
    assert not Path("run").exists()
