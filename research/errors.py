"""The failures that a user can act on. Each message names the cause and the remedy."""


class InputError(ValueError):
    """A mistake in the settings or the data."""


class TrainingError(RuntimeError):
    """Training cannot go on. The checkpoints that were already saved are whole."""
