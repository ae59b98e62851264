"""The classifier beside a tuned SVM and regression; its label curve and scaling.

accuracy   on test splits. CASE+ gives every model MiniLM's vectors; see --int8
curve      from keywords alone to all labels
scope      CLINC150's requests that fit no class
scaling    time and memory of the whole command
"""

import argparse
import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from benchmarks import keyword_cases
from benchmarks.classifier_cases import BY_MACRO_F1, CASES, Split, banking77, clinc150
from benchmarks.launching import wordlab
from benchmarks.peers import sklearn_classifier as peer
from wordlab.estimators import TextClassifier
from wordlab.research.tasks.labelling.features.encoder import (
    EncodedTexts,
    SentenceEncoder,
    read_encoder,
)
from wordlab.research.tasks.labelling.features.whitening import Whitening
from wordlab.research.tasks.labelling.inputs.dataset import make_dataset
from wordlab.research.tasks.labelling.keywords.matching import Keywords
from wordlab.research.tasks.labelling.learning.calibration import calibration_error
from wordlab.research.tasks.labelling.learning.estimates import precision_threshold
from wordlab.research.tasks.labelling.learning.learner import learn
from wordlab.research.tasks.labelling.learning.methods import GivenLabels, MethodInputs
from wordlab.research.tasks.labelling.model.training import ClassifierTrainer, EmbeddedCorpus
from wordlab.research.tasks.pretrained.cache import cached_vectors
from wordlab.research.tasks.pretrained.inference import Reader

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PRECISION = 0.95
RESAMPLES = 2000
Row = list[Any]


@cache
def _reader() -> Reader:
    return Reader(read_encoder(MINILM, 128))


def encoding(texts: list[str]) -> tuple[SentenceEncoder, EncodedTexts]:
    whitening = Whitening.fit(vectors := cached_vectors(_reader(), texts))
    return SentenceEncoder(_reader(), whitening), EncodedTexts(vectors, whitening)


def _peers(train: Split, texts: list[str], with_encoder: bool, average: str) -> list[peer.Tuned]:
    """The SVM on n-grams. An encoder's vectors are joined to those, and get a regression too."""
    terms = peer.ngrams(train.texts, texts)
    if not with_encoder:
        return [peer.svm(terms, train.labels, average)]
    vectors = peer.centred(*(cached_vectors(_reader(), part) for part in (train.texts, texts)))
    return [
        peer.svm(peer.joined(terms, vectors), train.labels, average),
        peer.regression(vectors, train.labels, average),
    ]


def _resampled_f1(truth: np.ndarray, guess: np.ndarray, average: str) -> np.ndarray:
    """The F1 of each bootstrap sample of the test rows. Every call draws the same samples."""
    if truth.ndim == 1:
        classes = np.union1d(truth, guess)
        truth, guess = (labels[:, None] == classes for labels in (truth, guess))
    truth, guess, size = truth.astype(float), guess.astype(float), len(truth)
    counts = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), RESAMPLES)
    hits, sizes = counts @ (truth * guess), counts @ (truth + guess)
    if average == "micro":
        return 2 * hits.sum(axis=1) / sizes.sum(axis=1)
    return (2 * hits / np.maximum(sizes, 1)).sum(axis=1) / (sizes > 0).sum(axis=1)


def accuracy(args: argparse.Namespace) -> Iterator[Row]:
    """The lead is the first seed's over the better peer, with a paired 95% bootstrap interval."""
    yield [
        *("Case", "Measure", "classifier", "By seed", "SVM", "Regression", "Lead"),
        *("Estimate", "Calibration error"),
    ]
    usual = ["banking77+", "banking77_five+", "nlupp+", *(n for n in CASES if "five" not in n)]
    for name in args.cases or usual:
        (train, test), encoder = CASES[name.rstrip("+")](), MINILM if "+" in name else None
        average = "macro" if name.rstrip("+") in BY_MACRO_F1 else "micro"
        score = partial(f1_score, test.labels, average=average)
        make = partial(TextClassifier, encoder, encoder_int8=args.int8)
        models = [make(random_state=seed).fit(*train) for seed in range(args.seeds)]
        guesses = [model.predict(test.texts) for model in models]
        ours = np.array(list(map(score, guesses)))
        right = (guesses[0] == test.labels).reshape(len(test.texts), -1).all(axis=1)
        confidence = models[0].explain(test.texts)["confidence"].to_numpy()
        estimate = models[0].estimate_

        peers = _peers(train, test.texts, bool(encoder), average)
        best = max((tuned.guess for tuned in peers), key=score)
        resampled = partial(_resampled_f1, test.labels, average=average)
        low, high = np.quantile(resampled(guesses[0]) - resampled(best), [0.025, 0.975])
        yield [
            name,
            "accuracy" if (average, test.labels.ndim) == ("micro", 1) else f"{average}-F1",
            ours.mean(),
            ours,
            *(f"{score(tuned.guess):.4f} ({tuned.settings})" for tuned in peers),
            *[""] * (not encoder),
            f"{ours[0] - score(best):+.4f} ({low:+.4f} to {high:+.4f})",
            np.array(estimate[:3]) if estimate else "",
            calibration_error(confidence, right).value,
        ]


