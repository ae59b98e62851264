"""A finished run's census. That of an older run is taken from its other files."""

from contextlib import suppress

import numpy as np

from wordlab.research.data.datasets.exports import label_column
from wordlab.research.data.datasets.labels import label_key
from wordlab.research.data.io.tables import Table, fold, read_table
from wordlab.research.data.text.boilerplate import Boilerplate
from wordlab.research.errors import InputError
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.labelling.columns import ADDED
from wordlab.research.tasks.labelling.config import ClassifierConfig
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.inputs.dataset import Dataset
from wordlab.research.tasks.labelling.inputs.label_files import RowLabels, column_labels
from wordlab.research.tasks.labelling.inputs.review_files import unguarded
from wordlab.research.tasks.labelling.inputs.sampling import without_sorted_sample
from wordlab.research.tasks.labelling.learning.methods import GivenLabels, Targets
from wordlab.research.tasks.labelling.learning.validation import Validation
from wordlab.research.tasks.labelling.model.classifier import Predictions
from wordlab.research.tasks.labelling.reports.caveats import ASSUMED
from wordlab.research.tasks.labelling.review.worklist import read_worklist
from wordlab.research.tasks.labelling.shares.census import CENSUS, Census, take_census


def own_labels(config: ClassifierConfig, table: Table, multi_label: bool) -> list[RowLabels]:
    """Each row's labels in the data. A run keeps only those of each distinct text."""
    with suppress(InputError):  # the table has no such column
        columns, truth = (
            [label_column(table, name) for name in names]
            for names in (config.label_column, config.truth_column)
        )
        if set(map(fold, columns)).isdisjoint(map(fold, truth)):
            return column_labels(table, columns, multi_label, "", config.reader_version)
    return [None for _ in table.rows]


def stored_table(run: StoredRun[ClassifierConfig]) -> Table:
    """predictions.csv, without the apostrophes that guard its cells."""
    table = read_table(run.folder / "predictions.csv", ADDED, "utf-8")
    rows = [list(map(unguarded, row)) for row in table.rows]
    return Table(table.source, list(map(unguarded, table.columns)), rows)


def stored_census(run: StoredRun[ClassifierConfig]) -> Census:
    if (run.folder / CENSUS).exists():
        return Census.restore(run.arrays(CENSUS))
    summary, model = run.recall("summary.json"), run.recall("classifier.json")
    classes, multi_label, table = summary["classes"], summary["multi_label"], stored_table(run)
    arrays, texts = run.arrays("classifier.npz"), read_worklist(run.folder)
    rows = ["" for _ in table.rows]
    unfit = InputError(f"The files of {run.folder} do not fit each other. Train the run again.")
    for text, numbers in zip(texts["text"].to_pylist(), texts["rows"].to_pylist(), strict=True):
        if max(numbers, default=0) > len(rows):
            raise unfit
        for number in numbers:
            rows[number - 1] = text
    every = rows + texts["text"].to_pylist()
    bags = BagOfWords(every, model["pieces"], boilerplate=Boilerplate(model["boilerplate"]))
    texts = texts.take(np.argsort(bags.text_of_row[len(rows) :])).to_pydict()
    ids = {name: number for number, name in enumerate(classes)}

    def targets(cells: list[list[str] | None]) -> Targets:
        found = np.zeros((len(cells), len(classes)), bool)
        for text, names in enumerate(cells):
            found[text, [ids[name] for name in names or ()]] = True
        return found

    known = np.array([names is not None for names in texts["given"]])
    labels = GivenLabels(
        classes, multi_label, targets(texts["given"]), known, known & texts["random"]
    )
    validation, votes = None, np.zeros((len(known), 2), int)
    if summary["estimate"]:
        validation = Validation.restore(run.arrays(f"validation_{run.config.seed}.npz"))
    if len(bags.texts) != len(known) or (validation and not known[validation.rows].all()):
        raise unfit
    own = own_labels(run.config, table, multi_label)
    if "given_votes" in arrays:
        votes[known] = arrays["given_votes"]
    else:
        for text, cell in zip(bags.text_of_row, own, strict=False):
            if text >= 0 and cell is not None and known[text]:
                differs = set(map(label_key, cell)) != set(map(label_key, texts["given"][text]))
                votes[text, int(differs)] += 1
        votes *= votes[:, :1] > 0  # an answer overruled all the rows
    assumed = bool(validation) and ASSUMED in summary["estimate"]["assumption"]
    no_test = np.zeros(len(rows), bool)
    dataset = Dataset(table, rows, bags, texts["text"], labels, assumed, [], no_test, None, votes)
    dataset = without_sorted_sample(dataset)

    # A text that is held back has no stored prediction, but its likeliest classes.
    chosen, confidence = targets(texts["predicted"]), np.array(texts["confidence"])
    held_back = ~chosen.any(axis=1) & ((confidence < model["threshold"]) | (not multi_label))
    held_back |= confidence == 0
    for text in np.flatnonzero(held_back & ~known):
        likely = np.array([ids[name] for name in texts["suggested"][text]])
        if multi_label:
            chosen[text, likely] = (
                texts["probabilities"][text] >= arrays["blend_thresholds"][likely]
            )
        else:
            chosen[text, likely[0]] = True
    chosen[known] = labels.targets[known]
    predictions = Predictions(classes, chosen, chosen, confidence, [], held_back)
    return take_census(dataset, predictions, validation, own)
