"""From features and labels to a model: choose the blend of methods, then train them on all."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from wordlab.research.tasks.labelling.blend import Blend
from wordlab.research.tasks.labelling.features import Scores, Weights
from wordlab.research.tasks.labelling.methods import Inputs, Labels, Methods
from wordlab.research.tasks.labelling.svm import Fit
from wordlab.research.tasks.labelling.validation import (
    FEWEST_LABELS,
    Validation,
    balanced_folds,
    cross_validate,
    make_folds,
    same_for_each_class,
)
from wordlab.research.train.loop import fit


class Learned(NamedTuple):
    """A linear model on `Inputs`."""

    weights: Mapping[str, Weights]
    """For each of the inputs' features, with the blend's weights multiplied in."""
    blend: Blend

    def probabilities(self, inputs: Inputs) -> Scores:
        total = np.zeros((len(inputs.features["svm"]), len(self.blend.bias)), np.float32)
        for name, weights in self.weights.items():
            total += inputs.features[name].scores(weights)
        if inputs.keywords is not None:
            total += self.blend.weights[-1].astype(np.float32) * inputs.keywords
        return self.blend.probabilities(total, inputs.keywords)


class Learner:
    def __init__(self, inputs: Inputs, labels: Labels) -> None:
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
    ) -> tuple[Blend, Validation | None]:
        """Choose the blend by cross-validation, if there are labels enough to split."""
        rows = self._methods.rows
        if len(np.unique(groups := rows if groups is None else groups)) < FEWEST_LABELS:
            return self.prior, None
        random = self._labels.random[rows]
        folds = make_folds(groups, random, seed)
        if random.all() and same_for_each_class(self._labels) > 1 and len(set(groups)) == len(rows):
            folds = balanced_folds(self._methods.targets, seed)
        return cross_validate(self._methods, self.prior, folds, random, on_progress)

    def train(self, blend: Blend, fit_of: Callable[[str], Fit] = lambda stage: fit) -> Learned:
        """Train the methods that the blend uses. `fit_of` gives the loop for a method's stage."""
        weights: dict[str, Weights] = {}
        for name, share in zip(self.names, blend.weights.astype(np.float32), strict=True):
            if share.any() and name != "keywords":
                features = "svm" if name == "bayes" else name
                own = share * self._methods.weights(name, fit_of(name))
                weights[features] = own + weights.get(features, 0)
        return Learned(weights, blend)


def learn(
    inputs: Inputs, labels: Labels, validate: bool = True, seed: int = 0
) -> tuple[Learned, Validation | None]:
    """Both steps, with nothing written to disk."""
    learner = Learner(inputs, labels)
    blend, validation = learner.validate(seed) if validate else (learner.prior, None)
    return learner.train(blend), validation