def _corpus(
    texts: list[str], names: Any, with_encoder: bool, keywords: Keywords | None = None
) -> tuple[MethodInputs, GivenLabels, np.ndarray]:
    """The features of a corpus with few labels, all its true labels, and which texts have a row."""
    dataset = make_dataset(texts, [(name,) for name in names], keywords=keywords)
    few = dataset.labels._replace(known=np.arange(len(dataset.texts)) < 10)
    embedded = EmbeddedCorpus.of(dataset, encoding(dataset.texts) if with_encoder else None, 0)
    inputs = ClassifierTrainer.prepare(dataset, few, embedded).featurized.inputs
    return inputs, dataset.labels, dataset.text_of_row


def _hidden(truth: GivenLabels, rows: np.ndarray) -> GivenLabels:
    known = np.isin(np.arange(len(truth.known)), rows)
    return truth._replace(targets=truth.targets & known[:, None], known=known, random=known)


def curve(args: argparse.Namespace) -> Iterator[Row]:
    """The accuracy on every fourth row, which is never labelled. Labels are drawn at random."""
    sizes = 0, 10, 100, 1000, None
    yield ["Case", *(f"{size} labels" if size is not None else "All" for size in sizes)]
    for name in args.cases or ["ag_news", "ag_news+", "titles", "questions"]:
        documents, lists = getattr(keyword_cases, name.rstrip("+"))()
        texts, names, _ = zip(*documents, strict=True)
        inputs, truth, of_row = _corpus(list(texts), names, "+" in name, Keywords(lists))
        pool, cells = np.setdiff1d(of_row, test := of_row[::4]), []
        for size in sizes:
            found = []
            for seed in range(args.seeds if size else 1):
                labels = _hidden(truth, np.random.default_rng(seed).permutation(pool)[:size])
                used = inputs
                if size is None:  # as a run with so many labels has them
                    used = inputs._replace(features={"svm": inputs.features["svm"]})
                guess = learn(used, labels, seed=seed)[0].probabilities(used).argmax(axis=1)
                found.append(truth.targets[test, guess[test]].mean())
            cells.append(np.mean(found))
        yield [name, *cells]


def scope(args: argparse.Namespace) -> Iterator[Row]:
    """No out-of-scope request is learnt from."""
    yield ["Case", "Precision asked", "In scope: labelled", "Precision", "Out of scope: held back"]
    (train, test), outside = clinc150(), clinc150("oos_test")[1]
    for name in args.cases or ["clinc150", "clinc150+"]:
        dataset = make_dataset(train.texts, [(label,) for label in train.labels])
        embedded = EmbeddedCorpus.of(dataset, encoding(dataset.texts) if "+" in name else None, 0)
        trainer = ClassifierTrainer.prepare(dataset, dataset.labels, embedded)
        blend, validation = trainer.cross_validate(0)
        classifier = trainer.train(blend)
        assert validation
        for precision in (PRECISION, 0.98, 0.99, 0.995):
            sample = validation.independent
            correct = validation.correct(dataset.labels)[sample]
            cutoff = precision_threshold(validation.confidence[sample], correct, precision)
            model = replace(classifier, threshold=cutoff.threshold)
            inside, strays = (model.frame(s.texts)["predicted_label"] for s in (test, outside))
            right = (inside == test.labels)[inside.notna()]
            yield [name, precision, inside.notna().mean(), right.mean(), strays.isna().mean()]


def scaling(args: argparse.Namespace) -> Iterator[Row]:
    """Banking77 itself; and as many rows as a case says, each a question and half of another."""
    yield ["Rows", "Seconds", "GB"]
    train, rng = banking77()[0], np.random.default_rng(0)
    for case in args.cases or ["banking77", "20000", "200000"]:
        frame = pd.DataFrame({"text": train.texts, "label": train.labels})
        if case != "banking77":
            frame = frame.sample(int(case), replace=True, random_state=0)
            others = (train.texts[row].split() for row in rng.integers(10_000, size=len(frame)))
            frame["text"] += [" " + " ".join(words[len(words) // 2 :]) for words in others]
        with TemporaryDirectory() as scratch:
            frame.to_csv(data := Path(scratch, "rows.csv"), index=False)
            run = wordlab("classifier", "--data", data)
        yield [case, round(run.seconds), f"{run.gigabytes:.2f}"]


def _shown(cell: Any) -> str:
    if isinstance(cell, np.ndarray):
        return ", ".join(f"{value:.4f}" for value in cell)
    return f"{cell:.4f}" if isinstance(cell, float) else str(cell)


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, curve, scope, scaling)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=parts, default="accuracy")
    parser.add_argument("--cases", nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--int8", action="store_true", help="for the classifier's encoder")
    args = parser.parse_args()
    logging.getLogger("wordlab").setLevel(logging.ERROR)
    for row in parts[args.part](args):
        print(f"| {' | '.join(map(_shown, row))} |", flush=True)


if __name__ == "__main__":
    main()
