"""The failures that a user can act on. Each message names the cause and the remedy."""

from collections.abc import Mapping

LOWER_RATE = "Try a lower learning rate"


class InputError(ValueError):
    """A mistake in the settings or the data."""


class SplitBatchError(InputError):
    """A step that `pmap` or `parts` would make wrong. The command line's remedy names flags."""

    def with_flags(self) -> InputError:
        message = str(self).replace('parallel="jit"', "--parallel jit")
        return InputError(message.replace("another folder", "another --out"))


class EmptyTableError(InputError):
    """A table with no rows below its header."""


class TrainingError(RuntimeError):
    """Training cannot go on. The checkpoints that were already saved are whole."""


class DataError(InputError, TrainingError):
    """Values in the arrays that training cannot learn from, such as NaN."""


class DivergedError(TrainingError):
    """Every member turned NaN. `failures` says so for each seed."""

    def __init__(self, failures: Mapping[int, str], remedy: str = LOWER_RATE + ".") -> None:
        first, *others = failures.values()
        also = f" So did the other {len(others)} seed(s)." if others else ""
        super().__init__(f"{first}{also} {remedy}")
        self.failures = failures
