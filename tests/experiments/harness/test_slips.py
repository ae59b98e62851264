"""What users put into an experiment of their own, and what a sweep may conclude."""

import json
from pathlib import Path
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from wordlab import InputError
from wordlab.experiments.harness.ablation import SeedMean
from wordlab.experiments.harness.outcomes import checked_outcome
from wordlab.experiments.harness.stages import StageFolders
from wordlab.experiments.harness.sweeps.grid import Point
from wordlab.experiments.harness.sweeps.ranking import ranking_section
from wordlab.harness import Outcome

SOURCE = """
import enum, math
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from wordlab.harness import Outcome, RunConfig, Section, TextRequest, launch
from wordlab.train import Algorithm

COUNTING = Algorithm(
    lambda state, fixed: state._replace(params=0.0),
    lambda state, batch, fixed: (state._replace(params=state.params + 1), {{}}),
)

class Kind(enum.Enum):
    SMALL = 1
    LARGE = 2

{decorator}
class Config(RunConfig):
    {fields}

def train(config, data, run):
    {body}

def run(config):
    return launch(config, lambda config: (), train)

class Model:
    Request = TextRequest

    def __init__(self, stored):
        self.config = stored.config

    def answer(self, request):
        request.label(self.config, lambda texts: pd.DataFrame({{"size": map(len, texts)}}))
"""
OWN = "--experiment", "own.py"
FROZEN, PLAIN = "@dataclass(frozen=True, kw_only=True)", "return Outcome([{}], [Section('A', [])])"


def write(decorator=FROZEN, fields=("steps: int = 2",), body=(PLAIN,)):
    parts = {"fields": "\n    ".join(fields), "body": "\n    ".join(body)}
    Path("own.py").write_text(SOURCE.format(decorator=decorator, **parts))


@pytest.mark.slow
@pytest.mark.parametrize("decorator", [FROZEN, ""])
def test_settings_of_any_usual_type_are_stored_resumed_swept_and_predicted_with(cli, decorator):
    fields = [
        "needed: int",
        "where: Path = Path('a')",
        "kind: Kind = Kind.SMALL",
        "sizes: list[int] = field(default_factory=lambda: [1])",
        "shares: dict[str, float] = field(default_factory=lambda: {'a': 1.0})",
        "shape: tuple[tuple[int, int], ...] = ((1, 2),)",
        "clip: float = math.inf",
    ]
    body = [
        "run.fit(COUNTING, steps=2, evaluate_every=2)",
        "assert (config.needed, config.where, config.sizes) == (7, Path('b'), [2, 3])",
        "assert (config.shares, config.shape, config.clip) == ({'a': 2}, ((1, 2),), math.inf)",
        "return Outcome([{'validation_size': config.kind.value}], [Section('A', [])])",
    ]
    write(decorator, fields, body)
    varied = "--sweep kind=SMALL,LARGE" if decorator else "--kind LARGE"
    flags = (
        f"--needed 7 --where b --sizes 2 3 --shares.a 2 {varied} --out run --stop-after 1".split()
    )
    assert "Paused at step 1" in cli(*OWN, *flags).err
    assert cli(*OWN, "--resume", "run").code == 0
    assert json.loads(Path("run/result.json").read_text())["metrics"] == {"validation_size": 2}
    Path("in.csv").write_text("id,text\n1,abc\n")
    assert cli(*OWN, "--predict", "run", "--input", "in.csv", "--output", "out.csv").code == 0
    assert Path("out.csv").read_text().split() == ["id,text,size", "1,abc,3"]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"decorator": "@dataclass"}, "frozen=True"),
        ({"fields": ["sizes: list[int] = [1]"]}, "default_factory"),
        ({"fields": ["seeds = 3"]}, "`seeds: int = 3`"),
        ({"fields": ["act: object = math.sin"]}, "act is of a type that a run cannot store"),
        ({"fields": ["def __post_init__(self): assert self.seed, 'odd'"]}, "settings: odd"),
        ({"body": ["pass"]}, "returned None, and not an Outcome"),
        ({"body": ["run.remember('config.json', dict)"]}, "for its own files"),
        ({"body": ["run.fit(COUNTING, steps=1)"] * 2}, "twice without stage="),
    ],
)
def test_a_slip_in_an_experiment_is_told(cli, parts, message):
    write(**parts)
    ended = cli(*OWN)
    assert ended.code == 2 and message in ended.err


def fitting(data="pd.Series([1, 2]).values", algorithm="COUNTING"):
    write(body=[f"run.fit({algorithm}, {data}, steps=2, evaluate_every=2)", PLAIN])


