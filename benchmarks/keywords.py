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
from wordlab.research.data.datasets.sources import TextSource
from wordlab.research.tasks.labelling.learning.calibration import reliability_curve

_LABELS = "predictions.csv"
_FOOTERS = {
    "Footer": " Questions about {keyword}? Visit our help centre, or call us on 555 0100.",
    "Quoted reply": "\n\nOn Monday, agent {n} wrote:\n> Thank you for writing. Our {keyword} team"
    " has your\n> message, and will answer within two days.",
}


def _files(folder: Path) -> tuple[object, ...]:
    return "--data", folder / "texts.csv", "--keywords", folder / "keywords.json"


def _run(case: Case, folder: Path, *flags: str) -> Measured:
    pd.DataFrame(case.documents)[["text", "label"]].to_csv(folder / "texts.csv", index=False)
    (folder / "keywords.json").write_text(json.dumps(case.keywords))
    return wordlab("keyword_classifier", *_files(folder), *flags, out=folder / "run")


def accuracy(names: list[str], flags: list[str]) -> None:
    columns = "Case", "Keywords", "Spreading", "All", "Tuning third", "Other thirds", "Confidence"
    print("|", " | ".join(columns), "| Accuracy by fifth of confidence | Seconds |")
    for name in names:
        with TemporaryDirectory() as folder:
            run = _run(CASES[name](), Path(folder), *flags)
            rows = pd.read_csv(Path(folder, "run", _LABELS)).dropna(subset="confidence")
        right, tuning = (rows["predicted_label"] == rows["label"]).to_numpy(), rows.index % 3 == 0
        confidence, metrics = rows["confidence"].to_numpy(), run.result["metrics"]
        figures = [metrics[f"{stage}accuracy"] for stage in ("keywords_", "spreading_", "")]
        figures += [right[tuning].mean(), right[~tuning].mean(), np.mean(confidence)]
        curve = reliability_curve(confidence[~tuning], right[~tuning])
        fifths = " ".join(f"{accuracy:.2f}" for _, accuracy in curve)
        cells = [name, *(f"{figure:.3f}" for figure in figures), fifths, f"{run.seconds:.0f}"]
        print("|", " | ".join(cells), "|", flush=True)


def review(names: list[str]) -> None:
    """The data's own labels stand in for a person's."""
    print("| Case | Estimate | Interval | Truth | Other rows, before | Other rows, after |")
    for name in names:
        with TemporaryDirectory() as scratch:
            folder = Path(scratch)
            first = _run(CASES[name](), folder)
            before, sample = (pd.read_csv(folder / "run" / f) for f in (_LABELS, "review.csv"))
            rows = sample["row"] - 1
            sample.assign(label=before["label"][rows].to_numpy()).to_csv(folder / "filled.csv")
            flags = (*_files(folder), "--reviewed", folder / "filled.csv")
            metrics = wordlab("keyword_classifier", *flags, out=folder / "second").result["metrics"]
            after = pd.read_csv(folder / "second" / _LABELS)
        low, middle, high = (metrics[f"estimated_accuracy{end}"] for end in ("_low", "", "_high"))
        others = [(t["predicted_label"] == t["label"]).drop(rows).mean() for t in (before, after)]
        print(
            f"| {name} | {middle:.2f} | {low:.2f} to {high:.2f}"
            f" | {first.result['metrics']['accuracy']:.3f} | {others[0]:.3f} | {others[1]:.3f} |"
        )


def footers(names: list[str]) -> None:
    """Two fifths of the texts get a passage that holds the first class's first keyword."""
    print("| Case | Clean |", " | ".join(_FOOTERS), "| Footer, kept |")
    for name in names:
        case, figures = CASES[name](), []
        keyword = next(words[0] for words in case.keywords.values() if words)
        trials = [("", ()), *((form, ()) for form in _FOOTERS.values())]
        for form, flags in [*trials, (_FOOTERS["Footer"], ("--no-strip-boilerplate",))]:
            documents = [
                d._replace(text=d.text + form.format(keyword=keyword, n=row) * (row % 5 < 2))
                for row, d in enumerate(case.documents)
            ]
            with TemporaryDirectory() as folder:
                run = _run(Case(documents, case.keywords), Path(folder), *flags)
            figures.append(f"{run.result['metrics']['accuracy']:.3f}")
        print("|", " | ".join([name, *figures]), "|", flush=True)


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
    parts = ("accuracy", "review", "footers", "speed", "memory")
    parser.add_argument("part", nargs="?", choices=parts, default="accuracy")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--recipe", choices=("default", "classic"), default="default")
    parser.add_argument("--encoder")
    args = parser.parse_args()
    flags = ["--recipe", args.recipe, *(["--encoder", args.encoder] if args.encoder else [])]
    {
        "accuracy": lambda: accuracy(args.cases, flags),
        "review": lambda: review(args.cases),
        "footers": lambda: footers(args.cases),
        "speed": speed,
        "memory": memory,
    }[args.part]()


if __name__ == "__main__":
    main()
