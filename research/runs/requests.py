"""The flags of --predict, and the files that they name."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd

from wordlab.research.data.datasets.sources import TextSource
from wordlab.research.data.io.outputs import (
    check_addable,
    check_output,
    check_room,
    with_columns,
    write_table,
)
from wordlab.research.data.io.tables import Table, is_table, read_table, refuse_sheet
from wordlab.research.data.io.textfiles import read_lines
from wordlab.research.errors import InputError
from wordlab.research.files import same_file, user_path, write_text
from wordlab.research.runs.config import Checked, Device, RunConfig
from wordlab.research.runs.protection import refuse_overwriting


def protect_run(outputs: Sequence[Path], config: RunConfig, folder: Path) -> None:
    sources: list[Path] = []
    for name in config.SOURCES:
        given = getattr(config, name) or ()
        sources += map(user_path, [given] if isinstance(given, str | Path) else given)
    for output in outputs:
        if any(same_file(output, path) for path in sources):
            raise InputError(
                f"--output would overwrite {output}, which belongs to the run in {folder}."
                " Give it another name."
            )
        refuse_overwriting(output, folder)


@dataclass(frozen=True, kw_only=True)
class Request(Checked):
    """The flags of --predict. An experiment's `Model.Request` may add more."""

    input: str
    """The file or folder to predict for."""
    output: str
    """The file to write."""
    encoding: str | None = None
    """The input's text encoding; by default it is detected."""
    sheet: str | None = None
    """The sheet of a workbook; by default the visible one that has the columns."""
    device: Device | None = None
    """Where to run; by default the best device that JAX finds."""
    parallel: Literal["jit", "pmap"] = "jit"
    """As in training, so that a script can give both the same flags. Predicting uses one device."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("input", "output"):
            if (typed := getattr(self, name)).startswith("~"):
                object.__setattr__(self, name, os.path.expanduser(typed))  # noqa: PTH111
        self._check_paths(Path(self.input), Path(self.output))

    def _check_paths(self, source: Path, output: Path) -> None:
        if output.is_dir():
            raise InputError(f"--output {output} is a folder. Give the name of a file.")
        output = output.resolve()
        within = output.exists() and any(same_file(source, up) for up in output.parents)
        if within or same_file(source, output):
            raise InputError("--output would overwrite --input. Give it another name.")

    def _outputs(self) -> list[Path]:
        return [Path(self.output)]

    def protect(self, config: RunConfig, folder: Path) -> None:
        """Refuse an output in the place of one of a run's files, or of what it learnt from."""
        protect_run(self._outputs(), config, folder)

    def rows(self, columns: Sequence[str], flag: str) -> Table:
        """The input. Any file that is not a table is lines of text, under the first column."""
        source = Path(self.input)
        if is_table(source):
            table = read_table(source, columns, self.encoding, self.sheet, flag=flag)
        else:
            refuse_sheet(self.sheet, source)
            lines = [[line] for line in read_lines(source, self.encoding)]
            table = Table(self.input, [columns[0]], lines)
        if not table.rows:
            raise InputError(f"{source} is empty. Check that it was saved whole.")
        return table

    def extend(
        self, table: Table, added: Sequence[str], answer: Callable[[], pd.DataFrame]
    ) -> None:
        """Write a table, with these columns of the answer. They are checked before the work."""
        check_output(Path(self.output))
        check_addable(table, added)
        check_room(Path(self.output), table)
        write_table(Path(self.output), with_columns(table, dict(answer()[list(added)].items())))

    def rewrite(
        self, column: str, flag: str, added: str, answer: Callable[[list[str]], list[str]]
    ) -> None:
        """Write a text for each text. Any file that is not a table is lines of text, in which a
        text's own line break is written as a backslash and an n."""
        table, output = self.rows([column], flag), Path(self.output)
        texts = table.texts(column, flag)
        if output.suffix.lower() in (".gz", ".zip") or is_table(output):
            check_output(output)
            check_addable(table, [added])
            check_room(output, table)
            write_table(output, with_columns(table, {added: answer(texts)}))
        else:
            lines = (text.replace("\r", r"\r").replace("\n", r"\n") for text in answer(texts))
            write_text(output, "".join(f"{line}\n" for line in lines))


@dataclass(frozen=True, kw_only=True)
class TextRequest(Request):
    text_column: str | None = None
    """The column that holds the texts; by default the one that the run was trained on."""

    def read(self, config: RunConfig) -> tuple[Table, list[str]]:
        """The input with all its columns, and its texts."""
        column = self.text_column or str(getattr(config, "text_column", "text"))
        labels = getattr(config, "label_column", "label")
        source = TextSource(self.input, column, labels, self.encoding, sheet=self.sheet)
        table = source.table() if self.text_column else source.table("text")
        if not (self.text_column or table.has(column)) and table.has("text"):
            column = "text"
        check_room(Path(self.output), table)
        return table, table.texts(column, "--text-column")

    def label(self, config: RunConfig, predict: Callable[[list[str]], pd.DataFrame]) -> None:
        """Write the input again, with further columns.

        Args:
            config: The run's settings, which name its column of texts, or else that is `text`.
            predict: From the input's texts to a data frame with a row for each.
        """
        check_output(Path(self.output))
        table, texts = self.read(config)
        write_table(Path(self.output), with_columns(table, dict(predict(texts).items())))
