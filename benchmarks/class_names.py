"""The classifier from class names alone, beside the nearest name; and with labels added.

accuracy   on test texts that it never saw. CASE+ has MiniLM; without it, the nearest name is the
           nearest by TF-IDF of character n-grams
curve      names, labels, and both, from 10 labels to all
"""

import argparse
import logging
from collections.abc import Iterator

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score

from benchmarks.classifier import MINILM, Row, _reader, _shown
from benchmarks.classifier_cases import CASES, Case, Split
from wordlab.estimators import TextClassifier
from wordlab.research.algorithms.vectors import unit
from wordlab.research.tasks.labelling.keywords.descriptions import as_words
from wordlab.research.tasks.pretrained.cache import cached_vectors

_USUAL = ("banking77", "clinc150", "ag_news", "unequal")
_OPINIONS = {"0": "negative", "1": "positive"}


def _case(name: str) -> Case:
    train, test = (
        Split(texts, np.array([_OPINIONS.get(label, label) for label in labels], object))
        for texts, labels in CASES[name.rstrip("+")]()
    )
    return train, test


def _nearest(names: list[str], train: list[str], texts: list[str], encoded: bool) -> np.ndarray:
    parts = texts, list(map(as_words, names))
    if encoded:
        ours, theirs = (unit(cached_vectors(_reader(), part)) for part in parts)
    else:
        tfidf = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5)).fit(train)
        ours, theirs = map(tfidf.transform, parts)
    return np.array(names)[np.ravel((ours @ theirs.T).argmax(axis=1))]


def accuracy(args: argparse.Namespace) -> Iterator[Row]:
    yield ["Case", "Accuracy", "Macro-F1", "Mean confidence", "Nearest name", "Its macro-F1"]
    for name in args.cases or [case + end for end in ("+", "") for case in _USUAL]:
        (train, test), encoder = _case(name), MINILM if "+" in name else None
        names = sorted(set(train.labels))
        found = TextClassifier(encoder, classes=names).fit(train.texts).explain(test.texts)
        guesses = found["predicted_label"].fillna("").to_numpy()
        ours, theirs = (
            [f1_score(test.labels, guess, average=average) for average in ("micro", "macro")]
            for guess in (guesses, _nearest(names, train.texts, test.texts, bool(encoder)))
        )
        yield [name, *ours, found["confidence"].mean(), *theirs]


def curve(args: argparse.Namespace) -> Iterator[Row]:
    """Accuracy on every fourth training text, which is held out. Labels are drawn at random."""
    yield ["Case", "Labels", "Names alone", "Labels alone", "Both"]
    for name in args.cases or ["ag_news+", "banking77+"]:
        (texts, labels), encoder = _case(name)[0], MINILM if "+" in name else None
        held, names = np.arange(len(texts)) % 4 == 0, sorted(set(labels))
        pool, test = np.array(texts, object)[~held], (np.array(texts, object)[held], labels[held])
        alone = TextClassifier(encoder, classes=names).fit(pool).score(*test)
        for size in args.labels:
            found = []
            for seed in range(args.seeds if size < len(pool) else 1):
                given = np.random.default_rng(seed).permutation(len(pool)) < size
                y = np.where(given, labels[~held], None)
                models = (TextClassifier(encoder, classes=classes) for classes in (None, names))
                found.append([model.fit(pool, y).score(*test) for model in models])
            yield [name, min(size, len(pool)), alone, *np.mean(found, axis=0)]


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, curve)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=parts, default="accuracy")
    parser.add_argument("--cases", nargs="+")
    parser.add_argument("--labels", nargs="+", type=int, default=[10, 100, 1000, 10**6])
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    logging.getLogger("wordlab").setLevel(logging.ERROR)
    for row in parts[args.part](args):
        print(f"| {' | '.join(map(_shown, row))} |", flush=True)


if __name__ == "__main__":
    main()
