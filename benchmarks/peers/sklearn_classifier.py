"""scikit-learn's linear models, with wordlab's kinds of n-grams, and tuned on the training rows.

Labels are a name for each text, blank where it is hidden; or a row of 0 and 1. `average` is that
of the F1 to tune for. With one label a text, "micro" is the accuracy.
"""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

FOLDS, MOST_HELD_OUT = 5, 10_000
MOST_WEIGHTED = 5000
"""With more texts than this, and one label a text, no class weights are tried."""
MANY = 20_000
"""With more texts than this, the SVM's weakest penalties, which are slow to fit, are not tried."""
SHORT = 24
"""Where most texts have at most this many different words, nearby words and junctions count too."""
VECTOR_WEIGHT = 1.25

_HAN = re.compile(r"[\u4e00-\u9fff]+")
_TOKEN = re.compile(r"[\u4e00-\u9fff]|\w+(?:'\w+)*|\S")


class Tuned(NamedTuple):
    guess: np.ndarray
    settings: str


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(text.lower())


def _words(text: str) -> list[str]:
    return [token for token in _tokens(text) if token[0].isalnum()]


def _adjacent(text: str) -> list[str]:
    """Words, punctuation and their pairs; and runs of three and four Han characters."""
    tokens, runs = _tokens(text), _HAN.findall(text)
    longer = [run[i : i + n] for run in runs for n in (3, 4) for i in range(len(run) - n + 1)]
    return [*tokens, *map(" ".join, itertools.pairwise(["", *tokens, ""])), *longer]


def _nearby(text: str) -> list[str]:
    """The stems of two words that are at most four apart, in either order."""
    stems = [word[:5] for word in _words(text)]
    return [" ".join(sorted((a, b))) for i, a in enumerate(stems) for b in stems[i + 1 : i + 5]]


def _junctions(text: str) -> list[str]:
    """Four characters across each space."""
    pairs = itertools.pairwise(["", *_tokens(text), ""])
    return [f"{n}{a[-n:]} {b[: 4 - n]}" for a, b in pairs for n in (1, 2, 3)]


def ngrams(train: list[str], test: list[str]) -> list[Any]:
    def spaced(text: str) -> str:
        return " ".join(re.findall(r"\w+(?:'\w+)*", text.lower()))

    kinds: dict[str, dict[str, Any]] = {
        "adjacent": {"analyzer": _adjacent},
        "characters": {"analyzer": "char_wb", "ngram_range": (2, 5), "preprocessor": spaced},
    }
    weights = {}
    if np.median([len(set(spaced(text).split())) for text in train]) <= SHORT:
        kinds["nearby"] = {"analyzer": _nearby, "min_df": 2}
        kinds["junctions"] = {"analyzer": _junctions, "min_df": 2}
        weights = {"nearby": 0.7, "junctions": 0.5}
    parts = [(name, TfidfVectorizer(sublinear_tf=True, **kind)) for name, kind in kinds.items()]
    union = FeatureUnion(parts, transformer_weights=weights)
    return [union.fit_transform(train), union.transform(test)]


def centred(train: np.ndarray, test: np.ndarray) -> list[np.ndarray]:
    return [normalize(part - train.mean(axis=0)) for part in (train, test)]


def joined(terms: list[Any], vectors: list[np.ndarray]) -> list[Any]:
    parts = zip(terms, vectors, strict=True)
    return [sparse.hstack([left, VECTOR_WEIGHT * right], "csr") for left, right in parts]


def _outputs(model: Any, power: float, train: Any, labels: np.ndarray, test: Any) -> np.ndarray:
    """Each test row's label, or its score for each class of several.

    A class weighs the number of times that the largest outnumbers it, to this power.
    """

    def fitted(y: np.ndarray) -> Any:
        sizes = Counter(y.tolist())
        weights = {name: (max(sizes.values()) / size) ** power for name, size in sizes.items()}
        return clone(model).set_params(class_weight=weights).fit(train, y)

    if labels.ndim == 1 and power and isinstance(model, LinearSVC):
        # Its own one-against-the-rest would weigh a small class against the largest, not the rest.
        classes = np.unique(labels)
        return classes[_outputs(model, power, train, labels[:, None] == classes, test).argmax(1)]
    if labels.ndim == 1:
        return fitted(labels).predict(test)
    never = np.full(test.shape[0], -np.inf)
    return np.transpose([fitted(y).decision_function(test) if y.any() else never for y in labels.T])


