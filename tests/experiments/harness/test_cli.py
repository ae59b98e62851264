import json
import os
import resource
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import pytest

from wordlab.experiments import text_classifier
from wordlab.experiments.harness.cli import main
from wordlab.experiments.harness.report import command
from wordlab.research.train.checkpoint import Checkpoints

LAUNCH = [sys.executable, str(Path(__file__).parents[3] / "launch.py")]


def result(run):
    return json.loads(Path(run, "result.json").read_text())


def contents(folder):
    return {p: (p.read_bytes(), p.stat().st_mtime) for p in Path(folder).rglob("*") if p.is_file()}


def test_the_list_imports_nothing_heavy():
    ended = subprocess.run(
        [LAUNCH[0], "-X", "importtime", LAUNCH[1], "--list"], capture_output=True
    )
    assert b"text_classifier " in ended.stdout
    assert b"numpy" not in ended.stderr and b"argparse" in ended.stderr


def test_help_lists_an_experiments_flags(cli):
    ended = cli("--experiment", "text_classifier", "--help")
    assert ended.code == 0 and "--hidden-size" in ended.out and "--stop-after" in ended.out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--experiment text_clasifier", "Did you mean text_classifier?"),
        ("--experiment text_classifier --epoch 3", "Unknown flag --epoch. Did you mean --epochs?"),
        ("--experiment text_classifier --epochs many", "--epochs"),
        ("--experiment text_classifier --dropout 1.5", "--dropout cannot be 1.5"),
        ("--experiment text_classifier --learning-rate nan", "--learning-rate cannot be nan"),
        ("--resume nowhere", "nowhere is not a run"),
        ("--config nothing.json", "nothing.json does not exist"),
        ("--data a.csv", "--experiment NAME"),
    ],
)
def test_a_mistake_exits_2_with_its_cause(cli, words, message):
    ended = cli(*words.split())
    assert ended.code == 2 and message in ended.err
    assert not list(Path().iterdir())


@pytest.mark.skipif(jax.default_backend() == "tpu", reason="this machine has a TPU")
def test_an_absent_device_is_refused(cli, small):
    ended = cli(*small, "--device", "tpu")
    assert ended.code == 2 and ".[tpu]" in ended.err


def test_a_folder_that_holds_something_else_is_left_alone(cli, small):
    Path("mine").mkdir()
    Path("mine/thesis.txt").write_text("years of work")
    before = contents("mine")
    for out in ("mine", "mine/thesis.txt"):
        ended = cli(*small, "--out", out)
        assert ended.code == 2 and "not a run" in ended.err
    assert contents("mine") == before


def test_a_refused_first_attempt_leaves_the_folder_usable(cli, small):
    assert "--min-count" in cli(*small, "--out", "run", "--min-count", 10_000).err
    assert cli(*small, "--out", "run", "--max-minutes", 0).code == 0
    assert result("run")["status"] == "paused"
    assert "--resume run" in cli("--predict", "run", "--input", "a.txt", "--output", "b.csv").err


@pytest.mark.slow
def test_the_same_command_resumes_and_another_is_refused(cli, small, reviews):
    Path("data.csv").write_bytes(reviews.read_bytes())
    words = [*small, "--data", "data.csv", "--out", "run"]
    assert cli(*words, "--dropout", 0.1, "--stop-after", 7).code == 0
    first, before = result("run"), contents("run")
    for other in (["--dropout", 0.2], []):
        ended = cli(*words, *other)
        assert ended.code == 2 and "--dropout was 0.1" in ended.err
    assert contents("run") == before

    assert cli(*words, "--dropout", 0.1).code == 0
    assert result("run")["status"] == "finished"
    assert all(result("run")["seconds"][name] > spent for name, spent in first["seconds"].items())

    before = contents("run")
    assert cli(*words, "--dropout", 0.1).code == 0
    Path("data.csv").write_bytes(reviews.read_bytes() + b"one more,Good\n")
    assert "The data is not what" in cli(*words, "--dropout", 0.1).err
    Path("data.csv").unlink()
    assert cli("--resume", "run").code == 0
    assert contents("run") == before


