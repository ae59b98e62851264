"""The names that an experiment gives to its stages and files, within a run's folder."""

from pathlib import Path, PureWindowsPath

from wordlab.experiments.harness.folder import OWN_FILES
from wordlab.research.errors import InputError

_TAKEN = (*OWN_FILES, "checkpoints", "tensorboard")


def checked_parts(name: str) -> tuple[str, ...]:
    """The parts of a path that lies inside the run's folder, and is none of the run's own."""
    if not isinstance(name, str | Path):
        raise InputError(
            f'The name of a stage or a file is a string, such as "{name}", not {name!r}.'
        )
    path = PureWindowsPath(name)  # which splits at either kind of slash
    if path.anchor or ".." in path.parts:
        raise InputError(f"{name!r} leads out of the run's folder. Give a plain name.")
    if taken := [part for part in path.parts if part.casefold() in _TAKEN]:
        raise InputError(f"A run needs the name {taken[0]!r} for its own files. Choose another.")
    return path.parts


class StageFolders:
    """The stages that a run has trained since it was entered. Each needs a folder of its own."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._trained: set[tuple[str, ...]] = set()
        self._spellings: dict[str, str] = {}

    def folder(self, stage: str) -> Path:
        parts = checked_parts(stage)
        for name in ("/".join(parts[: n + 1]) for n in range(len(parts))):
            if (first := self._spellings.setdefault(name.casefold(), name)) != name:
                raise InputError(
                    f"The stages {first!r} and {name!r} differ only in letter case, so on many"
                    " disks they would share a folder. Give one another name."
                )
            if (self._home / name).is_file():
                raise InputError(f"The run has a file {name}. Give the stage another name.")
        return self._home / stage

    def begin(self, stage: str) -> Path:
        """The folder to train in. A second training there would find the first one's result."""
        folder = self.folder(stage)
        if (parts := checked_parts(stage)) in self._trained:
            again = f"with stage={stage!r}" if stage else "without stage="
            raise InputError(
                f"run.fit was called twice {again}. Give each call a name of its own, such as"
                ' stage="second".'
            )
        self._trained.add(parts)
        return folder
