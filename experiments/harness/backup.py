"""`--backup`: the copies of a whole run folder."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from wordlab.experiments.harness.folder import RunFolder, checked_config
from wordlab.research.errors import InputError
from wordlab.research.runs.config import RunConfig
from wordlab.research.train.backup import Backup


class RunBackup(Backup):
    """Of the run in `config.out`, in the folder `config.backup`."""

    SETTINGS, RESULT, OPTION = "config.json", "result.json", "--backup"

    def __init__(self, config: RunConfig) -> None:
        if config.coordinator or not config.out:
            raise InputError("--backup needs --out, and serves one host.")
        self._run = RunFolder(config.out)
        super().__init__(self._run.path, str(config.backup), config.backup_minutes)
        try:
            self._run.require_free_or_run()
        except InputError as error:
            if not self._archives():
                raise
            raise InputError(
                f"{self._home} is not empty, and has no config.json. Move it away or give"
                f" another --out, and the run is restored from the backup in {self._folder}."
            ) from error

    def _started(self) -> bool:
        return self._run.started

    def _finished(self) -> bool:
        return self._run.finished

    def restore_run(self, require_same: Callable[[RunFolder], None]) -> bool:
        return self.restore(lambda path, config: require_same(_ArchivedRun(path, config)))


class _ArchivedRun(RunFolder):
    """The settings of a run that is still in its archive."""

    def __init__(self, archive: Path, config: bytes) -> None:
        self.path, self._config = archive, config

    @property
    def started(self) -> bool:
        return True

    def config(self) -> dict[str, Any]:
        return checked_config(json.loads(self._config), self.path)

    def _another_run(self, cause: str, remedy: str) -> InputError:
        return InputError(f"The backup is of another run. {cause} Give each run its own --backup.")
