"""Where new texts crowd together and old ones are missing: a scan statistic (Kulldorff 1997).

A region starts at a new text whose neighbours are mostly new, and takes the texts nearest to its
centre for as long as the excess of new ones grows less likely by chance. A class that has only
grown is such a region too, but it has old texts at its core.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from wordlab.research.algorithms.neighbors import nearest
from wordlab.research.algorithms.vectors import Vectors, unit

Rows = Int[np.ndarray, "rows"]

SMALLEST = 5
"""Fewer different texts are no subject."""

_SCALES = np.array([8, 16, 32, 64])
"""A start is tested among so many neighbours that, by chance, this many would be old."""
_STEPS, _VOTERS = 5, 5
_FAMILIAR, _NEAREST_OLD = 0.8, 5
"""A text's likeness to its nearest old texts counts this much against its likeness to a centre."""
_MARGIN = 8.0
"""A region's log likelihood ratio must exceed the logarithm of the new texts' number by this."""
_STRAYS = 0.0014
"""This share of the old texts may lie at the core of a subject."""
_MOST_BETWEEN, _LEAST_COSINE = 0.06, 0.15
"""The share of the old texts between two parts of one subject, and the cosine of their centres."""


def _nearest(points: Vectors, rows: Rows, among: Rows, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each of the rows, the nearest others `among` some, and their cosines; nearest first."""
    squared, ids = nearest(points[among], points[rows], min(count + 1, len(among)))
    others = np.argsort(among[ids] == rows[:, None], kind="stable")[:, :-1]
    return np.take_along_axis(among[ids], others, 1), 1 - np.take_along_axis(squared, others, 1) / 2


class _Region(NamedTuple):
    evidence: float
    """The log likelihood ratio of its having a share of new texts of its own."""
    members: Rows
    """Its new texts."""
    dense: Rows
    """The new texts as far as they are four times as dense as chance has them."""
    core: Rows
    """Its old and new texts, from the centre until half of the new ones are in."""


class _Scan:
    def __init__(self, points: Vectors, is_new: Bool[np.ndarray, "texts"]) -> None:
        self.points, self.is_new, self.share = points, is_new, is_new.mean()
        self._familiarity = np.full(len(is_new), np.nan)

    def familiarity(self, rows: Rows) -> Float[np.ndarray, "rows"]:
        """The mean cosine with the nearest old texts. It is computed only where it is asked for."""
        missing, old = rows[np.isnan(self._familiarity[rows])], np.flatnonzero(~self.is_new)
        if len(missing):
            cosines = _nearest(self.points, missing, old, _NEAREST_OLD)[1]
            self._familiarity[missing] = cosines.mean(axis=1)
        return self._familiarity[rows]

    def starts(self) -> Iterator[Rows]:
        """Each new text that has unusually many new neighbours, with those; the oddest first."""
        new, every = np.flatnonzero(self.is_new), np.arange(len(self.is_new))
        sizes = np.minimum(_SCALES / (1 - self.share), len(every) - 1).astype(int)
        around = _nearest(self.points, new, every, sizes[-1])[0]
        hits = self.is_new[around].cumsum(axis=1)[:, sizes - 1]
        chances = special.bdtrc(hits - 1, sizes, self.share)
        least = chances.min(axis=1)
        for text in np.argsort(least)[: np.sum(least < 3 / len(new))]:
            near = around[text, : sizes[chances[text].argmin()]]
            yield np.append(new[text], near[self.is_new[near]])

    def _evidence(self, new: Rows, old: Rows) -> Float[np.ndarray, "rows"]:
        """For regions with these numbers of new and old texts."""
        inside = np.array([new, old])
        counts = np.array([inside, [[self.is_new.sum()], [np.sum(~self.is_new)]] - inside])
        expected = counts.sum(axis=1, keepdims=True) * np.array([[self.share], [1 - self.share]])
        return special.rel_entr(counts, expected).sum(axis=(0, 1)) * (new > expected[0, 0])

    def region(self, members: Rows) -> _Region:
        """Move the centre to the members' mean and choose them again, several times."""
        size = len(members)
        for _ in range(_STEPS):
            centre = self.points[members].sum(axis=0)
            dots, squared = self.points @ centre, np.full(len(self.is_new), centre @ centre)
            squared[members] -= 2 * dots[members] - 1  # no text draws the centre to itself
            dots[members] -= 1
            cosines = dots / np.sqrt(np.maximum(squared, 1e-6))
            rows = np.argsort(-cosines, kind="stable")[: 2 * size + 100]
            rows = rows[np.argsort(_FAMILIAR * self.familiarity(rows) - cosines[rows])]
            new, old = self.is_new[rows].cumsum(), np.cumsum(~self.is_new[rows])
            size = int((evidence := self._evidence(new, old)).argmax()) + 1
            if len(members := rows[:size][self.is_new[rows[:size]]]) < 2:
                break
        core = rows[: np.searchsorted(new, len(members) / 2) + 1]
        rows = rows[: np.argmax(new / self.share - 4 * old / (1 - self.share)) + 1]
        return _Region(evidence.max(), members, rows[self.is_new[rows]], core)

    def is_lacking(self, core: Rows, class_share: Float[np.ndarray, "texts"]) -> bool:
        """Whether a core has next to no old texts, or too few for their class to have grown so."""
        old = core[~self.is_new[core]]
        if len(old) <= max(1, _STRAYS * np.sum(~self.is_new)):
            return True
        growth = (len(core) - len(old)) / self.share / (len(old) / (1 - self.share))
        return bool(growth * np.median(class_share[old]) > 4)


def _are_alike(one: Vectors, other: Vectors, old: Vectors) -> bool:
    """Whether one of two sets of texts is nearer to the other's centre than most old texts are."""
    centres = unit(np.stack([other.sum(axis=0), one.sum(axis=0)]))
    usual = np.median(one @ centres[0]), np.median(other @ centres[1])
    nearer = np.mean(old @ centres.T > usual, axis=0)
    return bool(nearer.min() <= _MOST_BETWEEN and centres[0] @ centres[1] >= _LEAST_COSINE)


def _parts(points: Vectors, old: Vectors) -> Iterator[Rows]:
    """Ward's tree of some texts, cut where two branches are not alike."""
    distances = np.sqrt(np.maximum(1 - squareform(points @ points.T, checks=False), 0))
    pending = [hierarchy.to_tree(hierarchy.ward(distances))]
    while pending:
        if (node := pending.pop()).count >= SMALLEST:
            one, other = node.left.pre_order(), node.right.pre_order()
            if _are_alike(points[one], points[other], old):
                yield np.array(one + other)
            else:
                pending += node.left, node.right


def find_subjects(
    points: Vectors,
    is_new: Bool[np.ndarray, "texts"],
    class_share: Float[np.ndarray, "texts"],
    searched: Bool[np.ndarray, "texts"],
) -> Int[np.ndarray, "texts"]:
    """Each text's new subject, from 0, or -1.

    Args:
        points: Unit vectors of the old and new texts, in a random order and without copies.
        is_new: Which of them are new.
        class_share: For an old text, the share of the old texts that are in its class.
        searched: The texts that take part. Any other goes by the vote of its nearest new ones.
    """
    sample = np.flatnonzero(searched)
    scan, least = _Scan(points[sample], is_new[sample]), _MARGIN + np.log(is_new[sample].sum())
    regions, (tried, found) = [], np.zeros((2, len(sample)), bool)
    for start in scan.starts():
        if not tried[start[0]]:
            regions.append(scan.region(start))
            tried[start] = tried[regions[-1].dense] = True
    # Within a class that has grown, new texts are less of a surprise.
    surprise = np.full(len(sample), -np.log(scan.share))
    for evidence, members, dense, core in sorted(regions, key=lambda region: -region.evidence):
        if evidence > least and not scan.is_lacking(core, class_share[sample]):
            surprise[members] = np.minimum(surprise[members], -np.log(scan.is_new[core].mean()))
        elif min(evidence, surprise[dense].sum()) > least and len(dense) >= SMALLEST:
            found[dense] = True
    subjects = np.full(len(is_new), -1)
    if found.any():
        for number, part in enumerate(_parts(scan.points[found], points[~is_new])):
            subjects[sample[found][part]] = number
    if found.any() and not searched.all():
        rest, voters = np.flatnonzero(~searched), np.flatnonzero(searched & is_new)
        votes = np.sort(subjects[_nearest(points, rest, voters, _VOTERS)[0]])
        middle = votes[:, [votes.shape[1] // 2]]
        subjects[rest] = np.where(np.mean(votes == middle, axis=1) > 0.5, middle[:, 0], -1)
    return subjects
