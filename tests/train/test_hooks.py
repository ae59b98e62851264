"""What `fit` calls on the host: metrics, watchers, the bar and the backup."""

import inspect
import io
import json
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import spearmanr

from wordlab import InputError
from wordlab.experiments.harness.run import FolderRun
from wordlab.harness import Run
from wordlab.research.train.ensemble import Ensemble
from wordlab.research.train.job import Job
from wordlab.research.train.loop import Control, train
from wordlab.research.train.sharding import Placement
from wordlab.research.train.stopping import Monitor
from wordlab.train import Algorithm, Settings, Stopping, fit, load_weights

COUNTING = Algorithm(
    init=lambda state, fixed: state._replace(params=jnp.float32(state.key[1])),
    step=lambda state, batch, fixed: (state._replace(params=state.params + 1), {"loss": (1, 1)}),
    evaluate=lambda state, batch, fixed: {"validation_loss": (state.params, 1)},
)
"""Its weight is the seed plus the step."""


def near_six(weight):
    return {"other": np.float32(1), "near": -jnp.abs(weight - 6)}


def trained(**changes):
    stopping = {"evaluate": near_six, "monitor": "validation_near", "mode": "max", "patience": 2}
    return fit(COUNTING, **{"steps": 20, "evaluate_every": 2, **stopping, **changes})


def failing_at(weight, error):
    def hook(*given):
        if given[-1] == weight:
            raise error
        return near_six(given[-1])

    return hook


@pytest.mark.parametrize("how", [{}, {"vectorize": True}, {"parallel": "pmap"}], ids=str)
def test_each_seed_stops_on_its_own_host_metric(how):
    seen = []
    fitted = trained(seeds=[0, 2], on_evaluate=lambda *given: seen.append(given), **how)
    assert (fitted.step, fitted.kept_steps, fitted.weights) == (10, [6, 4], [6, 6])
    assert list(fitted.metrics[0].items()) == [
        ("validation_near", 0), ("validation_other", 1), ("loss", 1), ("validation_loss", 6),
    ]  # fmt: skip
    assert seen == [(record, record["seed"] + record["step"]) for record in fitted.history]


def test_a_host_metric_needs_no_validation_batches_and_goes_with_settings():
    settings = Settings(4, 2, validation=[])
    fitted = fit(COUNTING, settings=settings, evaluate=lambda x: {"validation_x": x})
    assert [record["validation_x"] for record in fitted.history] == [2, 4]


@pytest.mark.parametrize(
    ("scores", "kept"), [([np.nan, 1, np.inf, None], 4), ([np.nan, np.nan], 4), ([0, 0, 0], 2)]
)
def test_a_metric_that_is_not_finite_is_no_improvement(scores, kept, caplog):
    left = iter(scores)
    fitted = trained(evaluate=lambda _: {"near": next(left)})
    assert (fitted.step, fitted.weights) == (2 * len(scores), [kept])
    json.dumps(fitted.history, allow_nan=False)
    assert caplog.text.count("validation_near is NaN") == any(scores)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (0.5, "must return a dictionary"),
        ({"near": np.ones(2)}, "one number for near"),
        ({"near": "0.5"}, "one number for near"),
        ({"near": spearmanr([1, 2, 3], [1, 3, 2])}, r"Take its \.statistic"),
        ({"loss": 1}, "validation_loss exists already"),
        ({"neer": 1}, "no metric validation_near.*validation_neer"),
    ],
)
def test_a_wrong_result_is_refused_before_training(result, message):
    weights = []
    with pytest.raises(InputError, match=message):
        trained(evaluate=lambda weight: weights.append(weight) or result)
    assert weights == [0]


@pytest.mark.parametrize("changes", [{"monitor": "near"}, {"evaluate": None}])
def test_a_monitor_that_nothing_gives_is_refused_before_training(changes, capsys):
    with pytest.raises(InputError, match="no metric .*near.*evaluate="):
        trained(progress=True, **changes)
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("hook", "step", "error"),
    [("evaluate", 4, ZeroDivisionError), ("on_evaluate", 10, KeyboardInterrupt)],
)
def test_an_exception_in_a_hook_loses_no_step(hook, step, error, capsys):
    options = {"folder": "run", "save_every": 100}
    with pytest.raises(error, match=f"Step {step} is saved"):
        trained(**options, **{hook: failing_at(step, error())})
    resumed, whole = trained(**options, progress=True), trained()
    assert capsys.readouterr().err.startswith(f"training {step}/20: loss 1, validation_near")
    assert (resumed.sha256, resumed.history) == (whole.sha256, whole.history)
    assert trained(**options, evaluate=failing_at(10, error())).weights == [load_weights("run")]


