import gzip
import json
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

from wordlab import InputError, load
from wordlab.experiments.harness import invocation
from wordlab.research.train import devices
from wordlab.research.train.history import read_history

LAUNCH = [sys.executable, str(Path(__file__).parents[3] / "launch.py")]


@pytest.fixture(scope="module")
def alone(small, tmp_path_factory):
    from wordlab.experiments.harness.cli import main

    main([*small, "--out", str(out := tmp_path_factory.mktemp("alone")), "--profile"])
    return out


def assert_like(run, alone):
    assert read_history(Path(run)) == [pytest.approx(r, abs=1e-3) for r in read_history(alone)]
    scores = [load(own).predict_proba(["a great box", "it came broken"]) for own in (run, alone)]
    np.testing.assert_allclose(*scores, atol=1e-3)


@pytest.mark.slow
def test_a_run_moves_from_pmap_to_a_mesh(cli, small, alone, on_devices):
    on_devices(4)
    assert cli(*small, "--out", "run", "--parallel", "pmap", "--stop-after", 30).code == 0
    assert len(json.loads(Path("run/config.json").read_text())["devices"]) == 4
    on_devices(3)
    assert cli("--resume", "run").code == 0
    assert_like("run", alone)


def test_the_profile_shows_steps(alone):
    (trace,) = alone.glob("profile/**/perfetto_trace.json.gz")
    names = [
        event.get("name", "")
        for event in json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    ]
    assert any("dot" in name or "fusion" in name for name in names)
    assert list(alone.glob("profile/plugins/profile/*/*.xplane.pb"))


def hosts(words, numbers):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        where = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--hosts", "2"]
    return [
        subprocess.Popen(
            [*LAUNCH, *words, *where, "--host-id", str(n)], stderr=subprocess.PIPE, text=True
        )
        for n in numbers
    ]


@pytest.mark.slow
def test_two_hosts_match_one_after_a_kill(small, alone):
    first, second = pair = hosts([*small, "--out", "run"], [0, 1])
    try:
        while not Path("run/checkpoints").exists() or not any(
            p.name.isdecimal() for p in Path("run/checkpoints").iterdir()
        ):
            assert first.poll() is None, first.stderr.read()
            time.sleep(0.005)
        second.kill()
        with suppress(subprocess.TimeoutExpired):  # it may be waiting in the middle of a save
            assert "another host" in first.communicate(timeout=3)[1]
        first.kill()
        first.wait()
        assert not Path("run/result.json").exists()
        for process in (pair := hosts(["--resume", "run"], [0, 1])):
            error = process.communicate(timeout=200)[1]
            assert process.returncode == 0, error
    finally:
        for process in pair:
            process.kill()
    assert_like("run", alone)


@pytest.mark.slow
def test_a_host_that_never_joins_is_an_error_in_bounded_time(small):
    (lonely,) = hosts([*small, "--out", "run", "--join-seconds", "1"], [0])
    assert "Not every host joined" in lonely.communicate(timeout=100)[1]
    assert lonely.returncode == 2 and not Path("run").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--hosts 2", "--coordinator HOST:PORT"),
        ("--coordinator 127.0.0.1:1 --hosts 2 --host-id 2", "counts from 0"),
    ],
)
def test_hosts_are_named_in_full(cli, small, words, message):
    ended = cli(*small, *words.split())
    assert ended.code == 2 and message in ended.err


def test_running_out_of_memory_names_the_flags_and_frees_the_folder(cli, small, monkeypatch):
    monkeypatch.setattr(
        invocation, "train", lambda *_: jnp.ones((2**24, 2**24)).block_until_ready()
    )
    ended = cli(*small, "--out", "run")
    assert ended.code == 2 and "out of memory" in ended.err and "--batch-size" in ended.err
    assert not Path("run/config.json").exists()


@pytest.mark.parametrize(
    ("cause", "remedy"),
    [
        ("'tpu': The TPU is already in use by pid 7", "notebook.*restart"),
        ("'tpu': UNKNOWN: open(/dev/vfio/0): Device or resource busy", "notebook.*restart"),
        ("'tpu': Internal error when accessing libtpu multi-process lockfile", "notebook.*restart"),
        ("'cuda': CUDA-capable device(s) is/are busy or unavailable", "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_a_busy_accelerator_is_explained(monkeypatch, cause, remedy):
    def busy(kind):
        raise RuntimeError(f"Unable to initialize backend {cause}")

    monkeypatch.setattr("jax.devices", busy)
    with pytest.raises(InputError, match=remedy), devices.using("cpu"):
        pass


def test_the_protobuf_clash_is_explained(cli, monkeypatch):
    Path("tensorflow_datasets.py").write_text("raise type('VersionError', (Exception,), {})")
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "tensorflow_datasets", raising=False)
    ended = cli("--experiment", "text_classifier", "--data", "tfds:imdb_reviews", "--data-dir", ".")
    assert ended.code == 2 and "--upgrade protobuf" in ended.err
