"""Using a finished run on new data."""

import json
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
import pandas as pd
from jaxtyping import PyTree

from experiments.harness.config import Checked, Device, TextConfig
from experiments.harness.folder import RunFolder
from experiments.harness.registry import experiment_module
from research.data.outputs import check_addable, check_output, with_columns, write_table
from research.data.sources import TextSource
from research.data.tables import Table, cell_text, is_table, read_table
from research.data.textfiles import read_lines
from research.errors import InputError
from research.files import write_text
from research.train.checkpoint import Checkpoints
from research.train.members import unstack


@dataclass(frozen=True, kw_only=True)
class Request(Checked):
    """The flags of --predict. An experiment's `Model.Request` may add more."""

    input: str
    """The file or folder to predict for."""
    output: str
    """The file to write."""
    encoding: str | None = None
    """The input's text encoding; by default it is detected."""
    device: Device | None = None
    """Where to run; by default the best device that JAX finds."""
    parallel: Literal["jit", "pmap"] = "jit"
    """As in training, so that a script can give both the same flags. Predicting uses one device."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if Path(self.output).resolve() == Path(self.input).resolve():
            raise InputError("--output would overwrite --input. Give it another name.")

    def rewrite(
        self, column: str, flag: str, added: str, answer: Callable[[list[str]], list[str]]
    ) -> None:
        """Write a text for each text. Any file that is not a table is lines of text."""
        source, output = Path(self.input).expanduser(), Path(self.output)
        if is_table(source):
            table = read_table(source, [column], self.encoding)
        else:
            table = Table(self.input, [column], [[x] for x in read_lines(source, self.encoding)])
        if not (texts := table.texts(column, flag)):
            raise InputError(f"{source} is empty. Check that it was saved whole.")
        if is_table(output) or output.suffix.lower() == ".gz":
            check_output(output)
            check_addable(table, [added])
            write_table(output, with_columns(table, {added: answer(texts)}))
        else:
            write_text(output, "".join(f"{line}\n" for line in answer(texts)))


@dataclass(frozen=True, kw_only=True)
class TextRequest(Request):
    text_column: str | None = None
    """The column that holds the texts; by default the one that the run was trained on."""

    def read(self, config: TextConfig) -> tuple[Table, list[str]]:
        """The input with all its columns, and its texts."""
        column = self.text_column or config.text_column
        table = TextSource(self.input, column, config.label_column, self.encoding).table()
        if not (self.text_column or table.has(column)) and table.has("text"):
            column = "text"
        return table, table.texts(column, "--text-column")

    def label(self, config: TextConfig, predict: Callable[[list[str]], pd.DataFrame]) -> None:
        """Write the input, with the columns that `predict` gives for its texts."""
        check_output(Path(self.output))
        table, texts = self.read(config)
        write_table(Path(self.output), with_columns(table, dict(predict(texts).items())))


def as_texts(texts: Iterable[Any]) -> list[str]:
    """Texts from Python: any iterable, where a missing value is an empty text."""
    if isinstance(texts, str | bytes | pd.DataFrame):
        raise InputError("predict takes a list of texts, such as ['one text'] or frame['text'].")
    return ["" if text is pd.NA else cell_text(text) for text in texts]


@dataclass(frozen=True)
class StoredRun:
    """What an experiment's `Model` is built from."""

    folder: Path
    config: Any

    @contextmanager
    def _opened(self, name: str) -> Iterator[BinaryIO]:
        try:
            with (self.folder / name).open("rb") as file:
                yield file
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile) as error:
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

    def weights(self, stage: str = "") -> PyTree:
        """The first seed's weights: those that gave its figures."""
        return unstack(Checkpoints(self.folder / stage).best(), 0)


def stored_run(run: str | os.PathLike[str]) -> StoredRun:
    folder = RunFolder(Path(run))
    folder.config()
    if not folder.finished:
        raise InputError(f"{run} has not finished training. Finish it with --resume {run}")
    saved = (best := folder.best()).config()
    return StoredRun(best.path, experiment_module(saved["experiment"]).Config(**saved["settings"]))


def load_model(run: str | os.PathLike[str]) -> Any:
    stored = stored_run(run)
    return experiment_module(stored.config.experiment).Model(stored)
