"""Labels that are numbers: telling them from classes, splitting them, and scaling them."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, PyTree

from wordlab.research.data.datasets.documents import Document, Split, fingerprint
from wordlab.research.data.datasets.labels import label_key
from wordlab.research.data.datasets.splits import Examples, Labelled
from wordlab.research.data.io.numeric import numbers
from wordlab.research.data.io.tables import Table
from wordlab.research.errors import InputError
from wordlab.research.tasks.pretrained.config import EncoderConfig

log = logging.getLogger(__name__)

Scores = Float[np.ndarray, "texts"]

_NUMBER = re.compile(r"[-+−]?(\d+|\d*[.,](?P<fraction>\d+))(e[-+]?\d+)?")
_MOST_GRADES = 10
MOST_STRATA = 21
"""Up to this many different scores, as from 0 to 10 by halves, are split as classes are."""
_FEWEST_TEXTS = 10
_YES_OR_NO = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_FOR_SCORES = (
    "If they are scores, give --objective regression; --objective classification silences this."
)


def are_scores(documents: Sequence[Document], remedy: str = _FOR_SCORES) -> bool:
    """Whether the labels are fractions that could not be classes, as some stand only once."""
    counts = Counter(label_key(d.label) for d in documents if d.label and d.text.strip())
    found = [match for label in counts if (match := _NUMBER.fullmatch(label))]
    if 2 * len(found) <= len(counts):
        return False
    if 1 in counts.values() and any((match["fraction"] or "").strip("0") for match in found):
        return True
    if len(counts) > _MOST_GRADES:
        message = "The labels are %d numbers, and are learnt as so many classes. %s"
        log.warning(message, len(counts), remedy)
    return False


def is_word(label: str) -> bool:
    """Whether it is nothing like a score. Yes, no, true and false are scores."""
    return not (label_key(label) in _YES_OR_NO or re.search(r"^\W*\d", label))


def read_scores(documents: Sequence[Document], config: EncoderConfig) -> Scores:
    """The labels as numbers, where a blank one is 0."""
    cells = [[_YES_OR_NO.get(label_key(d.label), d.label or "0")] for d in documents]
    return numbers(Table(config.data, [config.label_column], cells), [0])[:, 0]


def split_scored(
    documents: Sequence[Document],
    config: EncoderConfig,
    reads_unlabelled: bool,
    as_classes: bool = False,
) -> Labelled:
    """With no classes, and scores as labels.

    The low and the high half are split as classes are. With `as_classes`, a few grades get the very
    split that they get as classes. Those of pairs always do, so that all objectives share it.
    """
    scores = read_scores(documents, config)
    rows = [row for row, d in enumerate(documents) if d.label and d.text.strip()]
    if (count := len({documents[row].text for row in rows})) < _FEWEST_TEXTS:
        raise InputError(
            f"The data has {count} different text(s) with a score, and learning takes at least"
            f" {_FEWEST_TEXTS}. Add rows, or check --label-column."
        )
    if np.ptp(scores[rows]) == 0:
        raise InputError(
            f"Every score is {scores[rows[0]]:g}, and learning takes scores that differ. Check"
            " --label-column."
        )
    grades = {label_key(documents[row].label): scores[row] for row in rows}
    as_classes |= config.paired and config.score_split_version > 1
    if as_classes and len(grades) <= MOST_STRATA:
        with suppress(InputError):  # some grade is too rare for a class
            return _graded(config.split(documents, reads_unlabelled), grades)
    distinct = {(documents[row].text, documents[row].split): row for row in rows}.values()
    high = set(sorted(distinct, key=scores.__getitem__)[len(distinct) // 2 :])
    halves = [documents[row]._replace(label=str(row in high)) for row in distinct]
    left_out = [d for d in documents if not (d.label and d.text.strip())]
    drawn = config.split([*halves, *left_out], reads_unlabelled)
    given = {documents[row].split for row in rows}
    held_out: dict[Split, Examples] = {"validation": drawn.validation, "test": drawn.test}
    moved = {text: k for k, part in held_out.items() if k not in given for text in part.texts}
    sides = [moved.get(d.text, "train") if d.split == "train" else d.split for d in documents]

    def examples(split: Split) -> Examples:
        chosen = [row for row in rows if sides[row] == split]
        return Examples([documents[row].text for row in chosen], scores[chosen])

    used = fingerprint(documents[row] for row in rows)
    return Labelled([], examples("train"), examples("validation"), examples("test"), used)


def _graded(data: Labelled, grades: dict[str, float]) -> Labelled:
    values = np.array([grades[label_key(name)] for name in data.classes])
    train, validation, test = (
        Examples(part.texts, values[part.labels])
        for part in (data.train, data.validation, data.test)
    )
    return replace(data, classes=[], train=train, validation=validation, test=test)


class ScoreScaler(NamedTuple):
    """Scores are learnt with mean 0 and deviation 1, so that one rate suits any unit."""

    mean: float
    deviation: float

    @classmethod
    def of(cls, scores: Scores) -> Self:
        return cls(float(scores.mean()), float(scores.std()) or 1.0)

    def standardised(self, scores: Scores) -> Scores:
        return ((scores - self.mean) / self.deviation).astype(np.float32)

    def undone(self, weights: PyTree) -> PyTree:
        """Weights whose head gives scores in their own unit."""
        kernel, bias = (weights["classifier"][name] * self.deviation for name in ("kernel", "bias"))
        return {**weights, "classifier": {"kernel": kernel, "bias": bias + self.mean}}


def spearman(truth: Scores, predicted: Scores) -> float:
    from scipy import stats  # here, as it is slow to import

    return pearson(stats.rankdata(truth), stats.rankdata(predicted))


def pearson(truth: Scores, predicted: Scores) -> float:
    """Zero where either is constant."""
    if np.ptp(truth) == 0 or np.ptp(predicted) == 0:
        return 0.0
    return float(np.corrcoef(truth, predicted)[0, 1])


def rmse(truth: Scores, predicted: Scores | float) -> float:
    return float(np.sqrt(np.mean((truth - predicted) ** 2)))
