"""`--predict` of two rows with a keyword run, timed beside importing the usual libraries.

The compilation cache is kept between the rounds, as it is for a user who predicts again.
"""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.launching import ROOT, processor, wordlab

ENCODER = "--encoder", "sentence-transformers/all-MiniLM-L6-v2"
ROUNDS = 7


def _seconds(*words: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True, cwd=ROOT)
    return time.perf_counter() - started


def main() -> None:
    print(processor())
    for flags in ((), ENCODER):
        with TemporaryDirectory() as scratch:
            run, rows, output = (Path(scratch, name) for name in ("run", "in.csv", "out.csv"))
            rows.write_text("text\nThe rocket left its orbit.\nThe army won the battle.\n")
            wordlab("keyword_classifier", *flags, out=run)
            predict = "launch.py", "--predict", run, "--input", rows, "--output", output
            imports = "-c", "import jax, pandas, sklearn.linear_model"
            pairs = [(_seconds(*predict), _seconds(*imports)) for _ in range(ROUNDS)]
        ours, theirs = map(median, zip(*pairs, strict=True))
        name = "With MiniLM" if flags else "Without an encoder"
        print(f"{name}: {ours:.2f} s, {ours / theirs:.2f} times the imports' {theirs:.2f} s")


if __name__ == "__main__":
    main()
