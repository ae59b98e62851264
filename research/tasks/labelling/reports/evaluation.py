"""What one trained classifier and its cross-validation show, in figures."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Int

from wordlab.research.data.io.tables import Table
from wordlab.research.reporting.intervals import Proportion, proportion
from wordlab.research.tasks.labelling.features.graph import KnnGraph
from wordlab.research.tasks.labelling.inputs.dataset import Dataset
from wordlab.research.tasks.labelling.keywords.advice import coverage
from wordlab.research.tasks.labelling.learning.estimates import (
    FEWEST_RANDOM,
    AccuracyEstimate,
    PrecisionThreshold,
    estimate_accuracy,
    estimate_metrics,
    gain_with_double,
    of_final_model,
)
from wordlab.research.tasks.labelling.learning.validation import Validation
from wordlab.research.tasks.labelling.model.classifier import Classifier, Predictions
from wordlab.research.tasks.labelling.model.featurizer import FeaturizedTexts
from wordlab.research.tasks.labelling.model.training import ClassifierTrainer
from wordlab.research.tasks.labelling.reports.scoring import (
    ScoredRows,
    against_truth,
    held_out,
    truth_metrics,
)

_SUSPECT = 0.7
"""How far another label's probability must exceed the given one's."""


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

    @cached_property
    def near_copies(self) -> int:
        """How many rows repeat an earlier one, exactly or nearly."""
        texts = self.dataset.text_of_row[self.dataset.text_of_row >= 0]
        return len(texts) - len(np.unique(self.dataset.copy_group[texts]))

    @property
    def kept_together(self) -> int:
        """How many different texts were held out with another, and so are not counted."""
        return int(np.sum(~self.validation.independent)) if self.validation else 0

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
