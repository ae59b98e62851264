"""When a member stops, and which of its weights it keeps."""

from collections.abc import Callable
from dataclasses import dataclass, field

from wordlab.research.train.history import Record, Totals


def best_accuracy(record: Record) -> float:
    """A `Stopping.score`. The loss breaks ties, which a small validation set is full of."""
    return record["validation_accuracy"] - 1e-6 * record["validation_loss"]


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

    def update(self, status: MemberStatus, record: Record, last: bool) -> bool:
        """Update a member's status, and tell whether to keep its present weights."""
        status.stopped = last or bool(self.converged and self.converged(record))
        keep = status.stopped
        if self.score:
            score = float(self.score(record))
            keep = status.best_score is None or score > status.best_score
            status.waited = 0 if keep else status.waited + 1
            status.stopped |= self.patience is not None and status.waited >= self.patience
            if keep:
                status.best_score = score
        if keep:
            status.kept_step = record["step"]
        return keep
