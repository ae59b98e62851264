"""The host's side of one job: its history, its members' standings, and its checkpoints."""

from collections.abc import Callable
from dataclasses import asdict

import jax
import numpy as np
from jaxtyping import PyTree

from wordlab.research.train.checkpoint import Checkpoints, digest
from wordlab.research.train.history import Record, add, means
from wordlab.research.train.job import Fitted, Job
from wordlab.research.train.members import unstack
from wordlab.research.train.state import Metrics, TrainState
from wordlab.research.train.stopping import Standing


class Ledger:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.step = self._saved_step = 0
        self.history: list[Record] = []
        self.standings = [Standing() for _ in job.seeds]
        self._kept: PyTree = None
        self._checkpoints = Checkpoints(job.folder) if job.folder else None

    def restore(self, template: Callable[[int], TrainState]) -> TrainState | None:
        """Go on from the newest whole checkpoint, if there is one, and return its state."""
        if not (self._checkpoints and (saved := self._checkpoints.latest())):
            return None
        state = saved.shaped_like("state", template(len(self.standings)))
        self._kept, self.history = saved.branch("weights"), saved.note["history"]
        self.step = self._saved_step = saved.note["step"]
        self.standings = [Standing(**standing) for standing in saved.note["standings"]]
        return state

    @property
    def finished(self) -> bool:
        return all(standing.stopped for standing in self.standings)

    @property
    def _survivors(self) -> list[int]:
        return [member for member, standing in enumerate(self.standings) if not standing.failure]

    def add(self, member: int, metrics: Metrics) -> None:
        """Take a member's sums and counts, with an entry for each step or batch."""
        standing = self.standings[member]
        for name, (sums, counts) in metrics.items():
            if not standing.stopped and self._sound(member, name.replace("_", " "), sums):
                add(standing.totals, name, np.ravel(sums), np.ravel(counts))

    def _sound(self, member: int, what: str, values: PyTree) -> bool:
        """Whether the values are finite. If they are not, the member has failed."""
        if all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
            return True
        standing = self.standings[member]
        standing.totals, standing.stopped = {}, True
        standing.failure = (
            f"The {what} of seed {self.job.seeds[member]} became NaN or infinite by step"
            f" {self.step}."
        )
        if self._saved_step and not self._survivors:
            standing.failure += f" The last good checkpoint, of step {self._saved_step}, is kept."
        return False

    def record(self, evaluating: bool, weights: Callable[[], PyTree]) -> None:
        """Close each live member's sums into a record and, at an evaluation, judge it."""
        keeping, settings = [], self.job.settings
        for member, standing in enumerate(self.standings):
            if standing.stopped:
                continue
            record = {"step": self.step, "seed": self.job.seeds[member], **means(standing.totals)}
            self.history.append(record)
            standing.totals = {}
            last = self.step == settings.steps
            if evaluating and settings.stopping.judge(standing, record, last):
                keeping.append(member)
        if keeping:
            self._keep(keeping, jax.tree.map(np.array, weights()))

    def _keep(self, members: list[int], present: PyTree) -> None:
        for member in members:
            self._sound(member, "weights", unstack(present, member))
        if self._kept is not None:
            others = np.setdiff1d(np.arange(len(self.standings)), members)
            for new, old in zip(jax.tree.leaves(present), jax.tree.leaves(self._kept), strict=True):
                new[others] = old[others]
        self._kept = present

    def save(self, snapshot: Callable[[], TrainState]) -> None:
        """Once all members have failed, the checkpoints stay as they are."""
        if self.step == self._saved_step or not self._checkpoints:
            return
        state = snapshot()
        for member, standing in enumerate(self.standings):
            if not standing.stopped:
                self._sound(member, "weights", unstack(state.params, member))
        if not self._survivors:
            return
        note = {
            "step": self.step,
            "finished": self.finished,
            "standings": [asdict(standing) for standing in self.standings],
            "survivors": self._survivors,
            "history": self.history,
        }
        self._checkpoints.save(self.step, {"state": state, "weights": self._kept}, note)
        self._saved_step = self.step

    def conclude(self, present: Callable[[], PyTree]) -> Fitted:
        survivors, seeds = self._survivors, self.job.seeds
        weights = self._kept if self.finished else present()
        if len(survivors) < len(seeds):
            weights = unstack(weights, np.array(survivors, int))
        if self.finished and survivors and self._checkpoints:
            self._checkpoints.save_best(weights)
        return Fitted(
            finished=self.finished,
            step=self.step,
            history=self.history,
            seeds=[seeds[member] for member in survivors],
            weights=[unstack(weights, row) for row in range(len(survivors))],
            kept_steps=[self.standings[member].kept_step for member in survivors],
            sha256=digest(weights),
            failures={
                n: s.failure for n, s in zip(seeds, self.standings, strict=True) if s.failure
            },
        )
