"""A finished run's folder, opened for prediction."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Generic, TypeVar

import numpy as np

from wordlab.research.errors import InputError
from wordlab.research.train.checkpoint_reader import quick_weights

ConfigT = TypeVar("ConfigT", covariant=True)


@dataclass(frozen=True)
class StoredRun(Generic[ConfigT]):
    """What an experiment's `Model` is built from. `StoredRun[Config]` gives `config` its type.

    Attributes:
        folder: The run's folder; of a sweep, that of the best setting.
        config: The settings that the run was trained with.
    """

    folder: Path
    config: ConfigT

    @contextmanager
    def _opened(self, name: str) -> Iterator[BinaryIO]:
        try:
            with (self.folder / name).open("rb") as file:
                yield file
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile) as error:
            if isinstance(error.__context__, OSError):  # zipfile calls a failed read a bad file
                raise error.__context__ from None
            raise InputError(
                f"{self.folder / name} is missing or damaged. Copy the whole run folder again."
            ) from error

    def recall(self, name: str) -> Any:
        """What `Run.remember` saved."""
        with self._opened(name) as file:
            return json.load(file)

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        """What `Run.keep_arrays` saved."""
        with self._opened(name) as file:
            return dict(np.load(file, allow_pickle=False))

    def weights(self, stage: str = "") -> Any:
        """The first seed's weights: those that gave its figures."""
        if (weights := quick_weights(self.folder / stage, 0)) is not None:
            return weights
        from wordlab.research.train.checkpoint import Checkpoints  # slow to import

        return Checkpoints(self.folder / stage).best(0)
