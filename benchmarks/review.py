"""Groups without labels, chosen rows against random ones, and the speed of a round and the page.

The data's own labels stand in for a person's. Banking77 and CLINC150 are read from the data folder,
as banking77/{train,test}.csv and clinc150/data_full.json.
"""

import argparse
import json
import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import normalized_mutual_info_score

from benchmarks.launching import ROOT, wordlab
from benchmarks.peers import sklearn_classifier as peer
from wordlab import load
from wordlab.research.data.datasets.sources import TextSource
from wordlab.research.data.io.downloads import data_folder
from wordlab.research.tasks.labelling.features.encoder import (
    EncodedTexts,
    SentenceEncoder,
    read_encoder,
)
from wordlab.research.tasks.labelling.groups.grouping import Grouping
from wordlab.research.tasks.labelling.groups.topics import find_groups
from wordlab.research.tasks.labelling.inputs.dataset import Dataset, make_dataset
from wordlab.research.tasks.labelling.learning.fitting import in_memory
from wordlab.research.tasks.labelling.learning.learner import learn
from wordlab.research.tasks.labelling.learning.methods import GivenLabels
from wordlab.research.tasks.labelling.model.training import ClassifierTrainer, EmbeddedCorpus
from wordlab.research.tasks.labelling.review.selection import select_batch
from wordlab.research.tasks.labelling.review.worklist import read_worklist, write_worklist

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ROUNDS = (150, 50, 50, 50)


def _split(name: str, split: str) -> pd.DataFrame:
    folder = data_folder(None) / name
    if name == "banking77":
        return pd.read_csv(folder / f"{split}.csv").set_axis(["text", "label"], axis=1)
    if name == "clinc150":
        rows = json.loads((folder / "data_full.json").read_bytes())[split]
        return pd.DataFrame(rows, columns=["text", "label"])
    return pd.DataFrame(TextSource(name).documents())[["text", "label"]]


def _unlabelled(rows: pd.DataFrame) -> tuple[Dataset, tuple[SentenceEncoder, EncodedTexts]]:
    dataset = make_dataset(rows["text"].tolist(), [None] * len(rows))
    return dataset, SentenceEncoder.fit(read_encoder(MINILM, 128), dataset.stripped_texts())


def _line(*cells: object) -> None:
    shown = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(shown), "|", flush=True)


def groups(names: Sequence[str], seeds: int) -> None:
    """Normalised mutual information at the true number of classes, and the number chosen."""
    _line("Corpus", "Classes", "Vectors", "wordlab", "Each seed", "k-means", "Number chosen")
    for name in names:
        rows = _split(name, "train")
        (dataset, encoding), count = _unlabelled(rows), rows["label"].nunique()
        tfidf = TfidfVectorizer(sublinear_tf=True, min_df=2, stop_words="english")
        sides = {
            "MiniLM": (encoding, encoding[1].vectors[dataset.text_of_row]),
            "nothing downloaded": (None, tfidf.fit_transform(rows["text"])),
        }
        for title, (given, points) in sides.items():
            ours, theirs = [], []
            for seed in range(seeds):
                embedded = EmbeddedCorpus.of(dataset, given, seed)
                found = Grouping.train(dataset, embedded, count, seed, in_memory).groups
                ours.append(normalized_mutual_info_score(rows["label"], found[dataset.text_of_row]))
                found = KMeans(count, n_init=3, random_state=seed).fit_predict(points)
                theirs.append(normalized_mutual_info_score(rows["label"], found))
            chosen = find_groups(embedded.graph).max() + 1
            each = " ".join(f"{score:.3f}" for score in ours)
            _line(name, count, title, np.mean(ours), each, np.mean(theirs), chosen)


