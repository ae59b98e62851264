"""The programs in examples/, at a tiny size."""

import ast
import json
import os
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import wordlab
from wordlab.train import load_weights

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
FILLER = ["the", "it", "was", "a", "thing", "very", "box", "came"]
TELLING = [["great", "lovely", "superb"], ["awful", "broken", "poor"]]


def reviews(labels, rng):
    """One word of each tells its class."""
    return [" ".join([*rng.choice(FILLER, 5), rng.choice(TELLING[label])]) for label in labels]


def history(folder):
    return list(map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines()))


@pytest.mark.parametrize("name", ["alibi.py", "frozen_encoder.py", "nnx_pmap.py"])
def test_an_example_imports_only_public_names(name):
    assert f"(../examples/{name})" in (ROOT / "docs/training.md").read_text("utf-8")
    public = {"wordlab": wordlab}
    public |= {f"wordlab.{x}": getattr(wordlab, x) for x in ("algorithms", "data", "harness")}
    public |= {f"wordlab.{x}": getattr(wordlab, x) for x in ("models", "train")}
    ours = ("wordlab", "research", "experiments")
    for node in ast.walk(ast.parse((EXAMPLES / name).read_bytes())):
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith(ours) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith(ours):
            assert {alias.name for alias in node.names} <= set(public[node.module].__all__)
        elif isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_")


def test_the_windows_predict_every_token_but_the_first_once():
    windows = runpy.run_path(EXAMPLES / "alibi.py")["windows"]
    for tokens in range(2, 12):
        stream = np.arange(1, tokens + 1)
        inputs, targets = windows(stream, 4)
        assert targets[targets > 0].tolist() == stream[1:].tolist() and targets[-1].any()
        assert inputs[targets > 0].tolist() == stream[:-1].tolist()


@pytest.mark.slow
def test_alibi_and_rotary_are_compared_in_a_table(cli):
    """Each line is one of 8 words and then a word that follows from it, three times over."""
    lines = np.random.default_rng(0).integers(0, 8, (400, 3))
    texts = [" ".join(f"{FILLER[i]} {FILLER[i]}s" for i in line) for line in lines]
    Path("lines.txt").write_text("\n".join(texts))
    sizes = "--width 16 --window 8 --long-window 32 --steps 80 --learning-rate 0.02 --seeds 2"
    words = "--data lines.txt --sweep positions=rotary,alibi --out run"
    ended = cli("--experiment", EXAMPLES / "alibi.py", *sizes.split(), *words.split())
    assert ended.code == 0, ended.err
    table = pd.read_csv("run/sweep.csv").set_index("positions")
    least = 8 ** (3 / 7)  # a model that saw the next word would be below it
    for name in "validation_perplexity", "test_perplexity", "test_long_perplexity":
        assert table[name].between(0.9 * least, 5).all() and (table[f"{name}_std"] > 0).all()
        assert table[name]["alibi"] != table[name]["rotary"]
    assert (table["test_long_perplexity"] != table["test_perplexity"]).all()
    assert "alibi" in Path("run/ablation.tex").read_text()


@pytest.mark.slow
def test_the_frozen_encoder_stays_and_its_head_learns(bert_folder, capsys):
    rng = np.random.default_rng(0)
    first, second = rng.integers(0, 2, (2, 400))
    pairs = {"text": reviews(first, rng), "other": reviews(second, rng)}
    scores = 4 * (first == second) + rng.random(400)
    pd.DataFrame({**pairs, "label": scores}).to_csv("pairs.csv", index=False)
    main = runpy.run_path(EXAMPLES / "frozen_encoder.py")["main"]
    main(
        "pairs.csv",
        "other",
        str(bert_folder),
        Path("run"),
        epochs=60,
        evaluate_every=30,
        learning_rate=0.05,
    )

    untuned, tuned = map(float, re.findall(r"tuned: (\S+)", capsys.readouterr().out))
    assert tuned > max(untuned + 0.3, 0.6)
    records = history("run")
    best = max(records, key=lambda record: record["validation_spearman"])
    assert best["step"] < records[-1]["step"] < 600
    given = wordlab.load_checkpoint(bert_folder).without_heads().variables["params"]
    kept = load_weights("run")["params"]["encoder"]
    jax.tree.map(np.testing.assert_array_equal, given, {name: kept[name] for name in given})


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGKILL")
def test_the_nnx_classifier_is_killed_on_four_devices_and_resumes_on_one():
    def command(devices, flags=""):
        words = f"--data reviews.csv --out run --width 16 --steps 200 {flags}".split()
        env = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
        ended = subprocess.run(
            [sys.executable, EXAMPLES / "nnx_pmap.py", *words],
            env=env | {"PYTHONPATH": str(ROOT)},
            capture_output=True,
            text=True,
        )
        return ended, list(map(int, re.findall(rf"Step (\d+) on {devices} ", ended.stdout)))

    labels = [0, 1] * 150
    texts = reviews(labels, np.random.default_rng(0))
    pd.DataFrame({"text": texts, "label": labels}).to_csv("reviews.csv")
    killed, before = command(4, "--kill-at 100")
    assert killed.returncode == -signal.SIGKILL and before == [20, 40, 60, 80, 100], killed.stderr
    resumed, after = command(1)
    assert resumed.returncode == 0, resumed.stderr
    assert after[0] in (80, 100) and after[-1] == 200  # the last save may have been cut short
    assert [record["step"] for record in history("run")] == list(range(20, 201, 20))
    assert float(re.search(r"Test accuracy: ([\d.]+)", resumed.stdout)[1]) > 0.95
    assert load_weights("run")["norm"]["mean"].any()
