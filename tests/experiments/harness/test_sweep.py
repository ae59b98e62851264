import json
from pathlib import Path

import pandas as pd
import pytest

from wordlab import load
from wordlab.experiments import label_spreading, text_classifier
from wordlab.experiments.harness import invocation
from wordlab.experiments.harness.sweeps.grid import grid

pytestmark = pytest.mark.slow


def result(run):
    return json.loads(Path(run, "result.json").read_text())


@pytest.fixture
def group_sizes(monkeypatch):
    sizes, train = [], invocation.train
    monkeypatch.setattr(
        invocation, "train", lambda one, *rest: sizes.append(len(one.jobs)) or train(one, *rest)
    )
    return sizes


def test_a_sweep_pauses_ranks_and_predicts_with_its_best(cli, small, group_sizes):
    rates = "--sweep", "learning-rate=1e-6,0.02,1e30", "--members", "vmap"
    assert cli(*small[:-2], *rates, "--seeds", 2, "--out", "run", "--stop-after", 7).code == 0
    assert (result("run")["status"], result("run")["step"]) == ("paused", 7)
    Path("run").rename("moved")
    ended = cli("--resume", "moved", "--members", "vmap")
    assert ended.code == 0 and group_sizes == [3, 3], ended.err

    swept = result("moved")
    assert [(*m["settings"].values(), m["seed"], m["status"]) for m in swept["members"]] == [
        (rate, seed, "failed" if rate > 1 else "finished")
        for rate in (1e-6, 0.02, 1e30)
        for seed in (0, 1)
    ]
    assert swept["best"] == {"settings": {"learning_rate": 0.02}, "folder": "settings/2"}
    assert swept["metrics"] == result("moved/settings/2")["metrics"]
    assert "2 of 2 seed(s) failed" in Path("moved/report.html").read_text()

    cli(*small, "--out", "alone")
    texts = ["a great box", "it came broken"]
    scores = [load(run).predict_proba(texts) for run in ("moved", "alone")]
    pd.testing.assert_frame_equal(*scores, atol=1e-3)
    assert cli("--compare", "moved", "alone").code == 0


def test_settings_of_other_shapes_take_turns_and_the_best_gives_the_outputs(group_sizes):
    sweep = ("neighbors=1,10", "alpha=0.5,0.99")
    config = label_spreading.Config(data="moons", sweep=sweep, members="vmap", out="run")
    swept = label_spreading.run(config)
    assert [size for size in group_sizes if size > 1] == [2, 2]
    assert swept["best"]["settings"]["neighbors"] == 10
    alone = label_spreading.run(label_spreading.Config(data="moons", **swept["best"]["settings"]))
    tables = [pd.read_csv(Path(own["out"], "predictions.csv")) for own in (swept, alone)]
    pd.testing.assert_frame_equal(*tables, atol=1e-4)

    # As if it had been killed after the last setting.
    Path("run/result.json").unlink()
    assert label_spreading.run(config)["params_sha256"] == swept["params_sha256"]


def test_each_setting_trains_in_its_own_precision(cli, small):
    cli(*small, "--sweep", "precision=float32,bfloat16", "--stop-after", 2, "--out", "run")
    assert len({result(f"run/settings/{n}")["params_sha256"] for n in (1, 2)}) == 2


def test_a_swept_value_brings_its_defaults_but_never_over_a_given_flag():
    Config = text_classifier.Config
    plain, tuned = Config().word_dropout, Config(data="sst2").word_dropout
    assert plain != tuned
    for given, wanted in ({}, [plain, tuned]), ({"word_dropout": plain}, [plain, plain]):
        config = Config(sweep="data=wikipedia_topics,sst2", **given)
        resumed = Config(**json.loads(json.dumps(config.settings())))
        for own in config, resumed:
            assert [point.config.word_dropout for point in grid(own, Path())] == wanted


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("dropuot=0.1,0.2", "Did you mean dropout?"),
        ("dropout=0.1,high", "--dropout cannot be 'high'"),
        ("epochs=1,2.5", "--epochs cannot be '2.5'"),
        ("dropout", "dropout=A,B,C"),
        ("dropout=0.1,.1", "twice"),
        ("dropout=0.1 --sweep dropout=0.2", "--dropout twice"),
        ("seed=1,2", "--seeds"),
        ("device=cpu", "cannot vary"),
        ("min_count=1,9999", "With min_count=9999: No word occurs"),
    ],
)
def test_a_wrong_sweep_is_refused_before_training(cli, small, group_sizes, words, message):
    ended = cli(*small, "--out", "run", "--sweep", *words.split())
    assert ended.code == 2 and message in ended.err
    assert not group_sizes and not list(Path("run").glob("[!.]*"))
