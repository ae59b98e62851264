"""A few-label MiniLM run on Banking77 beside its exports: accuracy, agreement and speed.

The speed is of `predict` on the test texts, without the vector cache, by CPU time.
"""

import argparse
import json
import logging
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

import wordlab
from benchmarks.classifier import MINILM
from benchmarks.classifier_cases import banking77_five
from benchmarks.launching import processor
from wordlab.experiments.classifier import Config, run
from wordlab.research.tasks.labelling.features.encoder import without_vector_cache
from wordlab.research.tasks.labelling.learning.calibration import calibration_error


def _timed(model: Any, texts: list[str], warm_up: list[str]) -> tuple[pd.DataFrame, float]:
    """The predictions, and the rows a CPU second."""
    with without_vector_cache():
        model.predict(warm_up)
        started = time.process_time()
        return model.predict(texts), len(texts) / (time.process_time() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help="only so many test texts")
    args = parser.parse_args()
    logging.getLogger("wordlab").setLevel(logging.ERROR)
    train, test = banking77_five()
    texts, truth = test.texts[: args.rows], test.labels[: args.rows]
    print(processor())
    print("| Model | Accuracy | Calibration error | Agreement | As stated | Rows a CPU second |")
    with TemporaryDirectory() as scratch:
        data, out = Path(scratch, "rows.csv"), Path(scratch, "run")
        pd.DataFrame({"text": train.texts, "label": train.labels}).to_csv(data, index=False)
        run(Config(data=str(data), encoder=MINILM, out=str(out)))
        models, stated = {"run": wordlab.load(out)}, {"run": 1.0}
        for name in "--export", "--fast":
            models["run"].export(folder := Path(scratch, name), fast=name == "--fast")
            models[name] = wordlab.load(folder)
            stated[name] = json.loads((folder / "export.json").read_bytes())["agreement"]
        results = {name: _timed(model, texts, train.texts[:300]) for name, model in models.items()}
    for name, (frame, speed) in results.items():
        right = (frame["predicted_label"] == truth).to_numpy()
        error = calibration_error(frame["confidence"].to_numpy(), right).value
        agreement = (frame["predicted_label"] == results["run"][0]["predicted_label"]).mean()
        figures = " | ".join(f"{x:.3f}" for x in (right.mean(), error, agreement, stated[name]))
        print(f"| {name} | {figures} | {speed:,.0f} |")


if __name__ == "__main__":
    main()
