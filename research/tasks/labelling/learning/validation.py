"""Cross-validation: what the model says of labelled texts that it has not learnt from."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from wordlab.research.tasks.labelling.features.matrix import ClassScores
from wordlab.research.tasks.labelling.learning.blend import Blend, Stacked
from wordlab.research.tasks.labelling.learning.empty_rule import EmptyEvidence
from wordlab.research.tasks.labelling.learning.methods import GivenLabels, Methods, Targets

MOST_HELD_OUT = 10_000
"""With more labels than this, only as many folds are trained as it takes to hold this many out."""
FEWEST_LABELS = 4

_FEWEST_TO_TUNE, _EASY_PRECISION, _STRONG_PENALTY = 1000, 0.92, 6.0
_MOST_AT_ONCE = 5_000_000
"""Texts times classes."""
_BLEND_FOLDS = 5
_FEWEST_TO_CALIBRATE = 50
_MOST_IN_BOTH_HALVES = 2000
_STORED_KEYS = (
    *("rows", "independent", "predicted", "confidence", "doubt", "right_with_half"),
    *("share", "alone", "influence"),
)
"""The fields of a `Validation`, as a run's files name them."""


class Validation(NamedTuple):
    """Out-of-fold predictions: no method or blend had seen the label of the text it scores."""

    rows: Int[np.ndarray, "held"]
    """The distinct texts that were held out."""
    independent: Bool[np.ndarray, "held"]
    """One text of each group of near copies."""
    predicted: Bool[np.ndarray, "held classes"]
    confidence: Float[np.ndarray, "held"]
    disagreement: Float[np.ndarray, "held"]
    """How far the prediction's probability exceeds the given label's."""
    correct_with_half: Float[np.ndarray, "held"]
    """1 or 0, for a model that learnt from half of the labels; NaN where it was not asked."""
    train_share: Float[np.ndarray, ""]
    """The share of the labels that each of the other predictions learnt from."""
    method_accuracy: Float[np.ndarray, "methods"]
    """Each method's own accuracy."""
    method_share: Float[np.ndarray, "methods"]
    """Each method's share of the blend's scores."""

    def arrays(self) -> dict[str, np.ndarray]:
        """As a run stores it."""
        return dict(zip(_STORED_KEYS, self, strict=True))

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls._make(arrays[key] for key in _STORED_KEYS)

    def correct(self, labels: GivenLabels) -> Bool[np.ndarray, "held"]:
        return (self.predicted == labels.targets[self.rows]).all(axis=1)


class Folds(NamedTuple):
    """For each labelled text, the fold and the half that hold it out, or -1."""

    fold: Int[np.ndarray, "labelled"]
    half: Int[np.ndarray, "labelled"]
    independent: Bool[np.ndarray, "labelled"]
    """One text of each group of near copies."""


def equal_class_size(labels: GivenLabels) -> int:
    """How many labels each class has, if all have the same few, as in a few-shot set; else 0."""
    sizes = labels.targets[labels.random].sum(axis=0)
    equal = not labels.multi_label and len(sizes) >= 5 and np.ptp(sizes) == 0
    return int(sizes[0]) if equal and sizes[0] <= 20 else 0


def one_of_each(
    groups: Int[np.ndarray, "texts"], preferred: Bool[np.ndarray, "texts"]
) -> Bool[np.ndarray, "texts"]:
    """Each group's first preferred text, or else its first."""
    order = np.argsort(~preferred, kind="stable")
    firsts = order[np.unique(groups[order], return_index=True)[1]]
    return np.isin(np.arange(len(groups)), firsts)


def balanced_folds(targets: Targets, seed: int) -> Folds:
    """Stratified folds for classes of equal size: a fold takes one label of each, or two."""
    order = np.random.default_rng(seed).permutation(len(targets))
    rank = np.empty(len(order), int)
    rank[order] = (np.cumsum(targets[order], axis=0) - 1)[targets[order]]
    place = np.argsort(np.argsort(targets.argmax(axis=0)))  # by its first text, not by its name
    return Folds(rank % 10, (rank + place[targets.argmax(axis=1)]) % 2, np.ones(len(rank), bool))