@pytest.mark.slow
def test_saved_settings_and_vocabulary_outlive_a_change_of_defaults(cli, small, monkeypatch):
    cli(*small, "--out", "unbroken")
    cli(*small, "--out", "run", "--stop-after", 7)
    monkeypatch.setattr(text_classifier.Config, "tuned", lambda self: {"filter_sizes": (7,)})
    monkeypatch.setattr(
        "wordlab.research.tasks.classification.pipeline.most_common", lambda *_: ["other"]
    )
    assert cli(*small, "--out", "run").code == 0
    assert result("run")["params_sha256"] == result("unbroken")["params_sha256"]


@pytest.mark.slow
def test_saved_settings_seeds_and_a_comparison(cli, small):
    cli(*small, "--out", "one", "--seed", 1)
    assert cli("--config", "one/config.json", "--seed", 0, "--seeds", 2, "--out", "two").code == 0
    members = result("two")["members"]
    assert [member["seed"] for member in members] == [0, 1]
    assert members[1]["metrics"] == result("one")["metrics"]

    ended = cli("--compare", "one", "two")
    assert ["--seeds", "1", "2"] in [line.split() for line in ended.out.splitlines()]
    assert Path("comparison.html").read_text().count("<img") == 4


def test_the_reports_command_gives_the_same_settings(cli, reviews):
    config = text_classifier.Config(data=reviews, lowercase=False, filter_sizes=(2, 3), seed=4)
    assert cli(*shlex.split(command(config))[2:], "--out", "run", "--stop-after", 0).code == 0
    saved = json.loads(Path("run/config.json").read_text())["settings"]
    assert text_classifier.Config(**saved) == config


def test_a_nan_loss_is_reported_without_a_traceback(cli, small):
    ended = cli(*small, "--out", "run", "--learning-rate", 1e30)
    assert ended.code == 1 and "NaN" in ended.err


@pytest.mark.slow
def test_signals_and_a_kill_change_no_bit(cli, small, monkeypatch):
    if hasattr(os, "sched_getaffinity"):  # the simulated devices give this process four threads
        monkeypatch.setenv("PJRT_NPROC", str(max(4, len(os.sched_getaffinity(0)))))
    words = [*small, "--epochs", "15", "--patience", "15"]
    main([*words, "--out", "unbroken"])
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it

    def latest():
        names = [path.name for path in Path("run/checkpoints").glob("*")]
        return max((int(name) for name in names if name.isdecimal()), default=0)

    for number, code in ((signal.SIGINT, 130), (signal.SIGTERM, -15), (signal.SIGKILL, -9)):
        start = latest()
        with subprocess.Popen([*LAUNCH, *words, "--out", "run"], stderr=subprocess.PIPE) as process:
            while latest() == start and process.poll() is None:
                time.sleep(0.005)
            process.send_signal(signal.SIGSTOP)
            second = cli("--resume", "run")
            process.send_signal(number)
            process.send_signal(signal.SIGCONT)
            assert b"Traceback" not in process.stderr.read()
        assert process.returncode == code
        assert second.code == 2 and "in use by another process" in second.err
        assert result("run")["status"] == "paused"

    assert cli("--resume", "run").code == 0
    assert result("run")["params_sha256"] == result("unbroken")["params_sha256"]
    assert Path("run/metrics.jsonl").read_text() == Path("unbroken/metrics.jsonl").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("room", [0, 20_000])
def test_a_full_disk_is_a_clear_error_and_leaves_the_checkpoint_whole(cli, small, room):
    """A limit on the size of files stands in for it: for any file, or only for the weights."""
    cli(*small, "--out", "run", "--stop-after", 7)
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))
    try:
        ended = cli("--resume", "run")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert ended.code and "space" in ended.err and "Traceback" not in ended.err
    assert Checkpoints(Path("run")).latest().note["step"] == result("run")["step"] == 7
    assert not list(Path("run").glob(".partial-*"))
