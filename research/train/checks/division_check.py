"""Refusing a loss that a division of the batch makes wrong, for a step that divides it itself.

A trial takes two forward passes with the weights that are on the devices already. So it is made on
the first batches, on each new kind of batch, and now and then as training goes. A loss that asks
for the step is also tried, ahead of time, at a step of each kind that it tells apart.
"""

from collections.abc import Hashable

import jax
import numpy as np
from jaxtyping import Float, PyTree

from wordlab.research.errors import SplitBatchError
from wordlab.research.train.job import Job
from wordlab.research.train.members import Members, shapes
from wordlab.research.train.state import Trial

_FIRST_BATCHES, _EVERY = 8, 50
_AHEAD, _MOST_STEPS = 100_000, 64
"""Of so many coming steps, at most so many are tried."""
_FEW_VALUES = 8
_ATTEMPTS = 3
"""A tie that rounding decides, as in a count of right answers, does not come again."""
_SHAKE = 0.01
"""About this share of each weight differs from one attempt to the next."""


class DivisionCheck:
    """Raises `SplitBatchError` if a batch in pieces gives other results than it does whole."""

    def __init__(self, job: Job, members: Members, devices: int) -> None:
        self._job, self._members, self._devices = job, members, devices
        self._tried: dict[Hashable, list[tuple[int, ...]]] = {}
        """For each kind of batch, the shapes that it was tried with."""
        self._seen = self._foreseen = 0

    def require(self, member: int, step: int, batch: PyTree) -> None:
        """Call it before training on a batch. A new shape alone is not worth compiling for."""
        kind, self._seen = self._kind(batch), self._seen + 1
        due = self._seen <= _FIRST_BATCHES or step % _EVERY == 0
        if kind not in self._tried or (due and shapes(batch) in self._tried.values()):
            self._tried.setdefault(kind, shapes(batch))
            self._compare(member, step, batch)
        if self._seen == 1:  # a loss that asks for the step may change with it
            self._compare(member, self._job.settings.steps - 1, batch)
        if step >= self._foreseen:
            self._look_ahead(member, step, batch)

    def _look_ahead(self, member: int, step: int, batch: PyTree) -> None:
        end, rows = min(step + _AHEAD, self._job.settings.steps), list[np.ndarray]()
        while (first := step + sum(map(len, rows))) < end:
            schedule = self._members.trial(member, first, batch, self._devices, 0).schedule
            if schedule is None:
                self._foreseen = self._job.settings.steps
                return
            rows.append(np.asarray(schedule)[: end - first])
        self._foreseen = end
        for later in _telling_rows(np.concatenate(rows)):
            self._compare(member, step + later, batch)

    def _kind(self, batch: PyTree) -> Hashable:
        """How far it divides, and in which arrays the rows have unequal numbers of zeros or of
        negative values, which is how they are masked."""
        arrays = [x.reshape(len(x), -1) for x in jax.tree.leaves(batch) if x.ndim and x.size]
        uneven = (np.ptp(marked.sum(axis=1)) > 0 for x in arrays for marked in (x == 0, x < 0))
        return *(np.gcd(len(x), self._devices) for x in arrays), *uneven

    def _compare(self, member: int, step: int, batch: PyTree) -> None:
        def attempt(number: int) -> Trial:
            return self._members.trial(member, step, batch, self._devices, number)

        trials = [attempt(0)]
        if not _differing(trials[0], trials[0]):
            return
        trials += [attempt(number) for number in range(1, _ATTEMPTS)]
        found = [_differing(trial, trials[n - 1]) for n, trial in enumerate(trials)]
        if all(found):
            raise SplitBatchError(self._refusal(found[0][0], step))

    def _refusal(self, name: str, step: int) -> str:
        parts, causes, remedies = self._job.algorithm.parts, [], []
        if self._devices > 1:
            causes.append(f"under pmap on {self._devices} devices")
            remedies.append('use parallel="jit"')
        if parts > 1:
            causes.append(f"with parts={parts}")
            remedies.append("leave out parts=")
        return (
            f"At step {step}, {name} would differ from that of the whole batch, which is divided"
            f" {' and '.join(causes)}. That is wrong where rows are coupled, as by in-batch"
            " negatives, a masked BatchNorm, a clamp that keeps a count from 0 (leave it out), or a"
            " sum or a masked mean that is returned as one number."
            " Return a value for each row or a pair (sum, count), or"
            f" {' and '.join(remedies)}."
            + (" Earlier steps may differ, so use another folder." if self._seen > 1 else "")
        )


def _telling_rows(schedule: Float[np.ndarray, "steps numbers"]) -> list[int]:
    """One for each pattern of signs, for each number's extremes, and for each of its few values."""
    schedule = np.nan_to_num(schedule)
    rows = [*np.unique(np.sign(schedule).astype(np.int8), axis=0, return_index=True)[1]]
    for column in schedule.T:
        firsts = np.unique(column, return_index=True)[1]
        rows += [*firsts] if len(firsts) <= _FEW_VALUES else [firsts[0], firsts[-1]]
    return sorted(map(int, list(dict.fromkeys(rows))[:_MOST_STEPS]))


@np.errstate(invalid="ignore", over="ignore")
def _differing(trial: Trial, other: Trial) -> list[str]:
    """The results that differ beyond rounding. `other` shows how far each one magnifies it."""

    def differs(name: str) -> bool:
        whole, divided, shaken = (
            np.asarray(x[name], np.float64) for x in (trial.whole, trial.divided, other.whole)
        )
        finite = np.isfinite(whole)
        size = (abs(whole) + abs(shaken - whole) / _SHAKE + 0.01).sum(where=finite)
        return not abs(divided - whole).max(axis=0).sum(where=finite) <= trial.rounding * size

    return [name for name in trial.whole if differs(name)]