def make_folds(
    groups: Int[np.ndarray, "labelled"],
    random: np.ndarray,
    seed: int,
    n_folds: int | None = None,
    any_member: bool = False,
) -> Folds:
    """A group stays together, and the random labels are the first to be held out.

    Its first text stands for it, or `any_member`: an original is easier than the replies to it.
    """
    size, rng = len(groups), np.random.default_rng(seed)
    group = np.unique(groups, return_inverse=True)[1]
    order = rng.permutation(group.max() + 1)
    order = order[np.argsort(np.bincount(group, random)[order] == 0, kind="stable")]
    rank = np.argsort(order)[group]
    n_folds = n_folds or (10 if size <= 2000 else max(5, size // MOST_HELD_OUT))
    trained = min(n_folds, max(1, round(MOST_HELD_OUT * n_folds / size)))
    held = rank < np.ceil(len(order) * trained / n_folds)
    half = rng.permutation(len(order))[rank] % 2
    if size > _MOST_IN_BOTH_HALVES:
        half = np.where(rank < len(order) / 2, 0, -1)
    turn = rng.permutation(size) if any_member else np.arange(size)
    independent = one_of_each(groups[turn], random[turn])[np.argsort(turn)]
    return Folds(np.where(held, rank % trained, -1), half, independent)


def _disagreement(
    blend: Blend, probabilities: np.ndarray, given: Targets
) -> Float[np.ndarray, "held"]:
    if blend.multi_label:
        return np.where(given, 1 - 2 * probabilities, 2 * probabilities - 1).max(axis=1)
    return probabilities.max(axis=1) - probabilities[given]


def _choose_penalty(
    methods: Methods, train_mask: np.ndarray, test_rows: Int[np.ndarray, "test"], default: float
) -> tuple[float, ClassScores]:
    """A stronger penalty is tried where many labels fit badly. Also gives the winner's scores."""
    targets = methods.targets[test_rows]

    def mean_average_precision(scores: ClassScores) -> float:
        ranked = np.take_along_axis(targets, np.argsort(-scores, axis=0), axis=0)
        hits = ranked[:, targets.any(axis=0)]
        precision = hits.cumsum(axis=0) / np.arange(1, len(hits) + 1)[:, None]
        return float(np.mean((precision * hits).sum(axis=0) / hits.sum(axis=0))) if hits.size else 1

    first = methods.held_out_scores("svm", train_mask, test_rows, default)
    if len(train_mask) < _FEWEST_TO_TUNE or mean_average_precision(first) > _EASY_PRECISION:
        return default, first
    second = methods.held_out_scores("svm", train_mask, test_rows, _STRONG_PENALTY)
    better = mean_average_precision(second) > mean_average_precision(first)
    return (_STRONG_PENALTY, second) if better else (default, first)


def _held_out_scores(
    methods: Methods, folds: Folds, penalty: float, on_progress: Callable[[float], None]
) -> tuple[Stacked, Stacked, float]:
    """Each method's scores from the folds and from the halves, and the penalty that was chosen."""
    from wordlab.research.train.devices import in_any_thread  # it imports JAX

    held = np.flatnonzero(folds.fold >= 0)
    scores = np.zeros((2, len(methods.names), len(held), methods.targets.shape[1]), np.float32)
    fits = [
        (into, name, parts != number, parts[held] == number)
        for kind, parts in zip(scores, (folds.fold, folds.half), strict=True)
        for number in np.unique(parts[held][parts[held] >= 0])
        for into, name in zip(kind, methods.names, strict=True)
    ]
    into, _, train_mask, test_rows = fits.pop(0)
    penalty, into[test_rows] = _choose_penalty(methods, train_mask, held[test_rows], penalty)

    def score(into: ClassScores, name: str, train_mask: np.ndarray, test_rows: np.ndarray) -> None:
        into[test_rows] = methods.held_out_scores(name, train_mask, held[test_rows], penalty)

    # One fit keeps one core busy. Large ones take turns, to save memory.
    threads = min(os.cpu_count() or 1, 4, 1 + _MOST_AT_ONCE // methods.targets.size)
    with ThreadPoolExecutor(threads) as pool:
        for done, _ in enumerate(pool.map(in_any_thread(score), *zip(*fits, strict=True))):
            on_progress(done / len(fits))
    return scores[0], scores[1], penalty


def cross_validate(
    methods: Methods,
    prior: Blend,
    folds: Folds,
    random: Bool[np.ndarray, "labelled"],
    on_progress: Callable[[float], None] = lambda share: None,
    crowded: Bool[np.ndarray, "labelled"] | bool = False,
    empty: EmptyEvidence | None = None,
) -> tuple[Blend, Validation]:
    """The blend for the methods, and how well it does.

    The `crowded` texts have so many near copies that only one of each group tunes the blend.
    """
    held = np.flatnonzero(folds.fold >= 0)
    fold, half, targets = folds.fold[held], folds.half[held], methods.targets[held]
    scores, with_half, penalty = _held_out_scores(methods, folds, float(prior.penalty), on_progress)
    prior = prior._replace(penalty=np.array(penalty))

    # A text whose class its fold never saw says nothing about the methods.
    usable = np.ones(len(held), bool)
    for number in () if prior.multi_label else np.unique(fold):
        seen = methods.targets[folds.fold != number].any(axis=0)
        usable[fold == number] = targets[fold == number][:, seen].any(axis=1)

    def probabilities(blend: Blend, stacked: Stacked) -> np.ndarray:
        keywords = stacked[-1] if "keywords" in methods.names else None
        return blend.probabilities(blend.weighted_sum(stacked), keywords)

    counted = (folds.independent | np.logical_not(crowded))[held]

    def fitted(rows: Bool[np.ndarray, "held"]) -> Blend:
        rows = rows & counted
        blend = prior.fit(methods.names, scores[:, rows & usable], targets[rows & usable])
        return blend.with_thresholds(probabilities(blend, scores[:, rows]))

    def decided(
        blend: Blend, stacked: Stacked, rows: Bool[np.ndarray, "held"], parts: np.ndarray
    ) -> tuple[Targets, np.ndarray, np.ndarray]:
        """The labels, their confidence, and their disagreement with the given ones."""
        probs, blank = probabilities(blend, stacked[:, rows]), np.zeros(rows.sum(), bool)
        if empty:
            blank = empty.apply_held_out(probs, held[rows], parts)
        chosen, confidence = blend.decide(probs)
        disagreement = _disagreement(blend, probs, targets[rows])
        return chosen & ~blank[:, None], confidence * ~blank, disagreement * ~blank

    predicted = targets.copy()
    confidence, disagreement, correct_with_half = np.zeros((3, len(held)))
    parts = fold if fold.any() else np.arange(len(held))
    for number in np.unique(parts % _BLEND_FOLDS):
        blend = fitted(~(rows := parts % _BLEND_FOLDS == number))
        found = decided(blend, scores, rows, folds.fold)
        predicted[rows], confidence[rows], disagreement[rows] = found
        halved = decided(blend, with_half, rows, folds.half)[0]
        correct_with_half[rows] = (halved == targets[rows]).all(axis=1)

    sample = random[held] & counted
    sample = sample if sample.sum() >= _FEWEST_TO_CALIBRATE else usable & counted
    sample &= confidence > 0  # an empty answer that is left blank has none
    correct = (predicted == targets).all(axis=1)
    blend = fitted(np.ones(len(held), bool)).calibrated(confidence[sample], correct[sample])
    by_method = [one > 0 if blend.multi_label else blend.decide(one)[0] for one in scores]
    independent = folds.independent[held]
    spread = (blend.weights * scores.std(axis=1)).mean(axis=1)
    return blend, Validation(
        methods.rows[held],
        independent,
        predicted,
        blend.recalibrate(confidence),
        disagreement,
        np.where(half >= 0, correct_with_half, np.nan),
        np.asarray(1 - np.bincount(fold)[fold].mean() / len(folds.fold)),
        np.array([(one == targets).all(axis=1)[independent].mean() for one in by_method]),
        spread / (spread.sum() or 1),
    )
