"""From features and labels to a model: choose the blend of methods, then train them on all."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from wordlab.research.algorithms.vectors import Vectors
from wordlab.research.tasks.labelling.features.matrix import ClassScores, Weights, steady_product
from wordlab.research.tasks.labelling.learning.blend import Blend
from wordlab.research.tasks.labelling.learning.empty_rule import EmptyEvidence
from wordlab.research.tasks.labelling.learning.exemplars import Exemplars
from wordlab.research.tasks.labelling.learning.fitting import FitOf, in_memory
from wordlab.research.tasks.labelling.learning.methods import GivenLabels, MethodInputs, Methods
from wordlab.research.tasks.labelling.learning.validation import (
    FEWEST_LABELS,
    Validation,
    balanced_folds,
    cross_validate,
    equal_class_size,
    make_folds,
)

_FEW_COPIES = 0.9
"""Folds stay balanced while this share of the labelled texts is left without the copies."""


class StackedModel(NamedTuple):
    """The trained methods, as one model on `MethodInputs`."""

    weights: Mapping[str, Weights]
    """For each of the inputs' features, with the blend's weights multiplied in; and for
    `nearest`, the blend's weights alone."""
    blend: Blend
    exemplars: Exemplars

    def probabilities(self, inputs: MethodInputs) -> ClassScores:
        total = np.zeros((len(inputs.features["svm"]), len(self.blend.bias)), np.float32)
        for name, weights in self.weights.items():
            if name == "nearest" and inputs.encoded is not None:
                total += weights * self.exemplars.scores(inputs.encoded, total.shape[1])
            else:
                total += inputs.features[name].dot(weights, steady_product)
        if inputs.keywords is not None:
            total += self.blend.weights[-1].astype(np.float32) * inputs.keywords
        return self.blend.probabilities(total, inputs.keywords)


class Learner:
    """Fits the blend of the methods by cross-validation, and then trains them on all labels."""

    def __init__(
        self, inputs: MethodInputs, labels: GivenLabels, vectors: Vectors | None = None
    ) -> None:
        """Without an encoder, the exemplars that reasons quote are found by `vectors`."""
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
        n_folds: int | None = None,
        crowded: Bool[np.ndarray, "labelled"] | bool = False,
        empty: EmptyEvidence | None = None,
        any_member: bool = False,
    ) -> tuple[Blend, Validation | None]:
        """Choose the blend by cross-validation, if there are labels enough to split."""
        rows = self._methods.rows
        if len(np.unique(groups := rows if groups is None else groups)) < FEWEST_LABELS:
            return self.prior, None
        random = self._labels.random[rows]
        folds = make_folds(groups, random, seed, n_folds, any_member)
        few_shot = random.all() and equal_class_size(self._labels) > 1
        if few_shot and not n_folds and folds.independent.mean() >= _FEW_COPIES:
            _, firsts, group = np.unique(groups, return_index=True, return_inverse=True)
            fold, half, _ = balanced_folds(self._methods.targets, seed)
            folds = folds._replace(fold=fold[firsts][group], half=half[firsts][group])
        return cross_validate(self._methods, self.prior, folds, random, on_progress, crowded, empty)

    def train(
        self,
        blend: Blend,
        fit_of: FitOf = in_memory,
        exemplars: Bool[np.ndarray, "texts"] | None = None,
    ) -> StackedModel:
        """Train the methods that the blend uses. `fit_of` gives the loop for a method's stage."""
        weights: dict[str, Weights] = {}
        for name, share in zip(self.names, blend.weights.astype(np.float32), strict=True):
            if share.any() and name == "nearest":
                weights[name] = share
            elif share.any() and name != "keywords":
                features = "svm" if name == "bayes" else name
                trained = share * self._methods.weights(name, float(blend.penalty), fit_of(name))
                weights[features] = trained + weights.get(features, 0)
        targets = self._labels.targets & (True if exemplars is None else exemplars[:, None])
        return StackedModel(weights, blend, Exemplars.of(self._vectors, targets))


def learn(
    inputs: MethodInputs, labels: GivenLabels, validate: bool = True, seed: int = 0
) -> tuple[StackedModel, Validation | None]:
    """Cross-validate and train, with nothing written to disk."""
    learner = Learner(inputs, labels)
    blend, validation = learner.validate(seed) if validate else (learner.prior, None)
    return learner.train(blend), validation
