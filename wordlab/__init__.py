"""The core methods of NLP in JAX and Flax. docs/api.md names what is public.

Importing this package is quick: JAX and the other libraries load when they are first needed.
"""

import importlib
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

# In a checkout, research/ and experiments/ are links, which Windows may check out as plain files.
if not Path(__file__).with_name("research").is_dir():
    __path__.append(str(Path(__file__).parents[1]))

from wordlab.research.errors import InputError, TrainingError
from wordlab.research.version import __version__

__all__ = ["InputError", "TrainingError", "__version__", "load", "load_checkpoint"]

_MODULES = ("algorithms", "data", "estimators", "experiments", "harness", "models", "train")


def load(
    run: str | PathLike[str], experiment: str | PathLike[str] | ModuleType | None = None
) -> Any:
    """The model of a finished run. Its `predict` takes the experiment's kind of input.

    For a run of your own experiment, give its file or its module as `experiment`.
    """
    from wordlab.experiments.harness.predict import load_model

    return load_model(run, experiment)


def load_checkpoint(name: str | PathLike[str]) -> Any:
    """A pretrained encoder or decoder, from the Hugging Face hub or from a folder."""
    from wordlab.research.tasks.loading.checkpoints import load_checkpoint

    return load_checkpoint(name)


def __getattr__(name: str) -> ModuleType:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
