"""What the loop is asked to train, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from jaxtyping import PyTree

from wordlab.research.train.history import Record
from wordlab.research.train.host_metrics import Evaluate
from wordlab.research.train.state import Algorithm
from wordlab.research.train.stopping import Stopping

BatchAt = Callable[[int, int], PyTree]
"""(seed, step) -> NumPy arrays, rows first. At one step, every seed's have the same shapes."""

OnRecord = Callable[[Record], object]
OnEvaluate = Callable[[Record, PyTree], object]
"""(one seed's record, its variables) -> anything."""


@dataclass(frozen=True)
class Settings:
    """How long the loop trains, and when it evaluates, logs, saves and stops."""

    steps: int
    """The most steps to take."""
    evaluate_every: int
    """The steps between evaluations. The last step is always evaluated."""
    log_every: int | None = None
    """The steps between records of the training metrics. Every evaluation also makes a record."""
    save_every: int | None = None
    """The steps between checkpoints. By default, one follows every evaluation."""
    chunk: int = 1
    """The most steps in one call of the device. Raise it where a step is brief."""
    hyper: Mapping[str, float] = field(default_factory=dict)
    """Numbers that reach the step as `state.hyper`, such as a learning rate."""
    stopping: Stopping = Stopping()
    """When to stop early, and which weights to keep."""
    validation: Sequence[PyTree] = (None,)
    """The batches that `Algorithm.evaluate` is summed over."""
    vectorize: bool = False
    """Train the seeds as one `vmap`, even on the CPU, where they otherwise take turns."""
    evaluate: Evaluate | None = None
    """Gives more metrics at each evaluation, from one model's variables, on the host."""

    @property
    def periods(self) -> tuple[int, int, int]:
        """The steps between evaluations, between records and between checkpoints."""
        every = self.evaluate_every
        return every, self.log_every or every, self.save_every or every


class Job(NamedTuple):
    """One setting, with a member for each seed. Without a folder, nothing is written."""

    algorithm: Algorithm
    batch_at: BatchAt | None
    fixed: Any
    settings: Settings
    folder: Path | None = None
    seeds: Sequence[int] = (0,)
    own: bool = False
    """Whether the algorithm is a user's own, which is checked more closely."""
    on_record: OnRecord | None = None
    on_evaluate: OnEvaluate | None = None

    @property
    def frozen(self) -> PyTree:
        """The weights that no step changes, which all members share, or None."""
        return self.algorithm.frozen(self.fixed) if self.algorithm.frozen else None


@dataclass(frozen=True)
class Fitted:
    """The result of `fit`."""

    finished: bool
    """False if training paused, and can be resumed."""
    step: int
    """The last step that was taken."""
    history: list[Record]
    """The records: `step`, `seed`, and each metric's mean since the record before."""
    seeds: list[int]
    """The seeds that did not fail."""
    weights: list[PyTree]
    """For each of `seeds`, the weights that `Stopping` kept; in a paused run, the present ones."""
    kept_steps: list[int]
    """For each of `seeds`, the step of the weights that `Stopping` kept."""
    sha256: str
    """A hash of all `weights`, which is equal for two runs that agree bit for bit."""
    failures: dict[int, str]
    """What went wrong with each seed that failed."""

    def kept_records(self) -> list[Record]:
        """Each seed's record of the step that gave its weights."""
        records = {(record["seed"], record["step"]): record for record in self.history}
        return [records[pair] for pair in zip(self.seeds, self.kept_steps, strict=True)]

    @property
    def metrics(self) -> list[dict[str, float]]:
        """Each seed's metrics at the step that gave its weights."""
        return [
            {name: value for name, value in record.items() if name not in ("step", "seed")}
            for record in self.kept_records()
        ]
