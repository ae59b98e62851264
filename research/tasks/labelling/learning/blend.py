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

from wordlab.research.tasks.labelling.features.matrix import Scores
from wordlab.research.tasks.labelling.learning.methods import Targets

Stacked = Float[np.ndarray, "methods texts classes"]
Confidence = Float[np.ndarray, "texts"]

_USUAL = {"svm": 2.0, "bayes": 0.2, "vectors": 1.0, "graph": 3.0, "nearest": 4.0, "keywords": 1.0}
"""The prior's mean weights."""
_SPREAD = 0.5
"""Its standard deviations, as a share of those."""
_BIAS_SPREAD = 0.2
_LOWEST_THRESHOLD = 0.1
_TRUST = 100
"""Beside keywords, the other methods start at half their weight with this many labels."""
_FALSE_ALARMS = 5
"""The odds of a class without labels halve when its keywords claim this many labelled texts."""


def _logit(chances: np.ndarray) -> np.ndarray:
    return special.logit(np.clip(chances, 1e-6, 1 - 1e-6))


def _regress(
    scores: Stacked,
    targets: Targets,
    weights: Float[np.ndarray, "methods"],
    spreads: Float[np.ndarray, "methods"],
    multi_label: bool,
    bias: float = 0.0,
) -> tuple[Float[np.ndarray, "methods"], Float[np.ndarray, "classes"]]:
    """Logistic regression with no weight below 0, and a normal prior around the given values."""
    (methods, texts, classes), wanted = scores.shape, targets.astype(np.float32)
    flat = scores.reshape(methods, -1).astype(np.float32)
    # The unknowns are the weights, a bias for all classes, and one for each.
    means = np.r_[weights, bias, np.zeros(classes)]
    spreads = np.r_[spreads, 1, [_BIAS_SPREAD] * classes]
    sizes = np.r_[scores.std(axis=(1, 2)), 1, [classes**-0.5] * classes]
    units = (spreads**-2 + 0.1 * wanted.sum() * sizes**2) ** -0.5  # for a well-scaled search

    def loss(unknowns: np.ndarray) -> tuple[float, np.ndarray]:
        values = (means + (shift := units * unknowns)).astype(np.float32)
        logits = (values[:methods] @ flat).reshape(texts, classes)
        logits += values[methods] + values[methods + 1 :]
        if multi_label:
            chances, totals = special.expit(logits), np.logaddexp(0, logits)
        else:
            chances = np.exp(logits := logits - logits.max(axis=1, keepdims=True))
            chances /= (sums := chances.sum(axis=1, keepdims=True))
            totals = np.log(sums)
        errors = chances - wanted
        by_class = errors.sum(axis=0, dtype=float)
        slopes = np.r_[flat @ errors.ravel(), by_class.sum(), by_class] + shift / spreads**2
        value = totals.sum(dtype=float) - (wanted * logits).sum(dtype=float)
        return value + np.sum((shift / spreads) ** 2) / 2, units * slopes

    bounds = optimize.Bounds(np.r_[-weights / units[:methods], [-np.inf] * (1 + classes)])
    found = optimize.minimize(loss, 0 * means, jac=True, bounds=bounds, options={"ftol": 1e-5})
    values = means + units * found.x
    return values[:methods].round(6).clip(0), values[methods] + values[methods + 1 :]


