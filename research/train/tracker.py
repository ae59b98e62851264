"""The host's part of a job: its history, early stopping, best weights and checkpoints."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from wordlab.research import shards
from wordlab.research.errors import InputError
from wordlab.research.train import hosts
from wordlab.research.train.checkpoint import Checkpoints, digest
from wordlab.research.train.checkpoint_reader import merged
from wordlab.research.train.checks.batch_function import BatchFunction
from wordlab.research.train.history import Record, add, history_files, means
from wordlab.research.train.host_metrics import host_metrics
from wordlab.research.train.job import Fitted, Job
from wordlab.research.train.members import Members, unstack
from wordlab.research.train.state import Metrics, TrainState
from wordlab.research.train.stopping import MemberStatus

log = logging.getLogger(__name__)

_STATUSES = "standings"
"""The name under which a checkpoint's note stores them."""


def _read_only(array: Any) -> Any:
    """A view for a frozen weight, since all members and the caller share its memory."""
    return array if shards.is_split(array) else np.broadcast_to(array, np.shape(array))


def _copy(tree: PyTree) -> PyTree:
    """One that outlasts the next step. Split arrays stay on their devices."""
    return jax.tree.map(lambda x: jnp.copy(x) if shards.is_split(x) else np.array(x), tree)


@jax.jit
def _finite_on_devices(arrays: list[jax.Array]) -> jax.Array:
    return jnp.stack([jnp.isfinite(x).all() for x in arrays]).all()


def _is_finite(tree: PyTree) -> bool:
    leaves = jax.tree.leaves(tree)
    if any(map(shards.is_split, leaves)):
        return bool(_finite_on_devices(leaves))
    return all(np.isfinite(leaf).all() for leaf in leaves)


