"""wordlab's experiments, one module each. docs/api.md names what is public."""

from os import PathLike
from typing import Any

from research.errors import InputError, TrainingError

__all__ = ["InputError", "TrainingError", "load"]


def load(run: str | PathLike[str]) -> Any:
    """The model of a finished run. Its `predict` takes the experiment's kind of input."""
    from experiments.harness.predicting import load_model  # here, so that --list stays quick

    return load_model(run)