def test_settings_in_one_vmap_keep_their_own_hooks_through_a_failure():
    def swept(*hooks):
        stopping = Stopping(Monitor("validation_near", True), 1)
        each = [Settings(12, 2, save_every=99, stopping=stopping, evaluate=x) for x in hooks]
        jobs = [Job(COUNTING, None, None, x, Path(str(n))) for n, x in enumerate(each)]
        return train(Ensemble(jobs, Placement(members="vmap"), 2), Control())

    with pytest.raises(ZeroDivisionError):
        swept(lambda x: {"near": -x}, failing_at(4, ZeroDivisionError()))
    first, second = swept(None, near_six)
    assert (first.step, first.weights, second.step, second.weights) == (4, [2], 8, [6])
    assert [record["validation_loss"] for record in second.history] == [2, 4, 6, 8]


def test_an_interrupt_saves_and_backs_up_and_the_backup_alone_resumes(capsys):
    def interrupt(record):
        if record["step"] == 3:
            signal.raise_signal(signal.SIGINT)

    options = {"backup": "drive/run", "log_every": 1}
    with pytest.raises(KeyboardInterrupt, match="Step 3 is saved"):
        trained(folder="run", on_record=interrupt, **options)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert not capsys.readouterr().err
    shutil.rmtree("run")
    with pytest.raises(InputError, match=r"zip holds another training: steps was 20.*backup="):
        trained(folder="run", steps=30, **options)
    assert not Path("run").exists()

    resumed = trained(progress=True, **options)
    first, *_, last = capsys.readouterr().err.splitlines()
    assert first.startswith("training 3/20") and last.startswith("training 10/20")
    assert resumed.history == trained(log_every=1).history
    archives = {path: path.read_bytes() for path in Path("drive/run").iterdir()}
    assert trained(folder="run", **options).weights == [load_weights("run")] == [6]
    assert {path: path.read_bytes() for path in Path("drive/run").iterdir()} == archives


def test_a_notebook_gets_one_output_that_is_replaced(monkeypatch, capsys):
    shown = []
    output = SimpleNamespace(update=lambda data, raw: shown.append(data["text/plain"]))
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setitem(
        sys.modules, "IPython.display", SimpleNamespace(display=lambda *_, **__: output)
    )
    trained(progress=True, seeds=[0, 2], patience=9)
    assert shown[-1].startswith(f"training {'█' * 20} 20/20 loss 1, validation_near -15,")
    assert capsys.readouterr() == ("", "")


def test_a_terminal_gets_a_bar_and_printed_records_stay_on_standard_output(monkeypatch, capsys):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    trained(progress=True, on_record=print)
    assert "10/20" in terminal.getvalue() and "\x1b[" in terminal.getvalue()
    assert len(capsys.readouterr().out.splitlines()) == 5


@pytest.mark.parametrize("run", [Run, FolderRun])
def test_fit_and_run_fit_take_the_same_arguments(run):
    ours, theirs = (inspect.signature(function).parameters for function in (fit, run.fit))
    assert ours.keys() == theirs.keys() - {"self", "stage"}


HOST = """
import sys
import jax, jax.numpy as jnp
from wordlab.research.train import hosts
from wordlab.research.train.fit import fit
from wordlab.research.train.state import Algorithm

hosts.initialize(sys.argv[1], 2, host := int(sys.argv[2]), 120)
algorithm = Algorithm(
    lambda state, fixed: state._replace(params=jnp.float32(0)),
    lambda state, batch, fixed: (state._replace(params=state.params + 1), {}),
)
for evaluate in (
    lambda x: {"near": 1 / (int(x) - 4 * host) - 9},
    lambda x: {"near": x / 7 if host else -abs(x - 6)},
):
    try:
        fitted = fit(
            algorithm, steps=20, evaluate=evaluate, monitor="validation_near", mode="max",
            patience=1, folder="run", devices=jax.devices(),
        )
        print("ended", fitted.step, fitted.kept_steps)
    except Exception as error:
        print("failed", type(error).__name__, *error.__notes__)
"""


@pytest.mark.slow
def test_hosts_fail_together_and_stop_on_the_first_ones_metric():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        command = sys.executable, "-c", HOST, f"127.0.0.1:{probe.getsockname()[1]}"
    pair = [subprocess.Popen([*command, n], stdout=subprocess.PIPE, text=True) for n in "01"]
    try:
        for process, error in zip(pair, ("TrainingError", "ZeroDivisionError"), strict=True):
            said = process.communicate(timeout=200)[0]
            assert f"failed {error} Step 4 is saved" in said and "ended 8 [6]" in said
    finally:
        for process in pair:
            process.kill()
