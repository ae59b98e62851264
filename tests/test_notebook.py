"""The Colab notebook in a real kernel, with a stand-in for Colab and simulated devices."""

import ast
import importlib
import json
import os
import re
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
CELLS = {
    cell["id"]: "".join(cell["source"])
    for cell in json.loads((ROOT / "notebooks/colab.ipynb").read_bytes())["cells"]
    if cell["cell_type"] == "code"
}
TINY = {
    "QUESTIONS": "../questions.csv",
    "WIDTH": 4,
    "EPOCHS": 2,
    "SEEDS": [0, 1],
    "PAIRS": "../pairs.csv",
    "SIZES": {"width": 4, "heads": 1},
    "STEPS": 4,
    "BATCH_SIZE": 4,
    "BEAMS": 2,
    "LONGEST": 8,
    "TEXTS": "../tickets.csv",
    "KEYWORDS": {"billing": ["invoice"], "login": ["password"]},
    "OPTIONS": {"max_terms": 40, "folds": 2, "review_size": 4},
}
COLAB = """
from pathlib import Path

class drive:
    def mount(folder):
        Path(folder).mkdir(exist_ok=True)
        assert not any(Path(folder).iterdir()), "Mountpoint must not already contain files"
        Path(folder, "MyDrive").symlink_to(Path("../cloud").resolve())

    def flush_and_unmount():
        Path("drive/MyDrive").unlink()

class files:
    def download(name):
        Path("../downloaded.xlsx").write_bytes(Path(name).read_bytes())
"""


def source(name, **settings):
    """A cell's code, in which a reader has changed these settings."""
    tree = ast.parse(CELLS[name])
    for line in tree.body:
        if isinstance(line, ast.Assign) and (target := ast.unparse(line.targets[0])) in settings:
            line.value = ast.parse(repr(settings[target]), mode="eval").body
    return ast.unparse(tree)


@contextmanager
def machine(folder, devices):
    """A new machine. It gives a function that runs a cell, or some code, and returns the output."""
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    Path(folder).mkdir()
    notebook = nbformat.v4.new_notebook()
    client = nbclient.NotebookClient(notebook, timeout=600)
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, (ROOT, Path("colab").resolve()))),
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(devices),
        "JAX_COMPILATION_CACHE_DIR": str(Path("compiled").resolve()),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.05",
        "PIP_NO_INDEX": "1",
    }

    def run(name, **settings):
        code = source(name, **TINY | settings) if name in CELLS else name
        notebook.cells.append(cell := nbformat.v4.new_code_cell(code))
        client.execute_cell(cell, len(notebook.cells) - 1)
        return "\n".join(x.get("text") or str(x.data) for x in cell.outputs)

    with client.setup_kernel(cwd=folder, env=environment):
        yield run


@pytest.fixture
def colab():
    Path("colab/google").mkdir(parents=True)
    Path("colab/google/colab.py").write_text(COLAB)
    Path("cloud").mkdir()
    words = "red green blue old new big small late early odd".split()  # noqa: SIM905
    rows = [
        (f"{topic} {first} {second}", label)
        for topic, label in (("my invoice is", "billing"), ("that password was", "login"))
        for first in words[:4]
        for second in words[4:]
    ]
    (table := pd.DataFrame(rows, columns=["text", "label"])).to_csv("questions.csv", index=False)
    table.set_axis(["source", "target"], axis=1).to_csv("pairs.csv", index=False)
    table[["text"]].to_csv("tickets.csv", index=False)


