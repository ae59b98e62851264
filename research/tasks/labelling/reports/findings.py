"""What an `Evaluation` shows, in sentences for the terminal, the report and summary.json."""

import logging
import math
from typing import Any

import numpy as np

from wordlab.research.reporting.classification import warn_of_unpredicted
from wordlab.research.tasks.labelling.features.lsa import LSA
from wordlab.research.tasks.labelling.inputs.sampling import SORTED_BLOCK
from wordlab.research.tasks.labelling.learning.estimates import (
    FEWEST_RANDOM,
    fewest_for,
)
from wordlab.research.tasks.labelling.learning.methods import TITLES
from wordlab.research.tasks.labelling.learning.validation import equal_class_size
from wordlab.research.tasks.labelling.reports.caveats import caveats
from wordlab.research.tasks.labelling.reports.evaluation import Evaluation

log = logging.getLogger(__name__)

_MANY_COPIES = 0.05
_FAR_MORE = 10
"""A number of labels that is over this many times the present one is barely a guess."""


def method_titles(evaluation: Evaluation) -> list[str]:
    encoded = not isinstance(evaluation.classifier.featurizer.embedding, LSA)
    titles = TITLES | {"svm": TITLES["svm"] + " and the encoder's vectors" * encoded}
    if evaluation.dataset.descriptions:
        taught = "names and descriptions" + " and keywords" * bool(evaluation.dataset.matches)
        titles["keywords"] = f"the model that the classes' {taught} taught"
    return [titles[name] for name in evaluation.trainer.learner.names]


def method(evaluation: Evaluation) -> str:
    titles = method_titles(evaluation)
    if not evaluation.validation:
        weights = evaluation.classifier.model.blend.weights
        used = [title for title, weight in zip(titles, weights, strict=True) if weight.any()]
        return f"Without labels enough to cross-validate, the labels come from {'; '.join(used)}."
    ranked = sorted(zip(evaluation.validation.method_share, titles, strict=True), reverse=True)
    used = [f"{title} ({share:.0%})" for share, title in ranked if share >= 0.005]
    return (
        f"Cross-validation on {len(evaluation.validation.rows):,} labels chose {'; '.join(used)}."
    )


def assumption(evaluation: Evaluation) -> str:
    """What must be true for the estimate to hold, if it is not known to be."""
    return " ".join(caveats(evaluation.dataset)) if evaluation.estimate else ""


def verdict(evaluation: Evaluation) -> str:
    """The estimate, or why there is none."""
    labels = evaluation.dataset.labels
    if not (estimate := evaluation.estimate):
        cause = (
            f"it takes at least {FEWEST_RANDOM} labels of rows that were drawn at random, not"
            f" counting near copies. Label at least {evaluation.random_labels_needed} more"
        )
        if (size := equal_class_size(labels)) in (1, 2):
            cause = f"with {size} label(s) for each class, none can be spared"
        if evaluation.dataset.sorted_block:
            cause = SORTED_BLOCK
        return f"There is no estimate of the accuracy: {cause}."
    what = "new texts like these"
    if not evaluation.dataset.fully_labelled:
        what = "rows like those that the random labels were drawn from"
    if max(evaluation.near_copies, evaluation.kept_together) > _MANY_COPIES * len(
        evaluation.dataset.rows
    ):
        what += " (those without a labelled copy)"
    what += ", with all of a row's labels right" * labels.multi_label
    return (
        f"Estimated accuracy on {what}: {estimate.value:.1%}, with a 95% interval of"
        f" {estimate.low:.1%} to {estimate.high:.1%}, from {estimate.rows:,} held-out labels."
        f" {assumption(evaluation)}"
    ).strip()