class Tracker:
    """Follows the members of one job, which have the `indices` from `first` on in `members`."""

    def __init__(self, job: Job, members: Members, first: int, save_in_background: bool) -> None:
        self.job, self.indices = job, range(first, first + len(job.seeds))
        self.step = self._saved_step = self._reported = 0
        self.evaluating = self._saved_evaluating = False
        """Whether this step's evaluation has begun, and has no record yet."""
        self._undefined: set[str] = set()
        self.history: list[Record] = []
        self._members, self._files = members, ExitStack()
        self._statuses = [MemberStatus() for _ in job.seeds]
        self._kept: PyTree = None
        self._frozen = jax.tree.map(_read_only, job.frozen)
        self._checkpoints = job.folder and Checkpoints(job.folder, save_in_background, self._frozen)

    def restore(self) -> TrainState | None:
        """Go back to the newest whole checkpoint, if any, and give its state. Opens the history."""
        state = None
        if self._checkpoints and (saved := self._checkpoints.resume(self._template)):
            self._checkpoints.require_same_frozen(saved)
            state = saved.shaped_like("state", (template := self._template())["state"])
            if saved.subtree("weights") is not None:
                self._kept = saved.shaped_like("weights", template["weights"])
            self.step = self._saved_step = saved.note["step"]
            self.evaluating = self._saved_evaluating = saved.note.get("evaluating", False)
            self.history = saved.note["history"]
            self._statuses = [MemberStatus(**status) for status in saved.note[_STATUSES]]
            self._require_same_plan(saved.note.get("plan", self._plan))
            if isinstance(self.job.batch_at, BatchFunction) and not self.finished:
                self.job.batch_at.restore(self.step, saved.note.get("batches"))
        self._write = self._files.enter_context(history_files(self.job.folder, len(self.indices)))
        self._write(self.history)
        return state

    def _template(self) -> dict[str, PyTree]:
        of = partial(self._members.template, len(self.indices))
        return {"state": of(), "weights": of(self.job.algorithm.weights)}

    def close(self) -> None:
        with self._files:
            self.wait()

    def wait(self) -> None:
        """Wait for a save in the background."""
        if self._checkpoints:
            self._checkpoints.wait()

    @property
    def _plan(self) -> dict[str, Any]:
        return {"steps": int(self.job.settings.steps), "seeds": list(map(int, self.job.seeds))}

    def _require_same_plan(self, saved: Mapping[str, Any]) -> None:
        if saved != self._plan:
            raise InputError(
                f"{self.job.folder} holds {saved['steps']} steps with the seeds {saved['seeds']},"
                f" not {self._plan['steps']} with {self._plan['seeds']}. Use another folder."
            )

    @property
    def live(self) -> list[int]:
        """The indices of the members that have not stopped."""
        pairs = zip(self.indices, self._statuses, strict=True)
        return [index for index, status in pairs if not status.stopped]

    @property
    def finished(self) -> bool:
        return all(status.stopped for status in self._statuses)

    @property
    def _survivors(self) -> list[int]:
        return [row for row, status in enumerate(self._statuses) if not status.failure]

    @property
    def unsaved(self) -> bool:
        moved = (self.step, self.evaluating) != (self._saved_step, self._saved_evaluating)
        return moved and bool(self._survivors)

    def _weights(self) -> PyTree:
        return self._members.snapshot(self.indices, self.job.algorithm.weights)

    def _variables(self, weights: PyTree, row: int) -> PyTree:
        """One member's, as a copy: the next step overwrites the arrays on the device."""
        return merged(_copy(unstack(weights, row)), self._frozen)

    def first_variables(self) -> PyTree:
        return self._variables(self._weights(), 0)

    def add(self, index: int, metrics: Metrics) -> None:
        """Take a member's sums and counts, with an entry for each step or batch."""
        row = self.indices.index(index)
        status = self._statuses[row]
        for name, (sums, counts) in metrics.items():
            if not status.stopped and self._check_finite(row, name.replace("_", " "), sums):
                add(status.totals, name, np.ravel(sums), np.ravel(counts))

    def _check_finite(self, row: int, what: str, values: PyTree) -> bool:
        """Whether the values are finite. If they are not, the member has failed."""
        if _is_finite(values):
            return True
        status = self._statuses[row]
        status.totals, status.stopped = {}, True
        status.failure = (
            f"The {what} of seed {self.job.seeds[row]} became NaN or infinite by step {self.step}."
        )
        if self._saved_step and not self._survivors:
            status.failure += f" The last good checkpoint, of step {self._saved_step}, is kept."
        return False

    def log(self, save: Callable[[], None]) -> None:
        """Turn each live member's sums into a record. At an evaluation, add the host's metrics,
        and apply `Stopping`. If a hook raises, `save` is called, and a resume goes on from here."""
        improved, settings = [], self.job.settings
        records = {
            row: {"step": self.step, "seed": self.job.seeds[row], **means(status.totals)}
            for row, status in enumerate(self._statuses)
            if not status.stopped
        }
        if self.evaluating and (settings.evaluate or self.job.on_evaluate):
            records = self._evaluated(records, save)
        for row, record in records.items():
            status, last = self._statuses[row], self.step == settings.steps
            self.history.append(self._defined(record))
            status.totals = {}
            if self.evaluating and settings.stopping.update(status, record, last):
                improved.append(row)
        self.evaluating = False
        if improved:
            self._keep_weights(improved)
        self._write(self.history)

    def _evaluated(self, records: dict[int, Record], save: Callable[[], None]) -> dict[int, Record]:
        """The host's metrics come first, as a sweep ranks by the first. All hosts take the first
        one's numbers, since they must stop at the same step."""
        settings, weights, evaluated = self.job.settings, self._weights(), {}
        for row, record in records.items():
            if not self._check_finite(row, "weights", unstack(weights, row)):
                continue
            variables, metrics = self._variables(weights, row), {}
            if settings.evaluate:
                with self._calling_hook(save):
                    metrics = host_metrics(settings.evaluate, variables, record)
                metrics = hosts.from_first(metrics)
            order = sorted(metrics, key=lambda name: name != settings.stopping.monitor)
            evaluated[row] = dict.fromkeys(["step", "seed", *order]) | metrics | record
            if self.job.on_evaluate:
                with self._calling_hook(save):
                    self.job.on_evaluate(self._defined(evaluated[row]), variables)
        return evaluated

    def _defined(self, record: Record) -> Record:
        """A copy without NaN, which JSON lacks."""
        missing = {name for name, value in record.items() if math.isnan(value)}
        for name in sorted(missing - self._undefined):
            log.warning(
                "%s is NaN or infinite at step %d. Such a value is left out of the history, and"
                " is no improvement.", name, self.step,
            )  # fmt: skip
        self._undefined |= missing
        return {name: value for name, value in record.items() if name not in missing}

    def report(self, save: Callable[[], None]) -> None:
        """Give `on_record` the records that it has not had, which include a resume's old ones."""
        records, self._reported = self.history[self._reported :], len(self.history)
        if records and self.job.on_record:
            with self._calling_hook(save):
                for record in records:
                    self.job.on_record(dict(record))

    @contextmanager
    def _calling_hook(self, save: Callable[[], None]) -> Iterator[None]:
        try:
            with hosts.failing_together():
                yield
        except BaseException as error:
            if self._checkpoints:
                save()
                error.add_note(f"Step {self.step} is saved, and a resume goes on from there.")
            raise

    def _keep_weights(self, rows: list[int]) -> None:
        present = _copy(self._weights())
        for row in rows:
            self._check_finite(row, "weights", unstack(present, row))
        others = np.setdiff1d(np.arange(len(self.indices)), rows)

        def with_others(new: Any, old: Any) -> Any:
            if shards.is_split(new):
                return jax.device_put(new.at[others].set(old[others]), new.sharding)
            new[others] = old[others]
            return new

        if self._kept is not None and len(others):
            present = jax.tree.map(with_others, present, self._kept)
        self._kept = present

    def save(self) -> None:
        """Write a checkpoint of this step, unless there is one, or all members have failed."""
        if not self.unsaved or not self._checkpoints:
            return
        state = self._members.snapshot(self.indices)
        for row, status in enumerate(self._statuses):
            if not status.stopped:
                self._check_finite(row, "weights", unstack(state.params, row))
        if not self._survivors:
            return
        note = {
            "step": self.step,
            "plan": self._plan,
            "finished": self.finished,
            "evaluating": self.evaluating,
            _STATUSES: [asdict(status) for status in self._statuses],
            "survivors": self._survivors,
            "history": self.history,
        }
        if isinstance(self.job.batch_at, BatchFunction):
            note["batches"] = self.job.batch_at.position(self.step)
        self._checkpoints.save(self.step, {"state": state, "weights": self._kept}, note)
        self._saved_step, self._saved_evaluating = self.step, self.evaluating

    def result(self) -> Fitted:
        """The job's result so far. A finished job also saves the weights that it keeps."""
        survivors, seeds = self._survivors, self.job.seeds
        weights = self._kept if self.finished else self._weights()
        if len(survivors) < len(seeds):
            weights = unstack(weights, np.array(survivors, int))
        if self.finished and survivors and self._checkpoints:
            self._checkpoints.save_best(weights)
        return Fitted(
            finished=self.finished,
            step=self.step,
            history=self.history,
            seeds=[seeds[row] for row in survivors],
            weights=[merged(unstack(weights, row), self._frozen) for row in range(len(survivors))],
            kept_steps=[self._statuses[row].kept_step for row in survivors],
            sha256=digest(weights, None if self._frozen is None else digest(self._frozen)),
            failures={
                n: s.failure for n, s in zip(seeds, self._statuses, strict=True) if s.failure
            },
        )
