"""The methods that learn from labels. Each is linear in the features that it is given."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from wordlab.research.tasks.labelling.bags import Vectors
from wordlab.research.tasks.labelling.features import Features, Scores, Weights
from wordlab.research.tasks.labelling.svm import Fit, Machine

Targets = Bool[np.ndarray, "texts classes"]

TITLES = {
    "svm": "an SVM on word and character n-grams",
    "bayes": "naive Bayes on the n-grams",
    "vectors": "an SVM on document vectors",
    "graph": "an SVM on vectors smoothed over the unlabelled texts",
    "keywords": "the model that the keywords taught",
}
PENALTIES = {"svm": 1.0, "vectors": 0.5, "graph": 0.25}
_SMOOTHING = 0.05


class Labels(NamedTuple):
    """What people have said of each distinct text."""

    classes: list[str]
    multi_label: bool
    targets: Targets
    known: Bool[np.ndarray, "texts"]
    """With several labels a text, a known one may have none."""
    random: Bool[np.ndarray, "texts"]
    """The known texts that count as a random sample, and so may measure the accuracy."""


class Inputs(NamedTuple):
    """What the methods see of some texts. None of it depends on a label."""

    features: dict[str, Features]
    """For each SVM in use. Naive Bayes shares those of `svm`."""
    keywords: Scores | None = None
    """Log probabilities; with several labels a text, log odds."""

    @classmethod
    def of(
        cls,
        ngrams: Features,
        encoded: Vectors | None,
        dense: Mapping[str, Vectors],
        keywords: Scores | None = None,
    ) -> Self:
        """An encoder's vectors are joined to the n-grams. The last column is for the bias."""
        ones = np.ones((len(ngrams), 1), np.float32)
        joined = ones if encoded is None else np.hstack([encoded, ones])
        features = {"svm": replace(ngrams, dense=joined)}
        for name, vectors in dense.items():
            columns = joined if vectors is encoded else np.hstack([vectors, ones])
            features[name] = Features.of_vectors(columns)
        return cls(features, keywords)

    def rows(self, rows: Int[np.ndarray, "rows"] | slice) -> "Inputs":
        features = {name: part.rows(rows) for name, part in self.features.items()}
        return Inputs(features, None if self.keywords is None else self.keywords[rows])


def naive_bayes(
    features: Features, targets: Targets, used: np.ndarray, multi_label: bool
) -> Weights:
    """Each n-gram's log probability in a class: against the other texts, or the other classes."""

    def log_shares(counts: Weights) -> Weights:
        smoothed = counts + _SMOOTHING
        return np.log(smoothed / smoothed.sum(axis=0))

    totals = features.totals(np.c_[targets & used[:, None], used].astype(np.float32))
    seen = np.flatnonzero(totals[: features.sparse_size, -1] > 0)
    counts, overall = totals[seen, :-1], totals[seen, -1:]
    own, weights = log_shares(counts), np.zeros((len(totals), targets.shape[1]), np.float32)
    if multi_label:
        weights[seen] = own - log_shares(np.maximum(overall - counts, 0))
    else:
        weights[seen] = own - own.mean(axis=1, keepdims=True)
    return weights


class Methods:
    """The labelled texts, ready for training every method on any part of them."""

    def __init__(self, inputs: Inputs, labels: Labels) -> None:
        self.rows = np.flatnonzero(labels.known)
        everything = len(self.rows) == len(labels.known)
        self.inputs = inputs if everything else inputs.rows(self.rows)
        self.targets, self.multi_label = labels.targets[self.rows], labels.multi_label
        self._machines = {n: Machine(own, self.targets, self.multi_label) for n, own in self.inputs.features.items()}
        self.names = [*self._machines, "bayes", *["keywords"] * (inputs.keywords is not None)]

    def held_out_scores(
        self, used: Bool[np.ndarray, "labelled"], asked: Int[np.ndarray, "asked"], fit: Fit
    ) -> Scores:
        """Train on the `used` texts, and score the `asked`. The first axis is that of `names`."""
        scores = []
        for name, machine in self._machines.items():
            weights = machine.features.totals(machine.train(used, PENALTIES[name], fit))
            scores.append(machine.features.rows(asked).scores(weights))
        ngrams = self._machines["svm"].features
        weights = naive_bayes(ngrams, self.targets, used, self.multi_label)
        scores.append(ngrams.rows(asked).scores(weights))
        if self.inputs.keywords is not None:
            scores.append(self.inputs.keywords[asked])
        return np.stack(scores)

    def weights(self, name: str, fit: Fit) -> Weights:
        """Train one method on all the labels."""
        used = np.ones(len(self.rows), bool)
        if name == "bayes":
            return naive_bayes(self.inputs.features["svm"], self.targets, used, self.multi_label)
        amounts = self._machines[name].train(used, PENALTIES[name], fit)
        return self.inputs.features[name].totals(amounts)
