"""The failures that a user can act on. Each message names the cause and the remedy."""


class InputError(ValueError):
    """A mistake in the settings or the data."""


class TrainingError(RuntimeError):
    """Training cannot go on. The checkpoints that were already saved are whole."""


class DivergedError(TrainingError):
    """Every member turned NaN. `failures` says so for each seed."""

    def __init__(self, failures: dict[int, str]) -> None:
        first, *others = failures.values()
        also = f" So did the other {len(others)} seed(s)." if others else ""
        super().__init__(f"{first}{also} Try a lower learning rate, with another --out.")
        self.failures = failures
