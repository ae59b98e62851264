"""Time and peak memory for each kind of input, at a usual size and at ten times that.

A training run stops after its first step, so what is measured is reading and preparing.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.launching import ROOT, measure
from wordlab.research.data.datasets.sources import TextSource
from wordlab.research.data.io.outputs import write_table
from wordlab.research.data.io.tables import Table

ROWS = 10_000
STORED = ROOT / "tests/fixtures"
Words = list[object]


def _texts(rows: int) -> list[list[str]]:
    """Runs of 20 words of the Wikipedia sample, each with one of five labels."""
    words = " ".join(document.text for document in TextSource("wikipedia").documents()).split()
    starts = np.random.default_rng(0).integers(len(words) - 20, size=rows)
    return [[" ".join(words[at : at + 20]), f"class {at * 5 // len(words)}"] for at in starts]


def _table(path: Path, rows: int) -> Path:
    write_table(path, Table("", ["text", "label"], _texts(rows)))
    return path


def _lines(path: Path, rows: int) -> Path:
    path.write_text("".join(f"{text}\n" for text, _ in _texts(rows)), encoding="utf-8")
    return path


def _folder(path: Path, rows: int) -> Path:
    for number, (text, label) in enumerate(_texts(rows)):
        (path / label).mkdir(parents=True, exist_ok=True)
        (path / label / f"{number}.txt").write_text(text, encoding="utf-8")
    return path


def _observations(path: Path, rows: int) -> Path:
    numbers = np.random.default_rng(0).normal(size=(10 * rows, 4)).round(4)
    pd.DataFrame(numbers, columns=["x", "x_dot", "theta", "theta_dot"]).to_csv(path, index=False)
    return path


def _begin(experiment: str, data: Path, *flags: object) -> Words:
    out = data.with_name("run")
    return ["--experiment", experiment, "--data", data, *flags, "--stop-after", 1, "--out", out]


def _predict(experiment: str, data: Path) -> Words:
    run = STORED / experiment / "format-1"
    return ["--predict", run, "--input", data, "--output", data.with_name("out.csv")]


KINDS: dict[str, Callable[[Path, int], Words]] = {
    "table": lambda at, n: _begin("text_classifier", _table(at / "a.csv", n)),
    "folder": lambda at, n: _begin("text_classifier", _folder(at / "a", n)),
    "corpus": lambda at, n: _begin("language_model", _lines(at / "a.txt", n)),
    "pairs": lambda at, n: _begin(
        "seq2seq", path := _lines(at / "a.txt", n), "--target-data", path
    ),
    "workbook": lambda at, n: _predict("text_classifier", _table(at / "a.xlsx", n)),
    "observations": lambda at, n: _predict("dqn_cartpole", _observations(at / "a.csv", n)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    for kind in parser.parse_args().kinds:
        cells = []
        for rows in (ROWS, 10 * ROWS):
            with TemporaryDirectory() as scratch:
                _, seconds, gigabytes = measure("launch.py", *KINDS[kind](Path(scratch), rows))
            cells.append(f"{seconds:.0f} s, {gigabytes:.2f} GB")
        print(f"| {kind} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
