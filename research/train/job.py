"""What the loop is asked to train, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from jaxtyping import PyTree

from wordlab.research.train.history import Record
from wordlab.research.train.state import Algorithm
from wordlab.research.train.stopping import Stopping

BatchAt = Callable[[int, int], PyTree]
"""(seed, step) -> NumPy arrays, rows first. At one step, every seed's have the same shapes."""


@dataclass(frozen=True)
class Settings:
    """How long the loop trains, and when it evaluates, logs, saves and stops."""

    steps: int
    evaluate_every: int
    log_every: int | None = None
    """Further records of the training metrics, between evaluations."""
    save_every: int | None = None
    """By default, a checkpoint follows every evaluation."""
    chunk: int = 1
    """The most steps in one call of the device. Raise it where a step is brief."""
    hyper: Mapping[str, float] = field(default_factory=dict)
    stopping: Stopping = Stopping()
    validation: Sequence[PyTree] = (None,)
    """The batches that `Algorithm.evaluate` is summed over."""
    vectorize: bool = False
    """Whether members are faster as one `vmap` than in turn, even on the CPU."""

    @property
    def periods(self) -> tuple[int, int, int]:
        """Of evaluations, of records and of checkpoints."""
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


@dataclass(frozen=True)
class Fitted:
    """The result of `fit`. `weights` and `kept_steps` have an entry for each of `seeds`, which
    are those that did not fail."""

    finished: bool
    step: int
    history: list[Record]
    seeds: list[int]
    weights: list[PyTree]
    """What `Stopping` kept; in a paused run, the present weights."""
    kept_steps: list[int]
    sha256: str
    failures: dict[int, str]
    """What went wrong with each other seed."""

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
