"""wordlab's experiments, one module each. docs/api.md names what is public."""

from wordlab import InputError, TrainingError, load

__all__ = ["InputError", "TrainingError", "load"]
