"""Whether the labels that count as a random sample can be one."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special
from sklearn.feature_extraction.text import TfidfVectorizer

from wordlab.research.data.text.copies import significant_words
from wordlab.research.tasks.labelling.inputs.dataset import Dataset
from wordlab.research.tasks.labelling.learning.validation import equal_class_size

log = logging.getLogger(__name__)

_SORTED = 0.25
"""Sorted labels change from one row to the next at most this often, against shuffled ones."""
_COMPARED, _SHUFFLES, _DEVIATIONS = 2000, 100, 4


def unsampled_rows(
    dataset: Dataset, among: np.ndarray | bool = True, odds: int = 1000
) -> tuple[int, int] | None:
    """The first and the last row, from 1, of a stretch that a random draw would neglect so only
    against these `odds`. `among` marks the texts to judge by."""
    labels, rows = dataset.labels, np.flatnonzero(dataset.text_of_row >= 0)
    rows = np.random.default_rng(0).permutation(rows[~dataset.in_test_split[rows]])
    # Any one row stands for a text: the first ones of frequent texts would crowd at the top.
    texts, some = np.unique(dataset.text_of_row[rows], return_index=True)
    rows = np.sort(rows[some][((labels.random | ~labels.known) & among)[texts]])
    if not (count := len(drawn := np.flatnonzero(labels.random[dataset.text_of_row[rows]]))):
        return None
    # The stretches that end before a random label, begin after one, or lie between two.
    after, before, passed = np.r_[0, drawn + 1], np.r_[drawn, len(rows)], np.arange(count + 1)
    starts, ends = np.r_[0 * after, after, after], np.r_[before, 0 * before + len(rows), before]
    found, due = np.r_[passed, count - passed, 0 * passed] / count, (ends - starts) / len(rows)
    surprise = count * (special.rel_entr(found, due) + special.rel_entr(1 - found, 1 - due))
    surprise[-len(passed) :] -= np.log(len(passed))  # of so many gaps, one is bound to be long
    if (surprise := np.where(found < due, surprise, 0)).max() < np.log(odds):
        return None
    worst = surprise.argmax()
    return int(rows[starts[worst]]) + 1, int(rows[ends[worst] - 1]) + 1


SORTED_BLOCK = (
    "the labelled rows are one block, sorted by class, and their texts are unlike the others, so"
    " classes may be missing. Label rows drawn at random, as `wordlab --review` offers them"
)


def is_sorted_block(dataset: Dataset) -> bool:
    """Whether the labels that are assumed to be random stand together, and class by class."""
    if not (dataset.assumed_random and unsampled_rows(dataset)):
        return False
    labels, texts = dataset.labels, pd.unique(dataset.text_of_row[dataset.text_of_row >= 0])
    targets = np.packbits(labels.targets[texts[labels.random[texts]]], axis=1)
    _, label, sizes = np.unique(targets, axis=0, return_inverse=True, return_counts=True)
    changes, fewest = np.count_nonzero(np.diff(label.ravel())), len(sizes) - 1
    shuffled = len(label) - sizes @ sizes / len(label)
    return bool(shuffled >= fewest + 1 and changes - fewest <= _SORTED * (shuffled - fewest))


def _unlike_the_others(dataset: Dataset) -> bool:
    """Whether the labelled texts' words differ from the other texts' as no random sample's do."""
    rng, labels = np.random.default_rng(0), dataset.labels
    texts = rng.permutation(len(dataset.texts))
    texts = rng.permutation(texts[np.unique(dataset.copy_group[texts], return_index=True)[1]])
    sides = [texts[side[texts]][:_COMPARED] for side in (labels.random, ~labels.known)]
    spelled = [significant_words(dataset.texts[text]) for text in np.concatenate(sides)]
    words = TfidfVectorizer(analyzer=str.split, binary=True).fit_transform(spelled)
    side = np.arange(len(spelled)) < len(sides[0])
    draws = [side, *(rng.permutation(side) for _ in range(_SHUFFLES))]
    real, *by_chance = (np.linalg.norm((draw - side.mean()) @ words) for draw in draws)
    return bool(real > np.mean(by_chance) + _DEVIATIONS * np.std(by_chance))


def without_sorted_sample(dataset: Dataset) -> Dataset:
    """No label counts as random if only one end of a sorted table is labelled.

    A sample that was sorted after it was drawn is like the other texts, and still counts. So does
    a few-shot set, whose estimate is for classes of equal size.
    """
    labels = dataset.labels
    if equal_class_size(labels) or not (is_sorted_block(dataset) and _unlike_the_others(dataset)):
        return dataset
    log.warning("The labels are no random sample: %s.", SORTED_BLOCK)
    labels = labels._replace(random=np.zeros_like(labels.random))
    return replace(dataset, labels=labels, assumed_random=False, sorted_block=True)
