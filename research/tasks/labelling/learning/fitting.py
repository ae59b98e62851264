"""How a method reaches the training loop: as a stage of a run, or with nothing stored."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from wordlab.research.runs.run import Run

if TYPE_CHECKING:
    from wordlab.research.train.job import Fitted

Fit = Callable[..., "Fitted"]
"""The training loop's `fit`, with its folder given."""
FitOf = Callable[[str], Fit]
"""Gives the `Fit` for the stage of a name."""


def in_memory(stage: str) -> Fit:
    from wordlab.research.train.fit import fit  # here, as predicting needs no JAX

    return fit


def in_run(run: Run, seed: int, first_seed: int) -> FitOf:
    """The first seed's stages lie at the top of the run folder, where prediction reads them."""
    folder = "" if seed == first_seed else f"seed_{seed}/"
    return lambda stage: partial(run.fit, stage=folder + stage, seeds=[seed])