def _thresholds(scores: np.ndarray, labels: np.ndarray, average: str, each: bool) -> Any:
    """The best one for all classes; or for `each` its own best, the nearest to that in a tie."""
    tried = np.quantile(scores[(labels == 1) & np.isfinite(scores)], np.linspace(0, 1, 101))
    chosen = scores >= tried[:, None, None]
    hits, sizes = (chosen & (labels == 1)).sum(axis=1), chosen.sum(axis=1) + labels.sum(axis=0)
    by_class = 2 * hits / np.maximum(sizes, 1)
    overall = by_class.mean(axis=1) if average == "macro" else hits.sum(axis=1) / sizes.sum(axis=1)
    shared = tried[overall.argmax()]
    return tried[(by_class - 1e-9 * abs(tried - shared)[:, None]).argmax(0)] if each else shared


def _folds(labels: np.ndarray) -> np.ndarray:
    """Each class is dealt evenly. Folds beyond `MOST_HELD_OUT` rows are -1, and never held out."""
    order = np.random.default_rng(0).permutation(len(labels))
    classes = labels if labels.ndim == 1 else labels.argmax(axis=1)
    folds = np.argsort(order[np.argsort(classes[order], kind="stable")]) % FOLDS
    return np.where(folds < max(1, round(FOLDS * MOST_HELD_OUT / len(labels))), folds, -1)


def _tune(
    model: Any, grid: Sequence[float], train: Any, test: Any, labels: np.ndarray, average: str
) -> Tuned:
    several = labels.ndim == 2
    if not several:
        train, labels = train[labels != ""], labels[labels != ""]
    folds = _folds(labels)
    held = [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]
    truth, trials = labels[np.concatenate(held)], []
    powers = (0, 0.5, 1) if several or len(labels) <= MOST_WEIGHTED else (0,)
    for power, c in itertools.product(powers, grid):
        model.set_params(C=c)
        parts = [
            _outputs(model, power, train[folds != fold], labels[folds != fold], train[rows])
            for fold, rows in enumerate(held)
        ]
        outputs = np.concatenate(parts)
        for each in (False, True) if several else (False,):
            guess, thresholds = outputs, None
            if several:  # Thresholds, too, are judged on rows that did not choose them.
                guess, thresholds = truth.copy(), _thresholds(outputs, truth, average, each)
                for rows in np.arange(len(truth)) % FOLDS == np.arange(FOLDS)[:, None]:
                    others = _thresholds(outputs[~rows], truth[~rows], average, each)
                    guess[rows] = outputs[rows] >= others
            score = f1_score(truth, guess, average=average, zero_division=0)
            trials.append((score, c, power, each, thresholds))

    _, c, power, each, thresholds = max(trials, key=lambda trial: trial[0])
    outputs = _outputs(model.set_params(C=c), power, train, labels, test)
    settings = f"C {c:g}" + {0: "", 0.5: ", root weights", 1: ", balanced"}[power]
    if not several:
        return Tuned(outputs, settings)
    return Tuned(
        outputs >= thresholds, f"{settings}, {'a threshold each' if each else 'one threshold'}"
    )


def svm(features: list[Any], labels: np.ndarray, average: str = "micro") -> Tuned:
    """`features` are those of the training texts, and of the test."""
    model = LinearSVC(dual=True, tol=0.01, random_state=0)
    grid = (0.003, 0.01, 0.03, 0.1, 0.3) + (1, 3) * (len(labels) <= MANY)
    return _tune(model, grid, features[0], features[1], labels, average)


def regression(vectors: list[Any], labels: np.ndarray, average: str = "micro") -> Tuned:
    model = LogisticRegression(max_iter=1000)
    return _tune(model, (1, 3, 10, 30, 100, 300), vectors[0], vectors[1], labels, average)
