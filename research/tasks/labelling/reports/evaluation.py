"""What one trained classifier and its cross-validation show, in figures and in sentences."""

import logging
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Int

from wordlab.research.data.io.tables import Table
from wordlab.research.reporting.classification import warn_of_unpredicted
from wordlab.research.reporting.intervals import Proportion, proportion
from wordlab.research.tasks.labelling.features.graph import KnnGraph
from wordlab.research.tasks.labelling.features.lsa import LSA
from wordlab.research.tasks.labelling.inputs.dataset import Dataset
from wordlab.research.tasks.labelling.inputs.sampling import SORTED_BLOCK
from wordlab.research.tasks.labelling.keywords.advice import coverage
from wordlab.research.tasks.labelling.learning.estimates import (
    FEWEST_RANDOM,
    AccuracyEstimate,
    PrecisionThreshold,
    estimate_accuracy,
    estimate_metrics,
    fewest_for,
    gain_with_double,
    of_final_model,
)
from wordlab.research.tasks.labelling.learning.methods import TITLES
from wordlab.research.tasks.labelling.learning.validation import Validation, equal_class_size
from wordlab.research.tasks.labelling.model.classifier import Classifier, Predictions
from wordlab.research.tasks.labelling.model.featurizer import FeaturizedTexts
from wordlab.research.tasks.labelling.model.training import ClassifierTrainer
from wordlab.research.tasks.labelling.reports.caveats import caveats
from wordlab.research.tasks.labelling.reports.scoring import (
    ScoredRows,
    against_truth,
    held_out,
    truth_metrics,
)

log = logging.getLogger(__name__)

_SUSPECT = 0.7
"""How far another label's probability must exceed the given one's."""
_MANY_COPIES = 0.1
_FAR_MORE = 10
"""A number of labels that is over this many times the present one is barely a guess."""