@pytest.mark.slow
def test_a_resume_is_of_the_same_training_whatever_became_of_its_records(cli):
    resume = *OWN, "--out", "run"
    fitting()
    assert cli(*resume, "--stop-after", "1").code == 0
    fitting(data="pd.Series([1, 30]).values")
    assert (ended := cli(*resume)).code == 2 and "the data changed" in ended.err
    fitting(algorithm="COUNTING._replace(step=lambda state, *_: (state, {}))")
    assert (ended := cli(*resume)).code == 2 and "the optimiser changed" in ended.err

    fitting()
    Path("run/result.json").write_text("")
    Path("run/seconds.json").write_text("[")
    assert (ended := cli(*resume)).code == 0 and "seconds.json is cut off" in ended.err
    assert json.loads(Path("run/result.json").read_text())["status"] == "finished"

    Path("in.csv").write_text("text\nabc\n")
    ended = cli(
        *OWN, "--predict", "run", "--input", "in.csv", "--output", "run/checkpoints/9/a.csv"
    )
    assert ended.code == 2 and not Path("run/checkpoints/9").exists()


@pytest.mark.parametrize("caught", ["Exception", "BaseException"])
def test_an_experiment_that_catches_a_pause_is_still_paused(cli, caught):
    write(body=["try: run.fit(COUNTING, steps=2)", f"except {caught}: pass", PLAIN])
    assert "Paused at step 0" in cli(*OWN, "--out", "run", "--stop-after", "0").err
    assert json.loads(Path("run/result.json").read_text())["status"] == "paused"


def test_a_slip_with_a_backup_names_the_way_back(cli):
    write()
    assert cli(*OWN, "--out", "run", "--backup", "drive").code == 0
    Path("run/config.json").unlink()
    for flags, message in [
        ("--out run --backup drive", "restored from the backup in drive"),
        ("--resume run --backup drive", "restore it from the backup"),
        ("--out new --backup drive/backup-0.zip", "a folder, such as drive."),
    ]:
        assert (ended := cli(*OWN, *flags.split())).code == 2 and message in ended.err


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a", "b", "a/"], "twice"),
        (["", "."], "twice"),
        (["tune/1", "tune/2", "Tune/3"], "letter case"),
        (["Checkpoints"], "its own files"),
        (["a/metrics.jsonl"], "its own files"),
        (["../a"], "leads out"),
        ([1], "is a string"),
    ],
)
def test_each_stage_needs_a_folder_of_its_own(names, message):
    stages = StageFolders(Path("run"))
    assert [stages.begin(name) for name in names[:-1]] == [Path("run", n) for n in names[:-1]]
    with pytest.raises(InputError, match=message):
        stages.begin(names[-1])


def test_an_outcome_keeps_its_numbers_and_says_what_it_leaves_out(caplog):
    metrics = {"a": np.float32(1), "b": jnp.array(2), "c": np.array([3]), "d": np.nan, "e": None}
    assert checked_outcome(Outcome(metrics), 1).members == [{"a": 1, "b": 2, "c": 3}]
    assert "metric d is nan" in caplog.text and "metric e is None" in caplog.text
    for members in [pd.Series({"a": 1})], pd.DataFrame({"a": [1]}):
        assert checked_outcome(Outcome(members), 1).members == [{"a": 1}]
    for members in [{"a": "0.5"}], [{"a": np.ones(2)}], [{}, {}], [0.5], None:
        with pytest.raises(InputError, match=r"one number|a dictionary for each"):
            checked_outcome(Outcome(members), 1)


@pytest.mark.parametrize(
    ("scores", "verdict"),
    [
        ([[50, 60, 55], [58, 53, 57]], "No setting is clearly ahead. rate=1 has the highest"),
        ([[50, 60, 55], [60, 71, 64], [62, 66, 66]], "over rate=2 is within the seeds' noise"),
        ([[50, 60, 55], [50, 60, 55]], "rate=1 does as well"),
        ([[50], [90]], "One seed cannot tell"),
        ([[50, 60, 55], [60, 71, 64]], "The best setting is rate=1"),
    ],
)
def test_a_sweep_names_a_winner_only_if_it_beats_every_other(scores, verdict):
    points, results = [], {}
    for n, values in enumerate(scores):
        points.append(Point({"rate": n}, SimpleNamespace(seeds=len(values)), Path(str(n))))
        done = {"status": "finished", "metrics": {"validation_f1": np.mean(values)}}
        members = [
            done | {"seed": k, "metrics": {"validation_f1": x}} for k, x in enumerate(values)
        ]
        results[n] = done | {"members": members}
    text = ranking_section(points, results, [[]] * len(scores)).blocks[1]
    assert verdict in text and ("best" in text) == ("best" in verdict)


def test_a_mean_and_its_interval_have_the_same_decimals():
    pairs = (54.9, 3.618), (54.9, 0.031), (0.5, 20.04), (0.00123, 0.0004), (1234.5, 12.3), (1, 0)
    assert [SeedMean(3, *pair).text() for pair in pairs] == [
        *("54.9 ± 3.6", "54.90 ± 0.03", "0.5 ± 20.0"),
        *("0.0012 ± 0.0004", "1,234 ± 12", "1.000 ± 0.000"),
    ]
