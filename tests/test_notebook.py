import os
import sysconfig
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

TINY = """
TRANSFORMER = "--layers 1 --width 8 --heads 2 --feed-forward 8 --steps 3 --held-out 4 --beam-size 1"
KEYWORDS = "--max-terms 400 --vector-size 8 --rounds 4"
"""


def test_the_colab_notebook_runs_and_shows_both_reports(monkeypatch):
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    notebook = nbformat.read(Path(__file__).parents[1] / "notebooks/colab.ipynb", as_version=4)
    notebook.cells[1].source += TINY
    nbclient.execute(notebook, timeout=300)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("(cpu)" in output.get("text", "") for output in outputs)
    pages = [output.data["text/html"] for output in outputs if "data" in output]
    assert len(pages) == 2 and "BLEU" in pages[0] and "keyword_classifier" in pages[1]
