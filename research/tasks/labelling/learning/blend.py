"""How much each method counts, and how its scores become labels and a confidence.

The methods' scores are added up with weights, and a bias for each class. These are fitted to
scores of texts that the methods had not seen (stacking; Wolpert 1992), so they choose among the
methods and calibrate the result at once. A prior keeps them sensible when labels are few.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float
from scipy import optimize, special

from wordlab.research.tasks.labelling.features.matrix import ClassScores
from wordlab.research.tasks.labelling.learning.methods import Targets

Stacked = Float[np.ndarray, "methods texts classes"]
Confidence = Float[np.ndarray, "texts"]

_PRIOR = {"svm": 2.0, "bayes": 0.2, "vectors": 1.0, "graph": 3.0, "nearest": 4.0, "keywords": 1.0}
"""The prior's mean weights."""
_PRIOR_STD = 0.5
"""Its standard deviations, as a share of those."""
_BIAS_STD = 0.2
_LOWEST_THRESHOLD = 0.1
_HALF_WEIGHT_LABELS = 100
"""Beside keywords, the other methods start at half their weight with this many labels."""
_FALSE_POSITIVES = 5
"""The odds of a class without labels halve when its keywords claim this many labelled texts."""


def _logit(probs: np.ndarray) -> np.ndarray:
    return special.logit(np.clip(probs, 1e-6, 1 - 1e-6))


def _logistic_regression(
    scores: Stacked,
    targets: Targets,
    weights: Float[np.ndarray, "methods"],
    stds: Float[np.ndarray, "methods"],
    multi_label: bool,
    bias: float = 0.0,
) -> tuple[Float[np.ndarray, "methods"], Float[np.ndarray, "classes"]]:
    """Logistic regression with no weight below 0, and a normal prior around the given values."""
    (methods, texts, classes), y = scores.shape, targets.astype(np.float32)
    flat = scores.reshape(methods, -1).astype(np.float32)
    # The unknowns are the weights, a bias for all classes, and one for each.
    means = np.r_[weights, bias, np.zeros(classes)]
    stds = np.r_[stds, 1, [_BIAS_STD] * classes]
    sizes = np.r_[scores.std(axis=(1, 2)), 1, [classes**-0.5] * classes]
    scales = (stds**-2 + 0.1 * y.sum() * sizes**2) ** -0.5  # for a well-scaled search

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        values = (means + (shift := scales * x)).astype(np.float32)
        logits = (values[:methods] @ flat).reshape(texts, classes)
        logits += values[methods] + values[methods + 1 :]
        if multi_label:
            probs, totals = special.expit(logits), np.logaddexp(0, logits)
        else:
            probs = np.exp(logits := logits - logits.max(axis=1, keepdims=True))
            probs /= (sums := probs.sum(axis=1, keepdims=True))
            totals = np.log(sums)
        errors = probs - y
        by_class = errors.sum(axis=0, dtype=float)
        gradient = np.r_[flat @ errors.ravel(), by_class.sum(), by_class] + shift / stds**2
        value = totals.sum(dtype=float) - (y * logits).sum(dtype=float)
        return value + np.sum((shift / stds) ** 2) / 2, scales * gradient

    bounds = optimize.Bounds(np.r_[-weights / scales[:methods], [-np.inf] * (1 + classes)])
    found = optimize.minimize(loss, 0 * means, jac=True, bounds=bounds, options={"ftol": 1e-5})
    values = means + scales * found.x
    return values[:methods].round(6).clip(0), values[methods] + values[methods + 1 :]


