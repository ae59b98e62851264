"""What the classifiers that learn from labels share: splits, the report, and predicting."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from pydantic import Field

from experiments.harness.config import TextConfig
from experiments.harness.running import Outcome
from research.algorithms.baselines import majority_accuracy, svm_accuracy
from research.data.documents import Document
from research.data.splits import Labelled, split_labelled
from research.reporting.classification import class_sections, mistakes_section
from research.reporting.page import Grid, Section
from research.reporting.plots import training_curves
from research.train.loop import Fitted

log = logging.getLogger(__name__)

HeldOut = Annotated[float, Field(gt=0, lt=0.5)]
Scores = Float[np.ndarray, "texts classes"]


@dataclass(frozen=True, kw_only=True)
class LabelledConfig(TextConfig):
    validation_share: HeldOut = 0.1
    """The share of each class held out for early stopping, where the data has no such split."""
    test_share: HeldOut = 0.15
    """The share of each class held out for the test, where the data has no such split."""

    def split(self, documents: Iterable[Document]) -> Labelled:
        return split_labelled(documents, self.validation_share, self.test_share, self.data_seed)


def classifier_outcome(
    name: str,
    config: TextConfig,
    data: Labelled,
    fitted: Fitted,
    tested: Sequence[Scores],
    earlier: Sequence[Section] = (),
) -> Outcome:
    """`tested` has each seed's scores on the test texts. `earlier` stages precede the curves."""
    baselines = {
        "svm_test_accuracy": svm_accuracy(data.train, data.test),
        "majority_test_accuracy": majority_accuracy(data.train, data.test),
    }
    members: list[Mapping[str, Any]] = [
        {
            "test_accuracy": np.mean(scores.argmax(axis=1) == data.test.labels),
            "validation_accuracy": kept["validation_accuracy"],
            **baselines,
        }
        for kept, scores in zip(fitted.kept_records(), tested, strict=True)
    ]
    results = [
        (name, np.mean([member["test_accuracy"] for member in members])),
        ("TF-IDF + linear SVM", baselines["svm_test_accuracy"]),
        ("Majority class", baselines["majority_test_accuracy"]),
    ]
    sizes = [len(part.texts) for part in (data.train, data.validation, data.test)]
    about = (
        f"{config.data}: {len(data.classes)} classes, with {sizes[0]:,} training, {sizes[1]:,}"
        f" validation and {sizes[2]:,} test texts. The tables of test texts below, and --predict,"
        f" use seed {config.seed}'s weights of step {fitted.kept_steps[0]:,}, its best on the"
        " validation texts."
    )
    caption = f"The mean of {config.seeds} seeds." if config.seeds > 1 else ""
    return Outcome(
        members,
        [
            Section("Result", [Grid(["Model", "Test accuracy"], results, caption), about]),
            *earlier,
            Section("Training", training_curves(fitted.history)),
            *class_sections(data.classes, data.test.labels, tested[0].argmax(axis=1)),
            mistakes_section(data.classes, data.test.texts, data.test.labels, tested[0]),
        ],
    )


def score_frame(
    scores: Scores, classes: Sequence[str], empty: Sequence[bool], given: Any
) -> pd.DataFrame:
    """An empty text's row is NaN. The index is that of `given`, if it is a pandas column."""
    if any(empty):
        log.warning("%d empty text(s) got no label.", sum(empty))
    scores = np.where(np.array(empty, bool)[:, None], np.nan, scores.astype(float))
    return pd.DataFrame(scores, given.index if isinstance(given, pd.Series) else None, classes)


def label_frame(scores: pd.DataFrame) -> pd.DataFrame:
    labels = scores.fillna(0).idxmax(axis=1).where(scores.notna().all(axis=1))
    return pd.DataFrame({"predicted_label": labels, "confidence": scores.max(axis=1).round(6)})