def copies_note(evaluation: Evaluation) -> str:
    dataset = evaluation.dataset
    note = f"{evaluation.near_copies:,} row(s) are copies or near copies of another."
    note *= bool(evaluation.near_copies)
    if evaluation.validation and evaluation.kept_together:
        held = len(evaluation.validation.rows)
        found = "copies" + " or to share a rare passage" * (dataset.split_version > 2)
        note += (
            f" Cross-validation kept together the texts that it found to be {found}, so its"
            f" {held:,} different texts count as {held - evaluation.kept_together:,}. Texts that"
            " are related in other ways, as by their author, can still flatter it."
        )
    group, known = dataset.copy_group, dataset.labels.known
    easy = dataset.copies @ (np.isin(group, group[known]) & ~known)
    if evaluation.estimate and easy and not dataset.fully_labelled:
        note += (
            f" {easy:,} row(s) without a label are near copies of labelled ones, and may be"
            " right more often than the estimate says."
        )
    return note.strip()


def precision_note(evaluation: Evaluation) -> str:
    if not evaluation.cutoff:
        return ""
    asked = f"{100 * evaluation.cutoff.precision:g}%"
    have, known = (
        evaluation.estimate.rows if evaluation.estimate else 0,
        evaluation.dataset.labels.known,
    )
    if evaluation.cutoff.threshold <= 1:
        rows = "them" if (evaluation.dataset.copies * ~known).any() else f"{have:,} held-out ones"
        return (
            f"For a precision of {asked}, rows are labelled from a confidence of"
            f" {evaluation.cutoff.threshold:.3f}: {evaluation.labelled_share:.1%} of {rows}."
            f" The others are held back. {assumption(evaluation)}"
        ).strip()
    cause = "the surest held-out rows do not show it. Lower it, or mend or add labels"
    if have < (fewest := fewest_for(evaluation.cutoff.precision)):
        cause = f"it takes at least {fewest:,} random labels, and there are {have:,}"
    if (needed := evaluation.cutoff.labels_needed) > fewest:
        amount = f"about {needed:,}"
        if needed > _FAR_MORE * max(have, fewest):
            amount = f"over {_FAR_MORE} times as many"
        cause += (
            f". If further rows do as these did, {amount} random labels are needed for an even"
            " chance, but no number is sure to do"
        )
    if evaluation.kept_together and (needed or have < fewest):
        cause += ". Texts that are kept together count as one label"
    return f"A precision of {asked} cannot be promised, so every row is held back: {cause}."


def announce(evaluation: Evaluation) -> None:
    log.info("%s", method(evaluation))
    log.info("%s", verdict(evaluation))
    if note := copies_note(evaluation):
        log.info("%s", note)
    if scores := evaluation.truth_scores:
        listed = ", ".join(f"{name} {score.interval()}" for name, score in scores.items())
        log.info("95%% intervals from the true labels that were not learnt from: %s.", listed)
    if evaluation.validation:
        unlabelled = evaluation.predictions.chosen[~evaluation.dataset.labels.targets.any(axis=1)]
        class_ids = np.nonzero(np.concatenate([evaluation.validation.predicted, unlabelled]))[1]
        rows = "held-out or unlabelled texts"
        warn_of_unpredicted(evaluation.classifier.classes, class_ids, rows=rows)
    if blank := evaluation.dataset.copies @ (evaluation.predictions.confidence == 0):
        log.info("%d empty answer(s) stay blank. Label one to give them all a class.", blank)
    if evaluation.cutoff:
        level = logging.WARNING if evaluation.cutoff.threshold > 1 else logging.INFO
        log.log(level, "%s", precision_note(evaluation))


def summary(evaluation: Evaluation) -> dict[str, Any]:
    labels, estimate = evaluation.dataset.labels, None
    if evaluation.estimate:
        estimate = {
            k: None if math.isnan(v) else v for k, v in evaluation.estimate._asdict().items()
        }
        estimate |= {"gain_with_double": evaluation.forecast, "assumption": assumption(evaluation)}
    return {
        "classes": evaluation.predictions.classes,
        "multi_label": labels.multi_label,
        "labels": int(labels.known.sum()),
        "random_labels": int(labels.random.sum()),
        "near_copies": evaluation.near_copies,
        "kept_together": evaluation.kept_together,
        "random_labels_needed": evaluation.random_labels_needed,
        "method": method(evaluation),
        "verdict": verdict(evaluation),
        "estimate": estimate,
    }