class Blend(NamedTuple):
    """In plain arrays."""

    weights: Float[np.ndarray, "methods classes"]
    bias: Float[np.ndarray, "classes"]
    from_keywords: Float[np.ndarray, "classes"]
    """For a class that has keywords but no label yet, how far they are believed; else 0."""
    thresholds: Float[np.ndarray, "classes"]
    """With several labels a text, the probability at which each applies; else empty."""
    calibration: Float[np.ndarray, "2"]
    """The slope and intercept that turn the log odds of a prediction into its confidence."""
    penalty: Float[np.ndarray, ""] = np.array(1.0)
    """Of the SVM on n-grams."""

    @classmethod
    def prior(
        cls, names: Sequence[str], targets: Targets, keywords: Scores | None, multi_label: bool
    ) -> Self:
        """Before any fitting. `keywords` has their scores for the labelled texts."""
        weights, classes = np.array([_USUAL[name] for name in names]), targets.shape[1]
        from_keywords = np.zeros(classes)
        if keywords is not None:
            weights[:-1] *= len(targets) / (len(targets) + _TRUST)
            chances = special.expit(keywords) if multi_label else np.exp(keywords)
            from_keywords = ~targets.any(axis=0) / (1 + chances.sum(axis=0) / _FALSE_ALARMS)
        thresholds = np.full(classes * multi_label, 0.5)
        weights = np.repeat(weights[:, None], classes, axis=1)
        return cls(weights, np.zeros(classes), from_keywords, thresholds, np.array([1.0, 0.0]))

    @property
    def multi_label(self) -> bool:
        return len(self.thresholds) > 0

    def fitted(self, names: Sequence[str], scores: Stacked, targets: Targets) -> Self:
        """The most probable weights and biases, with this blend as the prior's mean.

        With several labels a text, each class then adjusts the weights that they share.
        """
        taught = np.flatnonzero(self.from_keywords == 0)
        if not (len(targets) and len(taught)):
            return self
        spreads = _SPREAD * np.sqrt(self.weights[:, 0] * [_USUAL[name] for name in names])
        weights, bias = self.weights.copy(), self.bias.copy()
        shared, bias[taught] = _regress(
            scores[:, :, taught], targets[:, taught], weights[:, 0], spreads, self.multi_label
        )
        weights[:] = shared[:, None]
        for label in taught if self.multi_label else ():
            alone = scores[:, :, [label]], targets[:, [label]]
            weights[:, label], (bias[label],) = _regress(*alone, shared, spreads, True, bias[label])
        return self._replace(weights=weights, bias=bias)

    def total(self, scores: Stacked) -> Scores:
        return np.einsum("mc,mtc->tc", self.weights.astype(np.float32), scores)

    def probabilities(self, total: Scores, keywords: Scores | None) -> Scores:
        """From the weighted sum of the methods' scores."""
        logits, untaught = total + self.bias.astype(np.float32), self.from_keywords > 0
        if self.multi_label:
            if keywords is not None:
                logits[:, untaught] = keywords[:, untaught] + np.log(self.from_keywords[untaught])
            return special.expit(logits)
        chances = special.softmax(np.where(untaught, -1e30, logits), axis=1)
        if keywords is not None and untaught.any():
            said = np.exp(keywords[:, untaught])
            chances *= np.maximum(1 - said.sum(axis=1, keepdims=True), 1e-9)
            chances[:, untaught] = said * self.from_keywords[untaught]
            chances /= chances.sum(axis=1, keepdims=True)
        return chances

    def with_thresholds(self, probabilities: Scores) -> Self:
        """A class's F1 is highest where the threshold is half of it (Lipton 2014)."""
        if not (self.multi_label and len(probabilities)):
            return self
        hits = np.cumsum(-np.sort(-probabilities, axis=0), axis=0)
        expected = 2 * hits / (np.arange(1, len(hits) + 1)[:, None] + hits[-1])
        return self._replace(thresholds=np.maximum(expected.max(axis=0) / 2, _LOWEST_THRESHOLD))

    def decide(self, probabilities: Scores) -> tuple[Targets, Confidence]:
        """Each text's labels, and the chance that they are exactly right."""
        if self.multi_label:
            chosen = probabilities >= self.thresholds
            chance = np.where(chosen, probabilities, 1 - probabilities).prod(axis=1)
        else:
            chosen = probabilities.argmax(axis=1)[:, None] == np.arange(probabilities.shape[1])
            chance = probabilities.max(axis=1)
        return chosen, self.recalibrate(chance)

    def recalibrate(self, chances: Confidence) -> Confidence:
        slope, intercept = self.calibration
        return special.expit(slope * _logit(chances.astype(float)) + intercept)

    def calibrated(self, confidence: Confidence, right: Bool[np.ndarray, "texts"]) -> Self:
        """Platt scaling, with a prior that leaves the confidence as it is."""
        odds, start = _logit(confidence), np.array([1.0, 0.0])

        def loss(line: np.ndarray) -> float:
            logits, prior = line[0] * odds + line[1], np.sum(((line - start) / [0.2, 0.5]) ** 2) / 2
            return np.sum(np.logaddexp(0, logits) - right * logits) + prior

        found = optimize.minimize(loss, start, bounds=[(0.1, None), (None, None)])
        return self._replace(calibration=found.x)
