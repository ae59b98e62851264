"""One finished `classifier` run, as the page reads it. Nothing here writes to a run."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool

from wordlab.experiments.harness.folder import RunFolder, read_json
from wordlab.experiments.review.answers import Names
from wordlab.experiments.review.search import TextSearch
from wordlab.experiments.review.suspects import Suspect, read_suspects
from wordlab.research.errors import InputError
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.labelling.config import ClassifierConfig
from wordlab.research.tasks.labelling.review.worklist import GROUPS, read_worklist
from wordlab.research.tasks.labelling.shares.census import Census
from wordlab.research.tasks.labelling.shares.stored import stored_census

EXPERIMENT = "classifier"


def finished_folder(run: Path, command: str = "--review") -> RunFolder:
    """The folder that holds a run's predictions, if the page can show the run."""
    folder = RunFolder(run)
    if (experiment := folder.config()["experiment"]) != EXPERIMENT:
        raise InputError(
            f"{run} is a {experiment} run, and {command} opens only {EXPERIMENT} runs. Make one"
            f" with --experiment {EXPERIMENT} --data FILE."
        )
    if not folder.finished:
        raise InputError(f"{run} has not finished training. Finish it with --resume {run}")
    return folder.best()


class Round:
    """A run's texts are addressed by their place in its `texts.parquet`."""

    def __init__(self, run: Path) -> None:
        folder = finished_folder(run)
        self.folder, self.config = folder.path, folder.config()
        self.summary: dict[str, Any] = read_json(self.folder / "summary.json")
        self._table = read_worklist(self.folder)
        self.ids: list[str] = self._table["id"].to_pylist()
        self.places = {key: place for place, key in enumerate(self.ids)}
        self.confidence = self._table["confidence"].to_numpy()
        self.copies = pc.list_value_length(self._table["rows"]).to_numpy()
        self.random = self._table["random"].to_numpy()
        turns = self._table["turn"].to_numpy()
        offered = np.flatnonzero(turns >= 0)
        self.queue = [self.ids[place] for place in offered[np.argsort(turns[offered])]]
        """The ids of review.csv's texts, in its order."""
        self.drawn = [key for key in self.queue if self.random[self.places[key]]]
        """Those of them that were drawn at random."""

    def record(self, key: str) -> dict[str, Any]:
        return self._table.slice(self.places[key], 1).to_pylist()[0]

    def describe(self, key: str) -> str:
        """What a message calls a text."""
        if key not in self.places:
            return "that text"
        record = self.record(key)
        return f"row {record['rows'][0]:,}" if record["rows"] else f"“{record['text'][:40]}”"

    @cached_property
    def search(self) -> TextSearch:
        return TextSearch(self._table["text"].to_pylist(), *self._flat("rows"))

    @cached_property
    def suspects(self) -> dict[str, Suspect]:
        """The labels that are probably wrong, the worst first, by text id."""
        found = read_suspects(self.folder, self.by_row("text"), self.summary["multi_label"])
        return {key: suspect for key, suspect in found.items() if key in self.places}

    @cached_property
    def given(self) -> dict[str, Names]:
        """The labels that the run was trained on, by text id."""
        pairs = zip(self.ids, self._table["given"].to_pylist(), strict=True)
        return {key: tuple(labels) for key, labels in pairs if labels is not None}

    @cached_property
    def stored(self) -> StoredRun[ClassifierConfig]:
        return StoredRun(self.folder, ClassifierConfig.restored(self.config["settings"]))

    @cached_property
    def census(self) -> Census:
        return stored_census(self.stored)

    @cached_property
    def threshold(self) -> float:
        """A text of lower confidence is held back."""
        return read_json(self.folder / "classifier.json")["threshold"]

    def predict_instead(self, keys: Iterable[str]) -> None:
        """For these labelled texts, hold the model's own guess in place of the label.

        It is what the page shows of a text whose answer is taken back.
        """
        predicted, self.confidence = self._table["predicted"].to_pylist(), self.confidence.copy()
        places = [self.places[key] for key in keys]
        records = self._table.select(["suggested", "probabilities"]).take(
            pa.array(places, pa.int64())
        )
        for place, record in zip(places, records.to_pylist(), strict=True):
            probabilities = np.array(record["probabilities"])
            count, confidence = 1, probabilities[0]
            if self.summary["multi_label"]:
                count = int(np.sum(probabilities >= 0.5))
                confidence = np.maximum(probabilities, 1 - probabilities).prod()
            predicted[place] = record["suggested"][:count] if confidence >= self.threshold else []
            self.confidence[place] = confidence
        for name, cells in (("predicted", predicted), ("confidence", self.confidence)):
            field = self._table.field(index := self._table.column_names.index(name))
            self._table = self._table.set_column(index, field, pa.array(cells, field.type))

    @cached_property
    def groups(self) -> dict[str, Any] | None:
        return read_json(self.folder / GROUPS) if (self.folder / GROUPS).exists() else None

    def _flat(self, column: str) -> tuple[pa.ChunkedArray, np.ndarray]:
        """The entries of a column of lists, and the place of each one's text."""
        lists = self._table[column]
        return pc.list_flatten(lists), pc.list_parent_indices(lists).to_numpy()

    def by_row(self, column: str) -> list[str]:
        """Each row's `id` or `text`, up to the last row that has a text; blank for the others."""
        rows, places = self._flat("rows")
        values = np.full(pc.max(rows).as_py(), "", object)
        values[rows.to_numpy() - 1] = self._table[column].to_numpy()[places]
        return values.tolist()

    def predicted_as(self, classes: Iterable[str]) -> Bool[np.ndarray, "texts"]:
        names, places = self._flat("predicted")
        found = np.zeros(len(self.ids), bool)
        found[places[pc.is_in(names, pa.array(list(classes), pa.string())).to_numpy()]] = True
        return found