@pytest.mark.slow
def test_run_all_after_a_lost_machine_and_then_a_round_of_review(colab):
    from nbclient.exceptions import CellExecutionError

    with machine("lost", devices=2) as run:
        run("from pathlib import Path")  # in place of the install
        for name in "settings", "devices", "drive", "questions", "pairs":
            run(name)
        assert "Step 2 is saved" in run("pause")

    with machine("next", devices=2) as run:
        shown = {}
        for name in CELLS:
            shown[name] = run(name)
            if name == "pairs":
                run("steps = []; training['on_evaluate'] = lambda x, _: steps.append(x['step'])")
        assert run("print(steps)") == "[3, 4]\n"
        assert "2 × cpu" in shown["devices"] and "no accelerator" in shown["devices"]
        assert re.search("█{20} 2/2 loss.*validation_accuracy", shown["pmap"])
        assert "image/png" in shown["seeds"] and "1987 →" in shown["translate"]
        assert "BLEU on 4" in shown["bleu"] and "<iframe" in shown["label"]
        assert "cross-validation ░" not in shown["label"]
        assert not Path("next/drive/MyDrive").exists()  # flushed

        Path("downloaded.xlsx").rename(upload := Path("next/review (1).xlsx"))
        with pytest.raises(CellExecutionError, match="has no label yet"):
            run("label")
        sheet = pd.read_excel(upload, engine="calamine").assign(label="spam")
        sheet.to_excel(upload, index=False)
        sheet.assign(label="eggs").to_excel(own := Path("next/review_data.xlsx"), index=False)
        sheet.assign(text="other", label="eggs").to_excel(other := Path("next/review.xlsx"))
        assert "spam" in (report := run("label")) and "spam" not in shown["label"]
        assert "Moved review (1).xlsx to" in report and "review.xlsx is left alone" in report
        assert "Sheets learnt from: 1." in report and own.exists() and other.exists()
        assert not upload.exists() and len([*Path("cloud").rglob("review-*.xlsx")]) == 1
        labelled = pd.read_csv(re.search("labelled table is (.*)", report)[1]).set_index("text")
        assert set(labelled.predicted_label[sheet.text]) == {"spam"}
        assert "already finished" in run("label")

        with pytest.raises(CellExecutionError, match="does not exist"):
            run("TEXTS = 'tickts.csv'")
            run("label")
        assert len([*Path("cloud").rglob("labels-*")]) == 1

        old = run("print(translator)")
        run("pairs", STEPS=5)
        assert run("print(translator)") != old


@pytest.fixture
def install(monkeypatch):
    """The install cell, with a pip that only notes its arguments and changes some versions."""
    versions = {"jax": "0.12.2", "jaxlib": "0.12.2", "libtpu": "0.0.50", "jaxtyping": "0.1"}
    monkeypatch.setattr(
        metadata,
        "distributions",
        lambda: [SimpleNamespace(name=name, version=x) for name, x in versions.items()],
    )
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = [*project["dependencies"], 'pytest>=8.4; extra == "dev"']
    monkeypatch.setattr(metadata, "requires", lambda name: needs)
    monkeypatch.setattr(metadata, "packages_distributions", lambda: {"jaxtyping": ["jaxtyping"]})

    def run(repository="https://example.org/wordlab", code=0, **upgraded):
        calls = []

        def pip(command, **options):
            calls.append(command)
            versions.update(upgraded)
            return subprocess.CompletedProcess(command, code, "", "no such repository")

        monkeypatch.setattr(subprocess, "run", pip)
        exec(CELLS["install"], {"REPOSITORY": repository})
        return calls

    return run


def test_the_install_keeps_colabs_jax_and_leaves_out_what_would_change_it(install):
    wordlab, others = install(wordlab="1")
    assert wordlab[-2:] == ["--no-deps", "git+https://example.org/wordlab"]
    assert {x for x in others if "==" in x} == {"jax==0.12.2", "jaxlib==0.12.2", "libtpu==0.0.50"}
    assert "flax>=0.11.2" in others and not re.search("gymnax|dtypes|pytest", " ".join(others))
    assert install() == [others]  # which completes an install that was cut short


def test_a_failed_install_stops_the_notebook(install, monkeypatch):
    with pytest.raises(ValueError, match="Set REPOSITORY"):
        install(re.search('"(.*?)"', CELLS["settings"])[1])
    with pytest.raises(RuntimeError, match="no such repository"):
        install(code=1)
    monkeypatch.setitem(sys.modules, "jaxtyping", SimpleNamespace(__file__="loaded.py"))
    with pytest.raises(RuntimeError, match="jaxtyping was upgraded.*Restart"):
        install(jaxtyping="0.3")


def test_the_cells_are_plain_python_with_public_names():
    """A failed `!command` or `%pip` would not stop the cells after it."""
    for node in ast.walk(ast.parse("\n".join(CELLS.values()))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("wordlab."):
            assert re.fullmatch(r"wordlab\.(algorithms|data|experiments|train)", node.module)
            if node.module != "wordlab.experiments":
                public = importlib.import_module(node.module).__all__
                assert {x.name for x in node.names} <= {*public}
