"""The names of the classes: their spelling, and what became of those that a run was trained with.

A run keeps the class names that it was trained with, so each has a table of aliases, which gives
the present name of a class that was renamed since.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from wordlab.experiments.review.answers import Names
from wordlab.research.data.datasets.labels import label_key
from wordlab.research.errors import InputError

Aliases = dict[str, dict[str, str]]
"""For each run, the present name of each class that was renamed."""

LONGEST_NAME = 200

_key = lru_cache(4096)(label_key)


class ClassNames:
    """Names that differ only in letter case or spacing are one class, as they are in training."""

    def __init__(self, aliases: Mapping[str, Mapping[str, str]]) -> None:
        self._aliases = {
            run: {_key(old): new for old, new in table.items()} for run, table in aliases.items()
        }
        self._spelling: dict[str, str] = {}

    def spelt(self, names: Iterable[str]) -> Names:
        """Each class once, in the spelling that it first had here."""
        return tuple(dict.fromkeys(self._spelling.setdefault(_key(name), name) for name in names))

    def renamed(self, names: Iterable[str], run: str) -> Names:
        """The present names of some of a run's classes."""
        return self.spelt(self._aliases[run].get(_key(name), name) for name in names)


def typed_names(typed: Iterable[str], known: dict[str, str], multi_label: bool) -> Names:
    """Typed names as `known` spells them, by their `label_key`. New ones are tidied and join it."""
    names = []
    for name in (" ".join(name.split()) for name in typed):
        if (key := _key(name)) not in known:
            if not key or len(name) > LONGEST_NAME or any(c < " " for c in name):
                raise InputError(f"A class needs a name of 1 to {LONGEST_NAME} characters.")
            if multi_label and ";" in key:
                raise InputError("Semicolons stand between labels. Use another mark.")
        names.append(known.setdefault(key, name))
    return tuple(dict.fromkeys(names))


def swapped(names: Iterable[str], old: str, new: str) -> Names:
    return tuple(dict.fromkeys(new if _key(name) == _key(old) else name for name in names))


def after_renaming(aliases: Aliases, old: str, new: str) -> Aliases:
    """Where a run's own `old` has been renamed already, it is another class, and stays so."""
    return {
        run: ({} if _key(old) in map(_key, table) else {old: new})
        | {name: swapped([alias], old, new)[0] for name, alias in table.items()}
        for run, table in aliases.items()
    }