@dataclass(frozen=True)
class Evaluation:
    """One seed's classifier, with its predictions and its cross-validation."""

    trainer: ClassifierTrainer
    graph: KnnGraph
    classifier: Classifier
    predictions: Predictions
    validation: Validation | None
    cutoff: PrecisionThreshold | None

    @property
    def dataset(self) -> Dataset:
        return self.trainer.dataset

    @property
    def featurized(self) -> FeaturizedTexts:
        return self.trainer.featurized

    @cached_property
    def estimate(self) -> AccuracyEstimate | None:
        return estimate_accuracy(self.validation, self.dataset.labels)

    @cached_property
    def held_out(self) -> ScoredRows | None:
        """The labels that cross-validation held out, random or chosen, without their copies."""
        if not self.validation:
            return None
        return held_out(self.validation, self.dataset.labels).part(self.validation.independent)

    @cached_property
    def random_sample(self) -> ScoredRows | None:
        """The held-out labels that the estimate rests on."""
        if not (self.held_out and self.estimate):
            return None
        return self.held_out.part(self.dataset.labels.random[self.held_out.texts])

    @cached_property
    def truth(self) -> tuple[Int[np.ndarray, "scored"], ScoredRows] | None:
        return against_truth(self.dataset, self.predictions)

    @cached_property
    def unseen_truth(self) -> ScoredRows | None:
        """The rows with a true label that was not learnt from."""
        if not self.truth:
            return None
        new = ~self.dataset.labels.known[self.truth[1].texts]
        return self.truth[1].part(new) if new.any() else None

    @cached_property
    def truth_scores(self) -> dict[str, Proportion]:
        """What those rows say of others like them."""
        if not (new := self.unseen_truth):
            return {}
        groups = self.dataset.copy_group[new.texts]
        scores = {"accuracy": proportion(new.correct, groups=groups), **new.f1_intervals(groups)}
        if (kept := ~self.predictions.held_back[new.texts]).any() and not kept.all():
            scores["precision"] = proportion(new.correct & kept, kept, groups)
        return scores

    @cached_property
    def estimated_f1(self) -> dict[str, Proportion]:
        """With several labels a row, the F1 scores that the random labels can measure."""
        sample = self.random_sample
        if not (sample and self.validation and self.dataset.labels.multi_label):
            return {}
        share = float(self.validation.train_share)
        return {name: of_final_model(f1, share) for name, f1 in sample.f1_intervals().items()}

    @cached_property
    def forecast(self) -> tuple[float, float] | None:
        """The least and the most accuracy that twice as many labels should add."""
        gain = self.validation and gain_with_double(self.validation, self.dataset.labels)
        return (gain[0], min(gain[1], 1 - self.estimate.low)) if gain and self.estimate else None

    @property
    def random_labels_needed(self) -> int:
        """How many more random labels an estimate takes, at the least."""
        if self.estimate:
            return 0
        random = self.dataset.labels.random
        if self.validation:
            random = random[self.validation.rows] & self.validation.independent
        return max(FEWEST_RANDOM - int(random.sum()), 1)

    @property
    def labelled_share(self) -> float:
        """The share not held back, of the rows without a given label or else the held-out ones."""
        if (copies := self.dataset.copies * ~self.dataset.labels.known).any():
            return float(np.average(~self.predictions.held_back, weights=copies))
        sample = self.random_sample
        return float(np.mean(sample.confidence >= self.classifier.threshold)) if sample else 0

    def metrics(self, swept: bool = False) -> dict[str, float]:
        dataset, metrics = self.dataset, {}
        if self.truth:
            metrics = truth_metrics(dataset, self.predictions, *self.truth)
        if self.estimate:
            metrics |= estimate_metrics(self.estimate)
        for name, score in self.estimated_f1.items():
            metrics |= score.metrics(f"estimated_{name}")
        if swept and (scored := self.random_sample or self.held_out):
            metrics["validation_accuracy"] = float(scored.correct.mean())
        if self.cutoff:
            metrics["labelled_share"] = self.labelled_share
            if self.cutoff.labels_needed:
                metrics["labels_needed"] = self.cutoff.labels_needed
        if dataset.matches:
            metrics["coverage"] = coverage(dataset.bags, dataset.matches)
        return metrics | {"labels": int(dataset.labels.known.sum())}

    def method_titles(self) -> list[str]:
        encoded = not isinstance(self.classifier.featurizer.embedding, LSA)
        titles = TITLES | {"svm": TITLES["svm"] + " and the encoder's vectors" * encoded}
        return [titles[name] for name in self.trainer.learner.names]

    def method(self) -> str:
        titles = self.method_titles()
        if not self.validation:
            weights = self.classifier.model.blend.weights
            used = [title for title, weight in zip(titles, weights, strict=True) if weight.any()]
            return (
                f"Without labels enough to cross-validate, the labels come from {'; '.join(used)}."
            )
        ranked = sorted(zip(self.validation.method_share, titles, strict=True), reverse=True)
        used = [f"{title} ({share:.0%})" for share, title in ranked if share >= 0.005]
        return f"Cross-validation on {len(self.validation.rows):,} labels chose {'; '.join(used)}."

    def assumption(self) -> str:
        """What must be true for the estimate to hold, if it is not known to be."""
        return " ".join(caveats(self.dataset)) if self.estimate else ""

    def verdict(self) -> str:
        """The estimate, or why there is none."""
        labels = self.dataset.labels
        if not (estimate := self.estimate):
            cause = (
                f"it takes at least {FEWEST_RANDOM} labels of rows that were drawn at random, not"
                f" counting near copies. Label at least {self.random_labels_needed} more"
            )
            if (size := equal_class_size(labels)) in (1, 2):
                cause = f"with {size} label(s) for each class, none can be spared"
            if self.dataset.sorted_block:
                cause = SORTED_BLOCK
            return f"There is no estimate of the accuracy: {cause}."
        what = "new texts like these"
        if not self.dataset.fully_labelled:
            what = "rows like those that the random labels were drawn from"
        if max(self.near_copies, self.kept_together) > _MANY_COPIES * len(self.dataset.rows):
            what += " (those without a labelled copy)"
        what += ", with all of a row's labels right" * labels.multi_label
        return (
            f"Estimated accuracy on {what}: {estimate.value:.1%}, with a 95% interval of"
            f" {estimate.low:.1%} to {estimate.high:.1%}, from {estimate.rows:,} held-out labels."
            f" {self.assumption()}"
        ).strip()

    @cached_property
    def near_copies(self) -> int:
        """How many rows repeat an earlier one, exactly or nearly."""
        texts = self.dataset.text_of_row[self.dataset.text_of_row >= 0]
        return len(texts) - len(np.unique(self.dataset.copy_group[texts]))

    @property
    def kept_together(self) -> int:
        """How many different texts were held out with another, and so are not counted."""
        return int(np.sum(~self.validation.independent)) if self.validation else 0

    def copies_note(self) -> str:
        dataset = self.dataset
        note = f"{self.near_copies:,} row(s) are copies or near copies of another."
        note *= bool(self.near_copies)
        if self.validation and self.kept_together:
            held = len(self.validation.rows)
            found = "copies" + " or to share a rare passage" * (dataset.split_version > 2)
            note += (
                f" Cross-validation kept together the texts that it found to be {found}, so its"
                f" {held:,} different texts count as {held - self.kept_together:,}. Texts that are"
                " related in other ways, as by their author, can still flatter it."
            )
        group, known = dataset.copy_group, dataset.labels.known
        easy = dataset.copies @ (np.isin(group, group[known]) & ~known)
        if self.estimate and easy and not dataset.fully_labelled:
            note += (
                f" {easy:,} row(s) without a label are near copies of labelled ones, and may be"
                " right more often than the estimate says."
            )
        return note.strip()

    def precision_note(self) -> str:
        if not self.cutoff:
            return ""
        asked = f"{100 * self.cutoff.precision:g}%"
        have, known = self.estimate.rows if self.estimate else 0, self.dataset.labels.known
        if self.cutoff.threshold <= 1:
            rows = "them" if (self.dataset.copies * ~known).any() else f"{have:,} held-out ones"
            return (
                f"For a precision of {asked}, rows are labelled from a confidence of"
                f" {self.cutoff.threshold:.3f}: {self.labelled_share:.1%} of {rows}. The others are"
                f" held back. {self.assumption()}"
            ).strip()
        cause = "the surest held-out rows do not show it. Lower it, or mend or add labels"
        if have < (fewest := fewest_for(self.cutoff.precision)):
            cause = f"it takes at least {fewest:,} random labels, and there are {have:,}"
        if (needed := self.cutoff.labels_needed) > fewest:
            amount = f"about {needed:,}"
            if needed > _FAR_MORE * max(have, fewest):
                amount = f"over {_FAR_MORE} times as many"
            cause += (
                f". If further rows do as these did, {amount} random labels are needed for an even"
                " chance, but no number is sure to do"
            )
        if self.kept_together and (needed or have < fewest):
            cause += ". Texts that are kept together count as one label"
        return f"A precision of {asked} cannot be promised, so every row is held back: {cause}."

    def announce(self) -> None:
        log.info("%s", self.method())
        log.info("%s", self.verdict())
        if note := self.copies_note():
            log.info("%s", note)
        if scores := self.truth_scores:
            listed = ", ".join(f"{name} {score.interval()}" for name, score in scores.items())
            log.info("95%% intervals from the true labels that were not learnt from: %s.", listed)
        if self.validation:
            unlabelled = self.predictions.chosen[~self.dataset.labels.targets.any(axis=1)]
            class_ids = np.nonzero(np.concatenate([self.validation.predicted, unlabelled]))[1]
            rows = "held-out or unlabelled texts"
            warn_of_unpredicted(self.classifier.classes, class_ids, rows=rows)
        if blank := self.dataset.copies @ (self.predictions.confidence == 0):
            log.info("%d empty answer(s) stay blank. Label one to give them all a class.", blank)
        if self.cutoff:
            level = logging.WARNING if self.cutoff.threshold > 1 else logging.INFO
            log.log(level, "%s", self.precision_note())

    def suspects(self) -> Table | None:
        """The given labels that the other labels speak most strongly against, the worst first."""
        if not (validation := self.validation):
            return None
        dataset, labels, rows = self.dataset, self.dataset.labels, []
        names = np.array(labels.classes, object)
        alone = labels.targets.sum(axis=0) < 2
        for place in np.argsort(-validation.disagreement, kind="stable"):
            if validation.disagreement[place] < _SUSPECT:
                break
            text, predicted = validation.rows[place], validation.predicted[place]
            if not (given := labels.targets[text])[alone].any():
                row = int(dataset.bags.first_row[text]) + 1 if dataset.copies[text] else None
                cells = ";".join(names[given]), ";".join(names[predicted])
                confidence = round(float(validation.confidence[place]), 6)
                rows.append([row, dataset.texts[text], *cells, confidence, "", "chosen"])
        columns = ["row", "text", "given_label", "likely_label", "confidence", "label", "drawn"]
        return Table("", columns, rows) if rows else None

    def summary(self) -> dict[str, Any]:
        labels, estimate = self.dataset.labels, None
        if self.estimate:
            estimate = {k: None if math.isnan(v) else v for k, v in self.estimate._asdict().items()}
            estimate |= {"gain_with_double": self.forecast, "assumption": self.assumption()}
        return {
            "classes": self.predictions.classes,
            "multi_label": labels.multi_label,
            "labels": int(labels.known.sum()),
            "random_labels": int(labels.random.sum()),
            "near_copies": self.near_copies,
            "kept_together": self.kept_together,
            "random_labels_needed": self.random_labels_needed,
            "method": self.method(),
            "verdict": self.verdict(),
            "estimate": estimate,
        }
