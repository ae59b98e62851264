"""keyword_classifier's accuracy on each case, its speed beside its peers, and its memory.

Every third row, from the first, is the third that the defaults were tuned on.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.keyword_cases import CASES, Case
from benchmarks.launching import Measured, peer, wordlab
from research.data.sources import TextSource
from research.reporting.keywords import by_confidence


def _run(case: Case, folder: Path, recipe: str = "default") -> Measured:
    table, keywords = folder / "texts.csv", folder / "keywords.json"
    pd.DataFrame(case.documents)[["text", "label"]].to_csv(table, index=False)
    keywords.write_text(json.dumps(case.keywords))
    flags = ("--data", table, "--keywords", keywords, "--recipe", recipe)
    return wordlab("keyword_classifier", *flags, out=folder / "run")


def accuracy(names: list[str], recipe: str) -> None:
    columns = "Case", "Keywords", "Spreading", "All", "Tuning third", "Other thirds", "Confidence"
    print("|", " | ".join(columns), "| Accuracy by fifth of confidence | Seconds |")
    for name in names:
        with TemporaryDirectory() as folder:
            run = _run(CASES[name](), Path(folder), recipe)
            rows = pd.read_csv(Path(folder, "run", "predictions.csv")).dropna(subset="confidence")
        right, tuning = (rows["predicted_label"] == rows["label"]).to_numpy(), rows.index % 3 == 0
        confidence, metrics = rows["confidence"].to_numpy(), run.result["metrics"]
        figures = [metrics[f"{stage}accuracy"] for stage in ("keywords_", "spreading_", "")]
        figures += [right[tuning].mean(), right[~tuning].mean(), np.mean(confidence)]
        fifths = " ".join(f"{x:.2f}" for _, x in by_confidence(confidence[~tuning], right[~tuning]))
        cells = [name, *(f"{figure:.3f}" for figure in figures), fifths, f"{run.seconds:.0f}"]
        print("|", " | ".join(cells), "|", flush=True)


def speed() -> None:
    with TemporaryDirectory() as scratch:
        ours = _run(CASES["newsgroups"](), folder := Path(scratch))
        theirs = peer("gensim_keywords", folder / "texts.csv", folder / "keywords.json")
    print(f"wordlab: {ours.seconds:.1f} s, accuracy {ours.result['metrics']['accuracy']:.3f}")
    print(
        f"gensim + scikit-learn: {theirs.seconds:.1f} s, accuracy {theirs.result['accuracy']:.3f}"
    )
    print(f"wordlab is {theirs.seconds / ours.seconds:.2f} times as fast")


def memory() -> None:
    keywords = {"positive": ["excellent", "wonderful"], "negative": ["awful", "worst"]}
    reviews = list(TextSource("imdb").documents())
    for step in (10, 1):
        with TemporaryDirectory() as folder:
            run = _run(Case(reviews[::step], keywords), Path(folder))
        print(
            f"{len(reviews) // step:,} reviews: {run.seconds:.0f} s, {run.gigabytes:.2f} GB,"
            f" accuracy {run.result['metrics']['accuracy']:.3f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "part", nargs="?", choices=("accuracy", "speed", "memory"), default="accuracy"
    )
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--recipe", choices=("default", "classic"), default="default")
    args = parser.parse_args()
    if args.part == "accuracy":
        accuracy(args.cases, args.recipe)
    else:
        speed() if args.part == "speed" else memory()


if __name__ == "__main__":
    main()
