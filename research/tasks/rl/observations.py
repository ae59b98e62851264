"""Observations that a user gives a trained agent, from a table or from Python."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from wordlab.research.data.io.numeric import numbers, require_header
from wordlab.research.data.io.tables import Table, fold
from wordlab.research.errors import InputError


def _columns(table: Table, features: Sequence[str]) -> list[int]:
    """The features' columns by name; or, in a table that has nothing else, by position."""
    require_header(table)
    wanted, names = list(map(fold, features)), list(map(fold, table.columns))
    if set(wanted) <= set(names):
        if repeated := [name for name in wanted if names.count(name) > 1]:
            raise InputError(f"{table.source} has several columns {repeated[0]!r}. Rename one.")
        return [names.index(name) for name in wanted]
    in_place = (
        name == want or name not in wanted for name, want in zip(names, wanted, strict=False)
    )
    if len(names) == len(wanted) and all(in_place) and all(names):
        return list(range(len(names)))
    listed = ", ".join(features if len(features) < 9 else [*features[:2], "...", features[-1]])
    missing = next(name for name in features if not table.has(name))
    raise InputError(
        f"{table.source} has {len(names)} column(s), and none is {missing!r}. An observation is"
        f" {len(features)} number(s): name their columns {listed}, or give only those, in that"
        " order."
    )


def table_observations(
    table: Table, features: Sequence[str], categories: int
) -> Float[np.ndarray, "rows features"]:
    """`categories` is the number of states, where an observation is the number of one."""
    values = numbers(table, columns := _columns(table, features))
    if categories:
        wrong, rule = ~np.isin(values, np.arange(categories)), f"a state, 0 to {categories - 1}"
    else:
        wrong, rule = np.abs(values) > 1e12, "a value that the environment could show"
    for row, column in np.argwhere(wrong)[:1]:
        raise InputError(
            f"{table.source}, row {row + 1} below the header, column"
            f" {table.columns[columns[column]]!r}: {values[row, column]:g} is not {rule}. Mend or"
            " remove the row."
        )
    return values.astype(np.float32)


def as_table(observations: Any, features: Sequence[str]) -> Table:
    """A data frame, or an array with an observation of any shape in each row."""
    if isinstance(observations, pd.DataFrame):
        rows = observations.to_numpy(object).tolist()
        return Table("The input", list(map(str, observations.columns)), rows)
    cells = np.asarray(observations, object)
    if not cells.ndim or (len(cells) and math.prod(cells.shape[1:]) != len(features)):
        raise InputError(
            f"predict takes a list of observations of {len(features)} number(s) each, not an array"
            f" of shape {cells.shape}. Put a single observation in a list."
        )
    return Table("The input", list(features), cells.reshape(len(cells), len(features)).tolist())
