"""From features and labels to a model: choose the blend of methods, then train them on all."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from wordlab.research.algorithms.vectors import Vectors
from wordlab.research.tasks.labelling.features.matrix import Scores, Weights
from wordlab.research.tasks.labelling.learning.blend import Blend
from wordlab.research.tasks.labelling.learning.examples import Examples
from wordlab.research.tasks.labelling.learning.fitting import FitOf, in_memory
from wordlab.research.tasks.labelling.learning.methods import Inputs, Labels, Methods
from wordlab.research.tasks.labelling.learning.validation import (
    FEWEST_LABELS,
    Validation,
    balanced_folds,
    cross_validate,
    make_folds,
    same_for_each_class,
)


class Learned(NamedTuple):
    """The trained methods, as one model on `Inputs`."""

    weights: Mapping[str, Weights]
    """For each of the inputs' features, with the blend's weights multiplied in; and for
    `nearest`, the blend's weights alone."""
    blend: Blend
    examples: Examples

    def probabilities(self, inputs: Inputs) -> Scores:
        total = np.zeros((len(inputs.features["svm"]), len(self.blend.bias)), np.float32)
        for name, weights in self.weights.items():
            if name == "nearest" and inputs.encoded is not None:
                total += weights * self.examples.scores(inputs.encoded, total.shape[1])
            else:
                total += inputs.features[name].scores(weights)
        if inputs.keywords is not None:
            total += self.blend.weights[-1].astype(np.float32) * inputs.keywords
        return self.blend.probabilities(total, inputs.keywords)


class Learner:
    def __init__(self, inputs: Inputs, labels: Labels, vectors: Vectors | None = None) -> None:
        """Without an encoder, the examples for reasons are found by `vectors`."""
        vectors = inputs.features["svm"].dense if vectors is None else vectors
        self._vectors = vectors if inputs.encoded is None else inputs.encoded
        self._methods, self._labels = Methods(inputs, labels), labels
        self.names = self._methods.names
        targets, keywords = self._methods.targets, self._methods.inputs.keywords
        self.prior = Blend.prior(self.names, targets, keywords, labels.multi_label)
        """The blend to use without cross-validation."""

    def validate(
        self,
        seed: int = 0,
        groups: Int[np.ndarray, "labelled"] | None = None,
        on_progress: Callable[[float], None] = lambda share: None,
        parts: int | None = None,
    ) -> tuple[Blend, Validation | None]:
        """Choose the blend by cross-validation, if there are labels enough to split."""
        rows = self._methods.rows
        if len(np.unique(groups := rows if groups is None else groups)) < FEWEST_LABELS:
            return self.prior, None
        random = self._labels.random[rows]
        folds = make_folds(groups, random, seed, parts)
        if (
            not parts
            and random.all()
            and same_for_each_class(self._labels) > 1
            and len(set(groups)) == len(rows)
        ):
            folds = balanced_folds(self._methods.targets, seed)
        return cross_validate(self._methods, self.prior, folds, random, on_progress)

    def train(
        self,
        blend: Blend,
        fit_of: FitOf = in_memory,
        examples: Bool[np.ndarray, "texts"] | None = None,
    ) -> Learned:
        """Train the methods that the blend uses. `fit_of` gives the loop for a method's stage."""
        weights: dict[str, Weights] = {}
        for name, share in zip(self.names, blend.weights.astype(np.float32), strict=True):
            if share.any() and name == "nearest":
                weights[name] = share
            elif share.any() and name != "keywords":
                features = "svm" if name == "bayes" else name
                trained = share * self._methods.weights(name, float(blend.penalty), fit_of(name))
                weights[features] = trained + weights.get(features, 0)
        targets = self._labels.targets & (True if examples is None else examples[:, None])
        return Learned(weights, blend, Examples.of(self._vectors, targets))


def learn(
    inputs: Inputs, labels: Labels, validate: bool = True, seed: int = 0
) -> tuple[Learned, Validation | None]:
    """Both steps, with nothing written to disk."""
    learner = Learner(inputs, labels)
    blend, validation = learner.validate(seed) if validate else (learner.prior, None)
    return learner.train(blend), validation
