"""An experiment in a user's file, and run folders that come from someone else."""

import html
import json
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import ttest_rel

import wordlab
from wordlab.experiments.harness.ablation import Ablation, Variant, with_spread

SOURCE = """
from dataclasses import dataclass
from pathlib import Path

import flax.linen as nn
import numpy as np
import optax

from wordlab.algorithms import supervised
from wordlab.harness import Outcome, RunConfig, launch

Path("imported").touch()


@dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    rate: float = 0.3


def train(config, data, run):
    def loss(model, x, train):
        return {"loss": (model(x) - 1) ** 2}

    algorithm = supervised(nn.Dense(1), loss, lambda hyper: optax.sgd(hyper["rate"]))
    options = {"validation": data, "hyper": {"rate": config.rate}, "evaluate_every": 3}
    return Outcome(run.fit(algorithm, data, steps=6, stage="line", **options).metrics)


def run(config):
    return launch(config, lambda config: np.eye(3), train)
"""


@pytest.fixture
def paused(cli):
    Path("word2vec.py").write_text(SOURCE)
    ended = cli("--experiment", "word2vec.py", "--out", "run", "--stop-after", 3)
    assert "--resume run --experiment word2vec.py" in ended.err
    Path("imported").unlink()


@pytest.mark.parametrize("inside", [True, False])
def test_the_commands_that_a_run_prints_find_a_file_in_another_folder(cli, monkeypatch, inside):
    file = Path("my code", "own.py")
    file.parent.mkdir()
    file.write_text(SOURCE)
    if not inside:
        file = file.resolve()
        Path("work").mkdir()
        monkeypatch.chdir("work")
    ended = cli("--experiment", file, "--out", "run", "--stop-after", 3)
    words = shlex.split(ended.err.rpartition("Go on with")[2])
    assert words == ["--resume", "run", "--experiment", str(file)] and cli(*words).code == 0
    assert f"--experiment '{file}'" in html.unescape(Path("run/report.html").read_text())


def test_a_run_never_runs_a_file_that_the_user_does_not_name(cli, paused):
    shutil.copy("word2vec.py", "run")
    for words in ["--resume", "run"], ["--predict", "run"], ["--config", "run/config.json"]:
        ended = cli(*words)
        assert ended.code == 2 and "--experiment PATH/word2vec.py" in ended.err
    ended = cli("--resume", "run", "--experiment", "word2vec")
    assert ended.code == 2 and "for word2vec.py, not word2vec" in ended.err
    assert not Path("imported").exists()

    Path("word2vec.py").write_text(SOURCE + "# changed")
    ended = cli("--resume", "run", "--experiment", "word2vec.py")
    assert ended.code == 0 and "word2vec.py has changed" in ended.err
    with pytest.raises(wordlab.InputError, match="runs no code"):
        wordlab.load("run")
    assert wordlab.load("run", "word2vec.py").weights("line")["params"]["kernel"].shape == (3, 1)


@pytest.mark.parametrize("link", ["line", "line/checkpoints", "line/tensorboard", ".lock"])
def test_a_resume_writes_and_deletes_nothing_through_a_link(cli, paused, link):
    Path("run", link).rename("outside")
    Path("run", link).symlink_to(Path("outside").resolve())
    before = {path: path.lstat().st_mtime_ns for path in Path().glob("outside/**/*")}
    ended = cli("--resume", "run", "--experiment", "word2vec.py")
    assert ended.code == 2 and f"{Path('run', link)} is a link" in ended.err
    assert {path: path.lstat().st_mtime_ns for path in Path().glob("outside/**/*")} == before


def test_a_stored_config_cannot_choose_the_folder_or_move_the_cursor(cli, paused):
    saved = json.loads(Path("run/config.json").read_text())
    saved["settings"]["out"] = "elsewhere"
    Path("config.json").write_text(json.dumps(saved))
    assert cli("--config", "config.json", "--experiment", "word2vec.py").code == 0
    assert Path("runs/word2vec_py/report.html").exists() and not Path("elsewhere").exists()

    Path("config.json").write_text(json.dumps(saved | {"experiment": "\x1b[2J\r\x9b.py"}))
    assert r"\x1b[2J\r\x9b.py" in cli("--config", "config.json").err


def test_a_run_comes_back_from_its_backup_even_if_the_last_copy_was_cut_short(cli):
    Path("own.py").write_text(SOURCE)
    words = "--experiment", "own.py", "--out", "run", "--backup", "drive", "--backup-minutes", 0
    cli(*words[:3], "unbroken")
    assert cli(*words, "--stop-after", 4).code == 0  # copied at step 3, and at the pause
    shutil.rmtree("run")
    Path("drive/backup-1.zip").write_bytes(Path("drive/backup-1.zip").read_bytes()[:-99])
    ended = cli(*words)
    assert "Restored run from drive/backup-0.zip" in ended.err
    assert Path("run/metrics.jsonl").read_text() == Path("unbroken/metrics.jsonl").read_text()

    shutil.rmtree("run")
    assert "already finished" in cli(*words).err and Path("run/report.html").exists()
    assert sorted(path.name for path in Path("drive").iterdir()) == ["backup-0.zip", "backup-1.zip"]
    cli(*words[:3], "other", "--rate", 0.1, "--stop-after", 0)
    ended = cli(*words[:3], "other", "--rate", 0.1, "--backup", "drive")
    assert ended.code == 2 and "of another run" in ended.err