def _curves(name: str, seeds: int) -> Iterator[tuple[str, list[float]]]:
    """Test accuracy after each round. The features are made once, since no label changes them."""
    rows, test = _split(name, "train"), _split(name, "test")
    blank, encoding = _unlabelled(rows)
    truth, embedded = (
        rows["label"].to_numpy()[blank.bags.first_row],
        EmbeddedCorpus.of(blank, encoding, 0),
    )
    seen, new = peer.centred(encoding[1].vectors, encoding[0](test["text"].tolist()).vectors)

    def labelled(texts: Sequence[int], random: bool) -> Dataset:
        known = np.isin(np.arange(len(truth)), texts)
        classes = np.unique(truth[known])
        targets = (truth[:, None] == classes) & known[:, None]
        labels = GivenLabels(classes.tolist(), False, targets, known, known & random)
        return replace(blank, labels=labels)

    some = labelled(range(0, len(truth), len(truth) // sum(ROUNDS)), False)
    trainer = ClassifierTrainer.prepare(some, some.labels, embedded)
    unseen = trainer.train(trainer.learner.prior).featurize(test["text"].tolist())
    assert unseen
    for seed in range(seeds):
        for share, title in ((0, "chosen rows"), (1, "random rows")):
            dataset, texts, chances, ours, theirs = blank, list[int](), np.zeros((0, 0)), [], []
            for size in ROUNDS:
                texts += select_batch(
                    dataset, embedded.graph, chances, size, share, seed
                ).texts.tolist()
                dataset = labelled(texts, bool(share))
                model, _ = learn(trainer.featurized.inputs, dataset.labels, seed=seed)
                chances = model.probabilities(trainer.featurized.inputs)
                guess = model.probabilities(unseen.inputs).argmax(axis=1)[unseen.bags.text_of_row]
                ours.append(np.mean(np.array(dataset.labels.classes)[guess] == test["label"]))
                tuned = peer.regression([seen[texts], new], truth[texts])
                theirs.append(np.mean(tuned.guess == test["label"]))
            yield f"{title}, wordlab", ours
            yield f"{title}, logistic regression", theirs


def rounds(names: Sequence[str], seeds: int) -> None:
    _line("Corpus", "Labels", *np.cumsum(ROUNDS), "Each seed at the end")
    for name in names:
        curves: dict[str, list[list[float]]] = {}
        for title, curve in _curves(name, seeds):
            curves.setdefault(title, []).append(curve)
        for title, by_seed in curves.items():
            _line(name, title, *np.mean(by_seed, axis=0), " ".join(f"{c[-1]:.3f}" for c in by_seed))


def speed() -> None:
    """Banking77's rounds from the command line, and the last one's accuracy."""
    rows, test, reviewed = _split("banking77", "train"), _split("banking77", "test"), list[Path]()
    with TemporaryDirectory() as scratch:
        rows[["text"]].to_csv(data := Path(scratch, "texts.csv"), index=False)
        for number, size in enumerate((*ROUNDS, 50)):
            flags = [
                "--data",
                data,
                "--encoder",
                MINILM,
                "--review-size",
                size,
                "--random-share",
                0,
            ]
            flags += ["--reviewed", *reviewed] if reviewed else []
            run = wordlab("classifier", *flags, out=(out := Path(scratch, str(number))))
            print(f"{run.result['metrics']['labels']:.0f} labels: {run.seconds:.1f} s", flush=True)
            sheet = pd.read_csv(out / "review.csv")
            reviewed.append(Path(scratch, f"{number}.csv"))
            sheet["label"] = rows["label"].to_numpy()[sheet["row"] - 1]
            sheet.to_csv(reviewed[-1], index=False)
        right = load(out).predict(test["text"])["predicted_label"] == test["label"]
        print(f"Test accuracy: {right.mean():.3f}")


_TIME_A_KEY = """() => new Promise((done) => {
    const card = document.querySelector("#label .card"), started = performance.now();
    const painted = () => requestAnimationFrame(() => done(performance.now() - started));
    new MutationObserver(painted).observe(card, {attributeFilter: ["data-row"]});
    document.activeElement.dispatchEvent(new KeyboardEvent("keydown", {key: "1", bubbles: true}));
})"""


def page(rows: int = 200_000) -> None:
    """From a key to the next text in Chromium, with a run's texts repeated up to this many rows."""
    from playwright.sync_api import sync_playwright

    with TemporaryDirectory() as scratch, sync_playwright() as driver:
        _split("banking77", "test")[["text"]].to_csv(data := Path(scratch, "texts.csv"))
        wordlab("classifier", "--data", data, "--topics", 150, out=(run := Path(scratch, "run")))
        columns = read_worklist(run).drop_columns("id").to_pydict()
        size = len(columns["text"])
        columns = {name: (cells * (rows // size + 1))[:rows] for name, cells in columns.items()}
        columns["text"] = [f"{text} {number}" for number, text in enumerate(columns["text"])]
        columns["rows"] = [[row + 1] for row in range(rows)]
        columns["turn"][size:] = [-1] * (rows - size)
        write_worklist(run, columns)
        command = [sys.executable, str(ROOT / "launch.py"), "--review", str(run), "--no-browser"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                program = shutil.which("chromium") or shutil.which("chromium-headless-shell")
                tab = driver.chromium.launch(executable_path=program).new_page()
                tab.goto(server.stdout.readline().split()[-1] + "#label")
                tab.wait_for_selector("#label li")
                times = []
                for _ in range(90):  # for a moment, a new text ignores keys
                    tab.wait_for_selector("body:not(.settling) #label .card:not([aria-busy=true])")
                    times.append(tab.evaluate(_TIME_A_KEY))
            finally:
                server.kill()
    print(f"{rows:,} rows: median {np.median(times):.0f} ms, slowest {max(times):.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("groups", "rounds", "speed", "page"))
    parser.add_argument("--data", nargs="+", choices=("banking77", "clinc150", "ag_news"))
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "The number of unique classes")
    {
        "groups": lambda: groups(args.data or ["banking77", "ag_news"], args.seeds),
        "rounds": lambda: rounds(args.data or ["banking77", "clinc150"], args.seeds),
        "speed": speed,
        "page": page,
    }[args.part]()


if __name__ == "__main__":
    main()
