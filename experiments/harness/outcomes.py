"""From the `Outcome` that an experiment returns to the numbers that a result can store."""

import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from wordlab.research.errors import InputError
from wordlab.research.reporting.page import Section
from wordlab.research.runs.run import Outcome
from wordlab.research.train.host_metrics import as_number

log = logging.getLogger(__name__)

_KEPT = "What was trained is kept, and the same command goes on from there."


def checked_outcome(outcome: Any, seeds: int) -> Outcome:
    """With a dictionary of finite floats for each seed."""
    if not isinstance(outcome, Outcome):
        raise InputError(
            f"`train` returned {type(outcome).__name__.removesuffix('Type')}, and not an Outcome."
            f" End it with `return Outcome(fitted.metrics)`, or with your own metrics. {_KEPT}"
        )
    members = list(map(_from_pandas, _listed(_from_pandas(outcome.members))))
    sections = _listed(outcome.sections or ())
    given = sum(isinstance(member, Mapping) for member in members)
    if not given == len(members) == seeds:
        raise InputError(
            f"The Outcome has metrics for {given} seed(s), and the run has {seeds}. Give it a list"
            f" with a dictionary for each of `run.seeds`. {_KEPT}"
        )
    if not all(isinstance(section, Section) for section in sections):
        raise InputError(f"The Outcome's sections must each be a Section(title, blocks). {_KEPT}")
    return replace(outcome, members=list(map(_numbers, members)), sections=sections)


def _from_pandas(given: Any) -> Any:
    """A data frame has a row for each seed, and a series is one seed's metrics."""
    if hasattr(given, "columns"):
        return given.to_dict("records")
    return given.to_dict() if hasattr(given, "to_dict") else given


def _listed(given: Any) -> list[Any]:
    several = isinstance(given, Iterable) and not isinstance(given, Mapping) and np.iterable(given)
    return list(given) if several else [given]


def _numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    numbers = {}
    for name, value in metrics.items():
        try:
            if math.isfinite(number := as_number(value)):
                numbers[str(name)] = number
            else:
                log.warning("The metric %s is %s, so it is left out of the result.", name, value)
        except (TypeError, ValueError):
            raise InputError(
                f"The Outcome's metric {name} must be one number, not {value!r:.60}. Take an"
                f" array's mean, and put a text or a table in a Section. {_KEPT}"
            ) from None
    return numbers
