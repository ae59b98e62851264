"""What users stored and wrote with a release keeps working. `fixtures/make_release.py` pins one."""

import importlib
import json
import shutil
from pathlib import Path

import pytest

import experiments
from tests.fixtures.make_release import flags, methods, outputs

PINNED = sorted(Path(__file__).parent.glob("fixtures/release-*/*/config.json"))
RUNS = [path.parent for path in PINNED if path.with_name("result.json").exists()]
every_run = pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}/{run.name}")


def released(run):
    return json.loads(run.with_suffix(".json").read_text())


def assert_keeps_flags(cls, before):
    now = json.loads(json.dumps(flags(cls)))
    if "precision" in before:  # on the CPU, auto is float32
        assert now["precision"] == "auto"
        now["precision"] = "float32"
    assert {name: now[name] for name in before} == before


def test_every_released_experiment_is_pinned():
    assert len({released(run)["experiment"] for run in RUNS}) >= 11


@every_run
def test_a_paused_run_resumes_to_the_released_history_and_outputs(run, cli):
    shutil.copytree(run.parent, ".", dirs_exist_ok=True)
    ended, before = cli("--resume", run.name), released(run)
    assert ended.code == 0 and "damaged" not in ended.err, ended.err

    # Machines round differently. Another dropout mask or batch is a hundred times as far off.
    history = map(json.loads, Path(run.name, "metrics.jsonl").read_text().splitlines())
    for now, then in zip(history, before["history"], strict=True):
        for name in ("stage", "settings"):
            assert now.pop(name, None) == then.pop(name, None)
        assert {name: now[name] for name in then} == pytest.approx(then, rel=2e-4, abs=2e-6)
    metrics = json.loads(Path(run.name, "result.json").read_text())["metrics"]
    scores = {k: v for k, v in before["metrics"].items() if not k.endswith("second")}
    assert before["metrics"].keys() <= metrics.keys()
    assert {name: metrics[name] for name in scores} == pytest.approx(scores, rel=2e-3)
    assert before["outputs"].items() <= outputs(Path(run.name)).items()

    model = experiments.load(run.name)
    found = methods(model)
    for name, parameters in before["model"].items():
        assert found[name] is parameters or found[name][: len(parameters)] == parameters
    assert_keeps_flags(model.Request, before["predict_flags"])


@every_run
def test_released_flags_keep_their_names_and_defaults(run):
    before = released(run)
    module = importlib.import_module(f"experiments.{before['experiment']}")
    assert_keeps_flags(module.Config, before["flags"])
    assert callable(module.run)


def test_released_names_import(bert_folder):
    from experiments.bert import load_checkpoint
    from research.algorithms.estimators import LabelPropagation, LabelSpreading, PoissonLearning

    with pytest.raises(experiments.InputError, match="not a run"):
        experiments.load(".")
    assert issubclass(experiments.InputError, ValueError)
    assert issubclass(experiments.TrainingError, RuntimeError)
    encoder = load_checkpoint(name=bert_folder)
    assert encoder.embed(texts=["a box"]).shape == (1, 16)
    filled = encoder.fill_mask(texts=["a [MASK]"], top=2)
    assert list(filled.columns) == ["text", "mask", "word", "probability"] and len(filled) == 2
    points = [[0.0], [0.1], [5.0], [5.1]]
    for estimator in (LabelSpreading, LabelPropagation, PoissonLearning):
        fitted = estimator(kernel="rbf", width=2.0).fit(points, [0, -1, 1, -1])
        assert fitted.transduction_.tolist() == [0, 0, 1, 1]
