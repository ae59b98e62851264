"""Copies of a training's folder on a slow, lasting disk, such as Google Drive under Colab.

There are two archives, overwritten in turn, so that one is always whole. Nothing is deleted or
renamed there, because Drive keeps deleted files in its trash, where they count against the quota.
"""

import logging
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import NamedTuple
from zipfile import BadZipFile, ZipFile

from wordlab.research.errors import InputError
from wordlab.research.files import LOCK, PARTIAL, files_under, locked, move_files, user_path
from wordlab.research.train.checkpoint_reader import FOLDER, is_unfinished
from wordlab.research.train.manifest import MANIFEST, has_checkpoints

log = logging.getLogger(__name__)

ARCHIVES = ("backup-0.zip", "backup-1.zip")


class _Archive(NamedTuple):
    number: int
    """Its comment, which is written last. The highest is the newest."""
    path: Path
    settings: bytes | None
    result: bytes | None
    saves: set[PurePath]


def _saves(names: Iterable[PurePath]) -> set[PurePath]:
    """The folders of the checkpoints that these files belong to."""
    return {folder for name in names for folder in name.parents if folder.parent.name == FOLDER}


def _newest_steps(saves: Iterable[PurePath]) -> dict[PurePath, int]:
    """Of each stage that has one."""
    numbered = sorted((int(save.name), save.parent) for save in saves if save.name.isdecimal())
    return {stage: step for step, stage in numbered}


class Backup:
    """Of what `fit` writes in `home`. It is copied to `folder`, at least `minutes` apart."""

    SETTINGS = MANIFEST
    """The file that tells one training from another."""
    RESULT = "metrics.jsonl"
    """A file that has changed when the training has ended."""
    OPTION = "backup="
    """What the user typed."""

    def __init__(self, home: Path, folder: str | PathLike[str], minutes: float) -> None:
        self._home, self._folder = home, user_path(folder)
        if self._folder.resolve().is_relative_to(home.resolve()):
            raise InputError(
                f"{self.OPTION} must lie outside the run folder, on a disk that lasts."
            )
        if file := next(filter(Path.is_file, (self._folder, *self._folder.parents)), None):
            raise InputError(
                f"{file} is a file. Give {self.OPTION} a folder, such as {file.parent}."
            )
        self._seconds, self._saved = 60 * minutes, time.monotonic()
        self._damaged: set[Path] = set()
        self._folder.mkdir(parents=True, exist_ok=True)
        if self._started():
            self._newest()

    def _started(self) -> bool:
        return has_checkpoints(self._home) and (self._home / self.SETTINGS).is_file()

    def _finished(self) -> bool:
        """If so, the folder replaces even a backup with later steps."""
        return False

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
        for path in map(self._folder.joinpath, ARCHIVES):
            if path.is_file() and path not in self._damaged:
                with self._noting_damage(path), ZipFile(path) as archive:
                    number, names = int(archive.comment), archive.namelist()
                    settings, result = (
                        archive.read(name) if name in names else None
                        for name in (self.SETTINGS, self.RESULT)
                    )
                    saves = _saves(map(PurePath, names))
                    found.append(_Archive(number, path, settings, result, saves))
        return sorted(found, reverse=True)

    def _of_another(self, archive: _Archive) -> InputError:
        return InputError(f"{archive.path} is of another run. Give each run its own {self.OPTION}.")

    def _newest(self) -> _Archive | None:
        """Of this run, which has started. The backups of another are refused."""
        archives = self._archives()
        for archive in archives:
            if archive.settings != (self._home / self.SETTINGS).read_bytes():
                raise self._of_another(archive)
        return archives[0] if archives else None

    def restore(self, require_same: Callable[[Path, bytes], None]) -> bool:
        """Bring back a run that is missing, and say whether that was done.

        `require_same` is shown the archive and its settings first, and may raise `InputError`.
        """
        for archive in [] if self._started() else self._archives():
            if archive.settings is None:
                raise self._of_another(archive)
            require_same(archive.path, archive.settings)
            with locked(self._home), self._noting_damage(archive.path):
                if self._started():  # by another process, while the data was being read
                    return False
                self._extract(archive.path)
                log.info("Restored %s from %s.", self._home, archive.path)
                return True
        return False

    def _extract(self, path: Path) -> None:
        """The folder becomes a run only when all of it is there."""
        home = self._home
        with ZipFile(path) as archive, TemporaryDirectory(prefix=PARTIAL, dir=home) as scratch:
            archive.extractall(scratch)
            (home / self.SETTINGS).unlink(missing_ok=True)
            for part in Path(scratch).iterdir():
                if (home / part.name).is_dir():  # from an attempt that reached no checkpoint
                    shutil.rmtree(home / part.name)
            move_files(Path(scratch), home, last=self.SETTINGS)

    def save_if_due(self, wait_for_checkpoints: Callable[[], None]) -> None:
        if time.monotonic() - self._saved >= self._seconds:
            wait_for_checkpoints()
            self.save()

    def save_if_behind(self) -> None:
        """Unless the newest archive is whole, and has all that the folder has come to."""
        with suppress(InputError, OSError):  # `save` warns of them
            now = (self._home / self.RESULT).read_bytes(), _saves(self._names())
            if (newest := self._newest()) and (newest.result, newest.saves) == now:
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
                "The backup in %s failed: %s. Check its disk's free space. Running it again makes"
                " it up later.", self._folder, error,
            )  # fmt: skip
        self._saved = time.monotonic()

    def _names(self) -> list[Path]:
        names = [path.relative_to(self._home) for path in files_under(self._home)]
        unfinished = {save for save in _saves(names) if is_unfinished(self._home / save)}
        return [
            name
            for name in names
            if unfinished.isdisjoint(name.parents)
            and not any(part.startswith((LOCK, PARTIAL)) for part in name.parts)
        ]

    def _write(self) -> None:
        home, newest, names = self._home, self._newest(), self._names()
        if newest and not self._finished():
            here, there = _newest_steps(_saves(names)), _newest_steps(newest.saves)
            if any(here.get(stage, 0) < step for stage, step in there.items()):
                log.warning(
                    "%s is further on than %s, so it stays as it is. To go on from it, move the run"
                    " folder away.", newest.path, home,
                )  # fmt: skip
                return
        target = self._folder / ARCHIVES[bool(newest and newest.path.name == ARCHIVES[0])]
        self._damaged.add(target)  # until it is whole
        with target.open("wb") as file, ZipFile(file, "w", strict_timestamps=False) as archive:
            for name in names:
                archive.write(home / name, name)
            archive.comment = str(newest.number + 1 if newest else 0).encode()
        self._damaged.remove(target)
