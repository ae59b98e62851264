"""Copies of a run folder on a slow, lasting disk, such as Google Drive under Colab.

There are two archives, overwritten in turn, so that one is always whole. Nothing is deleted or
renamed there, because Drive keeps deleted files in its trash, where they count against the quota.
"""

import logging
import os
import time
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile

from wordlab.experiments.harness.folder import RunFolder
from wordlab.research.errors import InputError
from wordlab.research.files import LOCK, PARTIAL
from wordlab.research.train.checkpoint import UNFINISHED

log = logging.getLogger(__name__)

_ARCHIVES = ("backup-0.zip", "backup-1.zip")
_CONFIG = "config.json"


class Backup:
    """Of the run `home`, in `folder`. An archive's comment is its number: the highest is newest."""

    def __init__(self, home: RunFolder, folder: Path, minutes: float) -> None:
        if folder.resolve().is_relative_to(home.path.resolve()):
            raise InputError("--backup must lie outside the run folder, on a disk that lasts.")
        folder.mkdir(parents=True, exist_ok=True)
        self._home, self._folder, self._seconds = home, folder, 60 * minutes
        self._number, self._saved = 0, time.monotonic()

    @property
    def is_empty(self) -> bool:
        return not self._number

    def _numbered(self) -> list[tuple[int, Path]]:
        found = []
        for path in filter(Path.exists, map(self._folder.joinpath, _ARCHIVES)):
            try:
                with ZipFile(path) as archive:
                    found.append((int(archive.comment), path))
            except (BadZipFile, ValueError):
                log.warning("The backup %s was cut short, so it is not used.", path)
        return sorted(found, reverse=True)

    def restore(self) -> None:
        """Bring back a run that is missing. Refuse to go on over the backups of another."""
        self._home.require_free_or_run()
        for number, path in self._numbered():
            try:
                with ZipFile(path) as archive:
                    if not self._home.started:
                        self._extract(archive)
                        log.info("Restored %s from %s.", self._home.path, path)
                    config = archive.read(_CONFIG)
            except (BadZipFile, KeyError):
                log.warning("The backup %s is damaged, so it is not used.", path)
                continue
            if config != (self._home.path / _CONFIG).read_bytes():
                raise InputError(f"{path} is of another run. Give each run its own --backup.")
            self._number = number + 1
            return

    def _extract(self, archive: ZipFile) -> None:
        """The folder becomes a run only when all of it is there."""
        home = self._home.path
        home.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=home.parent) as scratch:
            archive.extractall(scratch)
            for path in sorted(Path(scratch).iterdir(), key=lambda path: path.name == _CONFIG):
                path.replace(home / path.name)

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved >= self._seconds:
            self.save()

    def save(self) -> None:
        """A failure only warns: the run itself is whole."""
        home, target = self._home.path, self._folder / _ARCHIVES[self._number % 2]
        try:
            with ZipFile(target, "w", strict_timestamps=False) as archive:
                for parent, folders, files in os.walk(home):
                    folders[:] = [name for name in folders if not fnmatch(name, UNFINISHED)]
                    for name in (name for name in files if not name.startswith((LOCK, PARTIAL))):
                        archive.write(Path(parent, name), Path(parent, name).relative_to(home))
                archive.comment = str(self._number).encode()
            self._number += 1
        except OSError as error:
            log.warning("The backup %s failed: %s. Check its disk's free space.", target, error)
        self._saved = time.monotonic()
