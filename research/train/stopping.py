"""When a member stops, and which of its weights it keeps."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from wordlab.research.errors import InputError
from wordlab.research.train.history import Record, Totals


def best_accuracy(record: Record) -> float:
    """A `Stopping.score`. The loss breaks ties, which a small validation set is full of."""
    return record["validation_accuracy"] - 1e-6 * record["validation_loss"]


@dataclass(frozen=True)
class Monitor:
    """The `Stopping.score` that one metric gives."""

    name: str
    higher_is_better: bool

    def __call__(self, record: Record) -> float:
        self.require_among(record)
        return record[self.name] if self.higher_is_better else -record[self.name]

    def require_among(self, names: Collection[str]) -> None:
        if self.name not in names:
            known = ", ".join(sorted({*names} - {"step", "seed"}))
            raise InputError(
                f"There is no metric {self.name} to monitor, only {known}. Those that begin with"
                " validation_ need validation= or evaluate=."
            )


@dataclass
class MemberStatus:
    """One member's open metric sums and early-stopping state. Every checkpoint stores it."""

    totals: Totals = field(default_factory=dict)
    best_score: float | None = None
    kept_step: int = 0
    waited: int = 0
    stopped: bool = False
    failure: str = ""


@dataclass(frozen=True)
class Stopping:
    """Rules applied to a seed's record at each evaluation. By default it takes every step."""

    score: Callable[[Record], float] | None = None
    """Rates a record; higher is better. With it the best weights are kept, and else the last."""

    patience: int | None = None
    """Stop after this many evaluations in a row without a better score."""

    converged: Callable[[Record], bool] | None = None
    """Stop as soon as this holds of a record."""

    @property
    def monitor(self) -> str:
        """The metric that is the score, or "" if there is no such one."""
        return self.score.name if isinstance(self.score, Monitor) else ""

    def update(self, status: MemberStatus, record: Record, last: bool) -> bool:
        """Update a member's status, and tell whether to keep its present weights.

        A score of NaN is no improvement. Until there is another, the latest weights are kept.
        """
        status.stopped = last or bool(self.converged and self.converged(record))
        keep = status.stopped
        if self.score:
            score = float(self.score(record))
            keep = status.best_score is None or score > status.best_score
            improved = keep and not math.isnan(score)
            status.waited = 0 if improved else status.waited + 1
            status.stopped |= self.patience is not None and status.waited >= self.patience
            if improved:
                status.best_score = score
        if keep:
            status.kept_step = record["step"]
        return keep
