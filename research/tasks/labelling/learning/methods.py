"""The methods that learn from labels. All but `nearest` are linear in their features."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from wordlab.research.algorithms.vectors import Vectors
from wordlab.research.tasks.labelling.features.matrix import ClassScores, FeatureMatrix, Weights
from wordlab.research.tasks.labelling.learning.exemplars import Exemplars
from wordlab.research.tasks.labelling.learning.fitting import Fit, in_memory

Targets = Bool[np.ndarray, "texts classes"]

TITLES = {
    "svm": "an SVM on word and character n-grams",
    "bayes": "naive Bayes on the n-grams",
    "nearest": "the nearest labelled text of each class",
    "vectors": "an SVM on document vectors",
    "graph": "an SVM on vectors smoothed over the unlabelled texts",
    "keywords": "the model that the keywords taught",
}
_PENALTIES = {"vectors": 0.5, "graph": 0.25}
"""The penalty of the SVM on n-grams is chosen by cross-validation."""
_ENCODER_WEIGHT = np.float32(1.25)
_SMOOTHING = 0.05


class GivenLabels(NamedTuple):
    """The labels that people gave, for each distinct text."""

    classes: list[str]
    multi_label: bool
    targets: Targets
    known: Bool[np.ndarray, "texts"]
    """Whether a text is labelled. If a text may have several labels, it may also have none."""
    random: Bool[np.ndarray, "texts"]
    """The known texts that count as a random sample, and so may measure the accuracy."""


class MethodInputs(NamedTuple):
    """What the methods see of some texts. None of it depends on a label."""

    features: dict[str, FeatureMatrix]
    """The features of each SVM in use. Naive Bayes shares those of `svm`."""
    encoded: Vectors | None
    """An encoder's vectors."""
    keywords: ClassScores | None
    """The keywords' log probabilities; with several labels a text, their log odds. Those of
    the classes' descriptions take this place too, since they also need no label."""

    @classmethod
    def of(
        cls,
        ngrams: FeatureMatrix,
        encoded: Vectors | None,
        dense: Mapping[str, Vectors],
        keywords: ClassScores | None = None,
    ) -> Self:
        """An encoder's vectors are joined to the n-grams. The last column is for the bias."""
        ones = np.ones((len(ngrams), 1), np.float32)
        joined = ones if encoded is None else np.hstack([_ENCODER_WEIGHT * encoded, ones])
        features = {"svm": replace(ngrams, dense=joined)}
        for name, vectors in dense.items():
            features[name] = FeatureMatrix.of_vectors(np.hstack([vectors, ones]))
        return cls(features, encoded, keywords)

    def rows(self, rows: Int[np.ndarray, "rows"] | slice) -> "MethodInputs":
        features = {name: part.rows(rows) for name, part in self.features.items()}
        return MethodInputs(features, *(None if part is None else part[rows] for part in self[1:]))


def naive_bayes(
    features: FeatureMatrix, targets: Targets, train_mask: np.ndarray, multi_label: bool
) -> Weights:
    """Each n-gram's log probability in a class: against the other texts, or the other classes."""

    def log_shares(counts: Weights) -> Weights:
        smoothed = counts + _SMOOTHING
        return np.log(smoothed / smoothed.sum(axis=0))

    members = np.c_[targets & train_mask[:, None], train_mask]
    totals = features.transpose_dot(members.astype(np.float32))
    seen = np.flatnonzero(totals[: features.sparse_size, -1] > 0)
    counts, overall = totals[seen, :-1], totals[seen, -1:]
    inside, weights = log_shares(counts), np.zeros((len(totals), targets.shape[1]), np.float32)
    if multi_label:
        weights[seen] = inside - log_shares(np.maximum(overall - counts, 0))
    else:
        weights[seen] = inside - inside.mean(axis=1, keepdims=True)
    return weights


class Methods:
    """The labelled texts, ready for training every method on any part of them."""

    def __init__(self, inputs: MethodInputs, labels: GivenLabels) -> None:
        from wordlab.research.tasks.labelling.learning.svm import LinearSVM  # it imports JAX

        self.rows = np.flatnonzero(labels.known)
        everything = len(self.rows) == len(labels.known)
        self.inputs = inputs if everything else inputs.rows(self.rows)
        self.targets, self.multi_label = labels.targets[self.rows], labels.multi_label
        self._svms = {
            name: LinearSVM(features, self.targets, balanced=self.multi_label)
            for name, features in self.inputs.features.items()
        }
        self.names = [*self._svms, "bayes"]
        self.names += ["nearest"] * (inputs.encoded is not None)
        self.names += ["keywords"] * (inputs.keywords is not None)

    def held_out_scores(
        self,
        name: str,
        train_mask: Bool[np.ndarray, "labelled"],
        test_rows: Int[np.ndarray, "test"],
        penalty: float,
    ) -> ClassScores:
        """Train one method on some texts, and score others. Nothing is stored."""
        if name == "keywords" and self.inputs.keywords is not None:
            return self.inputs.keywords[test_rows]
        if name == "nearest" and (vectors := self.inputs.encoded) is not None:
            exemplars = Exemplars.of(vectors, self.targets & train_mask[:, None])
            return exemplars.scores(vectors[test_rows], self.targets.shape[1])
        features = self._svms["svm" if name == "bayes" else name].features
        weights = self._weights(name, features, train_mask, penalty, in_memory(name))
        return features.rows(test_rows).dot(weights)

    def weights(self, name: str, penalty: float, fit: Fit) -> Weights:
        """Train an SVM or naive Bayes on all the labels."""
        features = self.inputs.features["svm" if name == "bayes" else name]
        return self._weights(name, features, np.ones(len(self.rows), bool), penalty, fit)

    def _weights(
        self, name: str, features: FeatureMatrix, train_mask: np.ndarray, penalty: float, fit: Fit
    ) -> Weights:
        if name == "bayes":
            return naive_bayes(features, self.targets, train_mask, self.multi_label)
        dual_coef = self._svms[name].train(train_mask, _PENALTIES.get(name, penalty), fit)
        return features.transpose_dot(dual_coef)
