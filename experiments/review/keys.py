"""Which class each of the number keys picks."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from wordlab.experiments.harness.folder import read_json
from wordlab.research.errors import InputError
from wordlab.research.files import write_json

_KEYS = 9


class NumberKeys:
    """They go by the alphabet until they are fixed. From then on a class keeps its key."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._order: list[str | None] = []
        """Each key's class or None, and then the classes that have no key."""
        with suppress(InputError):  # missing or damaged
            self._order = list(read_json(path))

    def fix(self, classes: Sequence[str]) -> None:
        if not self._order:
            self._keep([*classes, *[None] * (_KEYS - len(classes))])

    def follow(self, classes: Sequence[str]) -> Sequence[str | None]:
        """Each key's class, or None. A new name takes the place of one that has just gone."""
        if not self._order:
            return classes[:_KEYS]
        present, known = {*classes, None}, set(self._order)
        new = (name for name in classes if name not in known)
        order = [name if name in present else next(new, None) for name in self._order]
        keyless = filter(None, [*order[_KEYS:], *new])
        order = [*[name or next(keyless, None) for name in order[:_KEYS]], *keyless]
        if order != self._order:
            self._keep(order)
        return order[:_KEYS]

    def _keep(self, order: list[str | None]) -> None:
        self._order = order
        with suppress(OSError):  # no answer is refused for the sake of the keys
            write_json(self._path, order)
