"""Metrics of the whole validation set, such as BLEU, which a function computes on the host."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from jaxtyping import PyTree

from wordlab.research.errors import InputError

PREFIX = "validation_"

Evaluate = Callable[[PyTree], Mapping[str, Any]]
"""(one model's variables) -> a number for each name."""


def as_number(value: Any) -> float:
    """NaN for None and infinity. It raises TypeError or ValueError unless there is one number."""
    single = math.nan if value is None else np.asarray(value).item()
    return float(single) if math.isfinite(single) else math.nan


def host_metrics(evaluate: Evaluate, variables: PyTree, taken: Collection[str]) -> dict[str, float]:
    """What the function gives, under names that begin with `validation_` and are not `taken`."""
    given = evaluate(variables)
    if not hasattr(given, "items"):
        raise InputError(
            f'evaluate= must return a dictionary, such as {{"spearman": 0.8}}, not {given!r:.60}.'
        )
    metrics: dict[str, float] = {}
    for key, value in given.items():
        name = PREFIX + str(key).removeprefix(PREFIX)
        if name in taken or name in metrics:
            raise InputError(f"evaluate= gives {key}, but {name} exists already. Rename one.")
        try:
            metrics[name] = as_number(value)
        except (TypeError, ValueError):
            remedy = "Take an array's mean, or pick the number from a result."
            raise InputError(
                f"evaluate= must give one number for {key}, not {value!r:.60}. "
                + ("Take its .statistic." if hasattr(value, "statistic") else remedy)
            ) from None
    return metrics
