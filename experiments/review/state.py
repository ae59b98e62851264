"""Where a review folder lies, and what its `state.json` holds beside the answers."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from wordlab.experiments.review.names import Aliases
from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

SUFFIX, STATE = "-review", "state.json"
FIRST = ""
"""The name of the run that was opened, among those of the rounds."""


@dataclass(frozen=True)
class ReviewState:
    """The content of `state.json`."""

    fingerprint: str
    """Of the data of the run that was opened."""
    rounds: list[str] = field(default_factory=list)
    """The folders of the retrained runs that finished, oldest first."""
    aliases: Aliases = field(default_factory=lambda: {FIRST: {}})
    added: list[str] = field(default_factory=list)
    """Classes that exist even while no text has them."""
    skipped: list[str] = field(default_factory=list)
    imported: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """For each run's review.csv and review.xlsx, the labels that were last taken from it."""
    drawn: list[str] = field(default_factory=list)
    """The texts that a round drew at random while they had no label. Version 0.2 lacks it."""


def folders_of(named: Path) -> tuple[Path, Path]:
    """A run and its review folder, from either of them or from one of the rounds."""
    named = named.resolve()
    for folder in (named, named.parent):
        if folder.name.endswith(SUFFIX) and (folder / STATE).exists():
            return folder.with_name(folder.name.removesuffix(SUFFIX)), folder
    return named, named.parent / (named.name + SUFFIX)


def restored(stored: Mapping[str, Any], folder: Path, fingerprint: str) -> ReviewState:
    """The state that a folder stored, as far as it is of the run with this data."""
    fresh = ReviewState(fingerprint)
    try:
        state = ReviewState(**stored) if stored else fresh
    except TypeError as error:
        path = folder / STATE
        raise InputError(f"{path} is damaged. Remove it; answers.csv is not lost.") from error
    if state.fingerprint != fresh.fingerprint:
        log.warning(
            "%s was made anew. Its answers are kept, but not its rounds.", folders_of(folder)[0]
        )
        return fresh
    return replace(state, rounds=[n for n in state.rounds if (folder / n).is_dir()])
