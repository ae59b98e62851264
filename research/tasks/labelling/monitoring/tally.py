"""Running counts of an output's rows, and a sample of them, in level memory."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from wordlab.research.data.datasets.exports import label_column
from wordlab.research.data.datasets.label_cells import RowLabels, joined_by_text
from wordlab.research.data.io.tables import Table
from wordlab.research.data.text.spelling import plain
from wordlab.research.tasks.labelling.features.hashes import digests
from wordlab.research.tasks.labelling.inputs.label_files import column_labels
from wordlab.research.tasks.labelling.model.classifier import Classifier

_SAMPLE = 10_000


class RowKind(NamedTuple):
    labels: RowLabels
    """None if the row is held back."""
    truth: RowLabels
    taught: bool
    """Whether its text was labelled in training."""


class Tally:
    """`kinds` counts the rows with a text. `sample` has their `text`, `confidence` and kind."""

    def __init__(self, classifier: Classifier, truth_columns: Sequence[str]) -> None:
        self.classifier, self._truth_columns = classifier, truth_columns
        self._taught = set(classifier.given_digests.astype(str).tolist())
        self._rng = np.random.default_rng(0)
        self.kinds, self.empty, self.sample = Counter[RowKind](), 0, pd.DataFrame()

    def add(self, table: Table, texts: list[str], added: pd.DataFrame) -> None:
        """Count some rows, which have gained these columns."""
        multi_label, strip = (
            self.classifier.featurizer.multi_label,
            self.classifier.boilerplate.strip,
        )
        keys, truth = [plain(strip(text)) for text in texts], list[RowLabels]([None] * len(texts))
        if columns := [label_column(table, name) for name in self._truth_columns]:
            truth = column_labels(table, columns, multi_label, "--truth-column")
            truth = joined_by_text(keys, truth) if multi_label else truth
        labels = [
            None
            if reason.startswith("held back")
            else tuple(filter(None, cell.split(";") if multi_label else [cell]))
            for cell, reason in added[["predicted_label", "reason"]].fillna("").to_numpy()
        ]
        taught = [digest in self._taught for digest in digests(keys)]
        rows = pd.DataFrame({"labels": labels, "truth": truth, "taught": taught}, dtype=object)
        rows = rows.assign(text=pd.Series(texts, dtype=object), turn=self._rng.random(len(texts)))
        rows = rows.assign(confidence=added["confidence"].to_numpy(float))[list(map(bool, keys))]
        self.empty += len(texts) - len(rows)
        self.kinds.update(map(RowKind, rows["labels"], rows["truth"], rows["taught"]))
        self.sample = pd.concat([self.sample, rows]).nsmallest(_SAMPLE, "turn")