class Blend(NamedTuple):
    """The second level of the stack. Runs store it under its fields' names."""

    weights: Float[np.ndarray, "methods classes"]
    bias: Float[np.ndarray, "classes"]
    from_keywords: Float[np.ndarray, "classes"]
    """For a class that has keywords but no label yet, the keywords' weight; else 0."""
    thresholds: Float[np.ndarray, "classes"]
    """With several labels a text, the probability at which each applies; else empty."""
    calibration: Float[np.ndarray, "2"]
    """The slope and intercept that turn the log odds of a prediction into its confidence."""
    penalty: Float[np.ndarray, ""] = np.array(1.0)
    """The penalty that was chosen for the SVM on n-grams."""

    @classmethod
    def prior(
        cls, names: Sequence[str], targets: Targets, keywords: ClassScores | None, multi_label: bool
    ) -> Self:
        """The blend before any fitting. `keywords` has their scores for the labelled texts."""
        weights, classes = np.array([_PRIOR[name] for name in names]), targets.shape[1]
        from_keywords = np.zeros(classes)
        if keywords is not None:
            weights[:-1] *= len(targets) / (len(targets) + _HALF_WEIGHT_LABELS)
            probs = special.expit(keywords) if multi_label else np.exp(keywords)
            from_keywords = ~targets.any(axis=0) / (1 + probs.sum(axis=0) / _FALSE_POSITIVES)
        thresholds = np.full(classes * multi_label, 0.5)
        weights = np.repeat(weights[:, None], classes, axis=1)
        return cls(weights, np.zeros(classes), from_keywords, thresholds, np.array([1.0, 0.0]))

    @property
    def multi_label(self) -> bool:
        return len(self.thresholds) > 0

    def fit(self, names: Sequence[str], scores: Stacked, targets: Targets) -> Self:
        """The MAP estimate of the weights and biases, with this blend as the prior's mean.

        With several labels a text, each class then adjusts the weights that they share.
        """
        with_labels = np.flatnonzero(self.from_keywords == 0)
        if not (len(targets) and len(with_labels)):
            return self
        stds = _PRIOR_STD * np.sqrt(self.weights[:, 0] * [_PRIOR[name] for name in names])
        weights, bias = self.weights.copy(), self.bias.copy()
        together = scores[:, :, with_labels], targets[:, with_labels], weights[:, 0]
        shared, bias[with_labels] = _logistic_regression(*together, stds, self.multi_label)
        weights[:] = shared[:, None]
        for label in with_labels if self.multi_label else ():
            alone = scores[:, :, [label]], targets[:, [label]], shared, stds
            weights[:, label], (bias[label],) = _logistic_regression(*alone, True, bias[label])
        return self._replace(weights=weights, bias=bias)

    def weighted_sum(self, scores: Stacked) -> ClassScores:
        return np.einsum("mc,mtc->tc", self.weights.astype(np.float32), scores)

    def probabilities(self, total: ClassScores, keywords: ClassScores | None) -> ClassScores:
        """From the weighted sum of the methods' scores."""
        logits, keywords_only = total + self.bias.astype(np.float32), self.from_keywords > 0
        if self.multi_label:
            if keywords is not None:
                log_weights = np.log(self.from_keywords[keywords_only])
                logits[:, keywords_only] = keywords[:, keywords_only] + log_weights
            return special.expit(logits)
        probs = special.softmax(np.where(keywords_only, -1e30, logits), axis=1)
        if keywords is not None and keywords_only.any():
            keyword_probs = np.exp(keywords[:, keywords_only])
            probs *= np.maximum(1 - keyword_probs.sum(axis=1, keepdims=True), 1e-9)
            probs[:, keywords_only] = keyword_probs * self.from_keywords[keywords_only]
            probs /= probs.sum(axis=1, keepdims=True)
        return probs

    def with_thresholds(self, probabilities: ClassScores) -> Self:
        """A class's F1 is highest where the threshold is half of it (Lipton 2014)."""
        if not (self.multi_label and len(probabilities)):
            return self
        true_positives = np.cumsum(-np.sort(-probabilities, axis=0), axis=0)
        predicted = np.arange(1, len(true_positives) + 1)[:, None]
        expected_f1 = 2 * true_positives / (predicted + true_positives[-1])
        return self._replace(thresholds=np.maximum(expected_f1.max(axis=0) / 2, _LOWEST_THRESHOLD))

    def decide(self, probabilities: ClassScores) -> tuple[Targets, Confidence]:
        """Each text's labels, and the chance that they are exactly right."""
        if self.multi_label:
            chosen = probabilities >= self.thresholds
            confidence = np.where(chosen, probabilities, 1 - probabilities).prod(axis=1)
        else:
            chosen = probabilities.argmax(axis=1)[:, None] == np.arange(probabilities.shape[1])
            confidence = probabilities.max(axis=1)
        return chosen, self.recalibrate(confidence)

    def recalibrate(self, probs: Confidence) -> Confidence:
        slope, intercept = self.calibration
        return special.expit(slope * _logit(probs.astype(float)) + intercept)

    def calibrated(self, confidence: Confidence, correct: Bool[np.ndarray, "texts"]) -> Self:
        """Platt scaling, with a prior that leaves the confidence as it is."""
        log_odds, start = _logit(confidence), np.array([1.0, 0.0])

        def loss(line: np.ndarray) -> float:
            logits = line[0] * log_odds + line[1]
            prior = np.sum(((line - start) / [0.2, 0.5]) ** 2) / 2
            return np.sum(np.logaddexp(0, logits) - correct * logits) + prior

        found = optimize.minimize(loss, start, bounds=[(0.1, None), (None, None)])
        return self._replace(calibration=found.x)
