"""Precision, recall and F1 over whole entities: both ends and the type must be right."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from wordlab.research.data.text.spans import Entity
from wordlab.research.reporting.intervals import Proportion, proportion
from wordlab.research.tasks.tagging.crf import Mask, Paths
from wordlab.research.tasks.tagging.schemes import TagSet

BySentence = Sequence[Sequence[Entity]]


class EntityScore(NamedTuple):
    correct: int
    predicted: int
    true: int

    @property
    def precision(self) -> float:
        return self.correct / max(self.predicted, 1)

    @property
    def recall(self) -> float:
        return self.correct / max(self.true, 1)

    @property
    def f1(self) -> float:
        return 2 * self.correct / max(self.predicted + self.true, 1)


def scores_by_type(true: BySentence, predicted: BySentence) -> dict[str, EntityScore]:
    correct = [set(a) & set(b) for a, b in zip(true, predicted, strict=True)]
    counts = [
        Counter(entity.label for sentence in kind for entity in sentence)
        for kind in (correct, predicted, true)
    ]
    labels = sorted(counts[1] | counts[2])
    return {label: EntityScore(*(count[label] for count in counts)) for label in labels}


def score(true: BySentence, predicted: BySentence) -> EntityScore:
    """Over all types together: the micro average."""
    by_type = scores_by_type(true, predicted).values()
    return EntityScore(*(sum(one[field] for one in by_type) for field in range(3)))


def score_intervals(
    true: BySentence, predicted: BySentence, groups: Int[np.ndarray, "sentences"]
) -> dict[str | None, list[Proportion]]:
    """F1, precision and recall of each type, and under None of all types together.

    The sentences of one of the `groups` are no independent evidence.
    """
    found = defaultdict(list)
    for group, a, b in zip(groups, true, predicted, strict=True):
        for label, counts in scores_by_type([a], [b]).items():
            found[label].append((group, *counts))

    def intervals(rows: Sequence[tuple[int, ...]]) -> list[Proportion]:
        group, correct, guessed, real = np.array(rows, int).reshape(-1, 4).T
        fractions = (2 * correct, guessed + real), (correct, guessed), (correct, real)
        return [proportion(hits, totals, group) for hits, totals in fractions]

    every = [row for rows in found.values() for row in rows]
    return {None: intervals(every), **{label: intervals(rows) for label, rows in found.items()}}


def f1_fraction(
    tag_set: TagSet, true: Paths, predicted: Paths, mask: Mask
) -> tuple[Int[Array, ""], Int[Array, ""]]:
    """F1 as the loop wants a metric: a numerator and a denominator that add up over batches."""
    begins, inside = (jnp.asarray(tag_set.has_prefix(prefix)) for prefix in "BI")

    def goes_on(tags: Paths) -> Mask:
        return jnp.pad((inside[tags] & mask)[:, 1:], ((0, 0), (0, 1)))

    wrong = (true != predicted) | (goes_on(true) != goes_on(predicted))
    time = jnp.arange(true.shape[1])
    last_wrong, last_begin = (
        jax.lax.cummax(jnp.where(where, time, -1), axis=1) for where in (wrong, begins[true])
    )
    ends = (begins[true] | inside[true]) & ~goes_on(true) & mask
    correct = (ends & (last_wrong < last_begin)).sum()
    return 2 * correct, (begins[true] & mask).sum() + (begins[predicted] & mask).sum()