def test_a_sweep_over_seeds_gives_the_paired_t_test(cli):
    Path("own.py").write_text(SOURCE)
    sweep = "--sweep", "rate=0.01,0.3", "--seeds", 3, "--members", "vmap"
    assert "lowest validation_loss" in cli("--experiment", "own.py", *sweep, "--out", "run").err
    members = json.loads(Path("run/result.json").read_text())["members"]
    losses = [member["metrics"]["validation_loss"] for member in members]
    test = ttest_rel(losses[3:], losses[:3])
    wanted = [sum(losses[3:]) / 3, *test.confidence_interval(), test.pvalue]
    assert cli("--compare", "run/settings/1", "run/settings/2", "--output", "both.csv").code == 0
    for name in "run/ablation.csv", "both.csv":
        baseline, row = pd.read_csv(name).query("metric == 'validation_loss'").itertuples()
        found = [row.mean, row.difference_low, row.difference_high, row.p_value]
        assert found == pytest.approx(wanted) and pd.isna(baseline.difference)
    assert all(Path(f"run/ablation.{kind}").stat().st_size for kind in ("md", "tex"))
    assert "Ablation" in Path("run/report.html").read_text()


def test_tables_pair_by_seed_and_keep_text_as_text():
    def variant(name, scores):
        members = [{"seed": seed, "metrics": {"f_1": x}} for seed, x in scores.items()]
        return Variant({"cell": name}, members)

    table = Ablation([variant("a|b", {0: 9.0, 1: 2.0, 2: 4.0}), variant("5%", {1: 1.0, 2: 2.0})])
    table.write(Path("t.md"))
    table.write(Path("t.tex"))
    # The differences are -1 and -2, and t is 12.706 with one degree of freedom.
    assert r"| a\|b | 3 | 5.000 ± 8.957 |  |  |" in Path("t.md").read_text()
    assert (
        r"5\% & 2 & 1.500 $\pm$ 6.353 & $-$1.500 $\pm$ 6.353 & 0.205 \\"
        in Path("t.tex").read_text()
    )
    assert r"f\_1" in Path("t.tex").read_text()


def with_arguments(arguments):
    Path("own.py").write_text(SOURCE.replace('stage="line"', f'stage="line", {arguments}'))
    return "--experiment", "own.py", "--out", "run"


@pytest.mark.slow
def test_a_stated_mode_ranks_a_sweep_also_when_it_is_resumed(cli):
    words = with_arguments(
        'evaluate=lambda v: {"gap": config.rate}, monitor="validation_gap", mode="min"'
    )
    assert cli(*words, "--sweep", "rate=0.3,0.01", "--members", "vmap").code == 0
    Path("run/result.json").unlink()  # as if it was killed after its last setting
    assert "lowest validation_gap" in cli("--experiment", "own.py", "--resume", "run").err
    assert pd.read_csv("run/sweep.csv")["rate"].tolist() == [0.01, 0.3]


@pytest.mark.slow
def test_a_sweep_ranks_by_the_hosts_metric_and_writes_one_table(cli):
    words = with_arguments(
        'evaluate=lambda v: {"sum": v["params"]["bias"].sum() - 9 * config.rate},'
        ' on_record=lambda record: print("record", config.rate)'
    )
    ended = cli(*words, "--sweep", "rate=0.3,0.01,1e30", "--seeds", 2, "--members", "vmap")
    assert [ended.out.count(f"record {rate}\n") for rate in (0.3, 0.01)] == [4, 4], ended.err
    table, result = pd.read_csv("run/sweep.csv"), json.loads(Path("run/result.json").read_text())
    assert table[["rate", "rank", "seeds"]].fillna(0).to_numpy().tolist() == [
        [0.01, 1, 2], [0.3, 2, 2], [1e30, 0, 0],
    ]  # fmt: skip
    seeds = pd.DataFrame([member["metrics"] for member in result["members"][2:4]])
    assert list(seeds) == ["validation_sum", "loss", "validation_loss"]
    for name, scores in seeds.items():
        found = table.loc[0, [name, f"{name}_std"]].tolist()
        assert found == pytest.approx([scores.mean(), scores.std()])
        assert " ± ".join(with_spread(*found)) in Path("run/report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ('folder="x"', 2, "--out"),
        ('backup="drive"', 2, "--backup drive"),
        ('parallel="vmap"', 2, '"jit" or "pmap"'),
        ('parallel="pmap", progress=False, stop_after=2', 0, "Paused at step 2"),
    ],
)
def test_run_fit_follows_an_argument_of_fit_or_names_its_flag(cli, arguments, code, said):
    ended = cli(*with_arguments(arguments))
    assert ended.code == code and said in ended.err


def test_an_experiments_own_field_named_shard_stays_a_setting(cli):
    source = SOURCE.replace("    rate: float", "    shard: int = 0\n    rate: float")
    Path("own.py").write_text(
        source.replace("    def loss", "    assert not run.placement.shard\n\n    def loss")
    )
    words = "--experiment", "own.py", "--out", "run", "--stop-after", 0
    assert cli(*words, "--shard", 3).code == 0
    assert json.loads(Path("run/config.json").read_text())["settings"]["shard"] == 3
    assert "--shard was 3, not 4" in cli(*words, "--shard", 4).err
