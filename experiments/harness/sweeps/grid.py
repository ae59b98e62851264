"""From `--sweep NAME=A,B,C` to the settings that it stands for."""

import dataclasses
import difflib
import itertools
import math
from pathlib import Path
from typing import Any, NamedTuple

from wordlab.experiments.harness.folder import SETTINGS
from wordlab.research.errors import InputError
from wordlab.research.runs.config import INVOCATION, RunConfig, flag, plain

MOST_SETTINGS = 1000


class Point(NamedTuple):
    values: dict[str, Any]
    config: RunConfig
    folder: Path
    """Within the sweep's."""

    def __str__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.values.items())


def _axis(config: RunConfig, text: str) -> tuple[str, list[Any]]:
    typed, _, listed = text.partition("=")
    name, words = typed.strip(" -").replace("-", "_"), [word.strip() for word in listed.split(",")]
    known = config.settings().keys() - {"seed", "seeds", "sweep", "pinned"}
    if name in ("seed", "seeds"):
        raise InputError("--sweep does not vary seeds. --seeds K gives every setting K of them.")
    if name not in known:
        near = difflib.get_close_matches(name, known, n=1)
        hint = f" Did you mean {near[0]}?" if near else ""
        raise InputError(
            f"--sweep cannot vary {typed!r}: it is no setting of {config.experiment}.{hint}"
            " --help lists them."
        )
    if not all(words):
        raise InputError(f"--sweep {text} lacks a value. Write it as {name}=A,B,C.")
    values = [config.parsed(name, word) for word in words]
    if any(values.count(value) > 1 for value in values):
        raise InputError(f"--sweep {text} has a value twice. For repeats, give --seeds.")
    return name, values


def grid(config: RunConfig, home: Path) -> list[Point]:
    """Every combination. Each has the defaults that the same flags would bring without a sweep."""
    names, axes = zip(*(_axis(config, text) for text in config.sweep), strict=True)
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"--sweep names {flag(twice[0])} twice. List all its values in one.")
    if (size := math.prod(map(len, axes))) > MOST_SETTINGS:
        raise InputError(f"--sweep makes {size:,} settings, and the limit is {MOST_SETTINGS:,}.")
    everything, chosen = dataclasses.asdict(config), config.chosen()
    given = {name: value for name, value in everything.items() if name in (*chosen, *INVOCATION)}
    points = []
    for number, combination in enumerate(itertools.product(*axes), 1):
        values, folder = dict(zip(names, combination, strict=True)), Path(SETTINGS, str(number))
        settings: dict[str, Any] = given | values | {"sweep": (), "out": str(home / folder)}
        points.append(
            Point({k: plain(k, v) for k, v in values.items()}, type(config)(**settings), folder)
        )
    return points
