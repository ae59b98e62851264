"""Copies of a run folder on a slow, lasting disk, such as Google Drive under Colab.

There are two archives, overwritten in turn, so that one is always whole. Nothing is deleted or
renamed there, because Drive keeps deleted files in its trash, where they count against the quota.
"""

import json
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

from wordlab.experiments.harness.folder import RunFolder, checked_config
from wordlab.research.errors import InputError
from wordlab.research.files import LOCK, PARTIAL, files_under, locked, user_path
from wordlab.research.runs.config import RunConfig
from wordlab.research.train.checkpoint import UNFINISHED
from wordlab.research.train.checkpoint_reader import FOLDER

log = logging.getLogger(__name__)

_ARCHIVES = ("backup-0.zip", "backup-1.zip")
_CONFIG, _RESULT = "config.json", "result.json"


class _Archive(NamedTuple):
    number: int
    """Its comment, which is written last. The highest is the newest."""
    path: Path
    config: bytes
    result: bytes | None
    steps: dict[tuple[str, ...], int]


def _newest_steps(names: Iterable[PurePath]) -> dict[tuple[str, ...], int]:
    """Of each stage that has a checkpoint among these files."""
    steps: dict[tuple[str, ...], int] = {}
    for folder in {parent for name in names for parent in name.parents}:
        if folder.parent.name == FOLDER and folder.name.isdecimal():
            stage = folder.parent.parts
            steps[stage] = max(steps.get(stage, 0), int(folder.name))
    return steps


class Backup:
    """Of the run in `config.out`, in the folder `config.backup`."""

    def __init__(self, config: RunConfig) -> None:
        if config.coordinator or not config.out:
            raise InputError("--backup needs --out, and serves one host.")
        self._home, self._folder = RunFolder(config.out), user_path(str(config.backup))
        if self._folder.resolve().is_relative_to(self._home.path.resolve()):
            raise InputError("--backup must lie outside the run folder, on a disk that lasts.")
        if file := next(filter(Path.is_file, (self._folder, *self._folder.parents)), None):
            raise InputError(f"{file} is a file. Give --backup a folder, such as {file.parent}.")
        self._seconds, self._saved = 60 * config.backup_minutes, time.monotonic()
        self._damaged: set[Path] = set()
        try:
            self._home.require_free_or_run()
        except InputError as error:
            if not self._archives():
                raise
            raise InputError(
                f"{self._home.path} is not empty, and has no config.json. Move it away or give"
                f" another --out, and the run is restored from the backup in {self._folder}."
            ) from error
        self._folder.mkdir(parents=True, exist_ok=True)
        if self._home.started:
            self._newest()

    @contextmanager
    def _noting_damage(self, path: Path) -> Iterator[None]:
        """A failed read is no damage: a new run would then overwrite a whole archive."""
        try:
            yield
        except InputError:
            raise
        except (BadZipFile, EOFError, KeyError, ValueError) as error:
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            log.warning("The backup %s is damaged or was cut short, so it is not used.", path)
            self._damaged.add(path)

    def _archives(self) -> list[_Archive]:
        """Newest first."""
        found = []
        for path in map(self._folder.joinpath, _ARCHIVES):
            if path.is_file() and path not in self._damaged:
                with self._noting_damage(path), ZipFile(path) as archive:
                    number, names = int(archive.comment), archive.namelist()
                    result = archive.read(_RESULT) if _RESULT in names else None
                    steps = _newest_steps(map(PurePath, names))
                    found.append(_Archive(number, path, archive.read(_CONFIG), result, steps))
        return sorted(found, reverse=True)

    def _newest(self) -> _Archive | None:
        """Of this run, which has started. The backups of another are refused."""
        archives = self._archives()
        for archive in archives:
            if archive.config != (self._home.path / _CONFIG).read_bytes():
                raise InputError(
                    f"{archive.path} is of another run. Give each run its own --backup."
                )
        return archives[0] if archives else None

    def restore(self, require_same: Callable[[RunFolder], None]) -> bool:
        """Bring back a run that is missing, and say whether that was done.

        `require_same` is shown the archive's settings first, and may raise `InputError`.
        """
        for archive in [] if self._home.started else self._archives():
            require_same(_ArchivedRun(archive))
            with locked(self._home.path), self._noting_damage(archive.path):
                if self._home.started:  # by another process, while the data was being read
                    return False
                self._extract(archive.path)
                log.info("Restored %s from %s.", self._home.path, archive.path)
                return True
        return False

    def _extract(self, path: Path) -> None:
        """The folder becomes a run only when all of it is there."""
        home = self._home.path
        with ZipFile(path) as archive, TemporaryDirectory(prefix=PARTIAL, dir=home) as scratch:
            archive.extractall(scratch)
            for part in sorted(Path(scratch).iterdir(), key=lambda part: part.name == _CONFIG):
                part.replace(home / part.name)

    def save_if_due(self, wait_for_checkpoints: Callable[[], None]) -> None:
        if time.monotonic() - self._saved >= self._seconds:
            wait_for_checkpoints()
            self.save()

    def save_if_behind(self) -> None:
        """For a run that was finished before, whose last copy may have failed."""
        if (newest := self._newest()) and newest.result == (self._home.path / _RESULT).read_bytes():
            with self._noting_damage(newest.path), ZipFile(newest.path) as archive:
                if not (damaged := archive.testzip()):
                    return
                raise BadZipFile(damaged)
        self.save()

    def save(self) -> None:
        """A failure only warns: the run itself is whole."""
        try:
            self._write()
        except InputError as error:
            log.warning("No backup was made: %s", error)
        except OSError as error:
            log.warning(
                "The backup in %s failed: %s. Check its disk's free space. The same command makes"
                " it up later.", self._folder, error,
            )  # fmt: skip
        self._saved = time.monotonic()

    def _write(self) -> None:
        home, newest = self._home.path, self._newest()
        names = [
            name
            for name in (path.relative_to(home) for path in files_under(home))
            if not any(p.startswith((LOCK, PARTIAL)) or fnmatch(p, UNFINISHED) for p in name.parts)
        ]
        if newest and not self._home.finished:
            steps = _newest_steps(names)
            if any(steps.get(stage, 0) < step for stage, step in newest.steps.items()):
                log.warning(
                    "%s is further on than %s, so it stays as it is. To go on from it, move the run"
                    " folder away.", newest.path, home,
                )  # fmt: skip
                return
        target = self._folder / _ARCHIVES[bool(newest and newest.path.name == _ARCHIVES[0])]
        self._damaged.add(target)  # until it is whole
        with target.open("wb") as file, ZipFile(file, "w", strict_timestamps=False) as archive:
            for name in names:
                archive.write(home / name, name)
            archive.comment = str(newest.number + 1 if newest else 0).encode()
        self._damaged.remove(target)


class _ArchivedRun(RunFolder):
    """The settings of a run that is still in its archive."""

    def __init__(self, archive: _Archive) -> None:
        self.path, self._config = archive.path, archive.config

    @property
    def started(self) -> bool:
        return True

    def config(self) -> dict[str, Any]:
        return checked_config(json.loads(self._config), self.path)

    def _another_run(self, cause: str, remedy: str) -> InputError:
        return InputError(f"The backup is of another run. {cause} Give each run its own --backup.")
