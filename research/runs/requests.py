"""The flags of --predict, and the files that they name."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd

from wordlab.research.data.datasets.sources import TextSource
from wordlab.research.data.io.outputs import check_addable, check_output, with_columns, write_table
from wordlab.research.data.io.tables import Table, is_table, read_table
from wordlab.research.data.io.textfiles import read_lines
from wordlab.research.errors import InputError
from wordlab.research.files import write_text
from wordlab.research.runs.config import Checked, Device, TextConfig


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
