"""--predict in chunks of rows: in order, in level memory, and going on after a kill."""

import gc
import hashlib
import json
import logging
import os
import re
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from wordlab.research.data.io.cells import Row, chunked
from wordlab.research.data.io.column_types import ColumnType
from wordlab.research.data.io.outputs import (
    check_addable,
    check_output,
    check_room,
    output_types,
    write_table,
)
from wordlab.research.data.io.parts import DoneParts, TablePart, table_parts
from wordlab.research.data.io.tables import Table
from wordlab.research.errors import InputError, TrainingError
from wordlab.research.files import locked, replacing, same_file
from wordlab.research.runs.config import Count
from wordlab.research.runs.protection import note_output
from wordlab.research.runs.requests import Request
from wordlab.research.runs.workers import Predict, RemoteModel, answered, dask_workers, model_digest
from wordlab.research.train.progress import progress_bar
from wordlab.research.version import __version__

log = logging.getLogger(__name__)

Read = Callable[[str], tuple[Table, Callable[[Table], list[str]]]]
"""Opens an input: its rows, to be read once, and what gives the texts of some of them."""

_QUIET_BYTES = 1 << 20
"""The progress of a smaller input is logged only if it takes long."""


@dataclass(frozen=True, kw_only=True)
class StreamRequest(Request):
    output: str
    """The file to write; or a folder, ending in a slash, for an output from each table in the
    folder --input. After an interruption, the same command does the rest."""
    workers: Count | None = None
    """Predict in so many processes of a local Dask cluster. It needs wordlab[dask]."""
    scheduler: str | None = None
    """The address of a Dask cluster to predict on. It needs this version of wordlab, and its
    workers need the model at the same path. They need neither the input nor the output."""

    INCIDENTAL: ClassVar[tuple[str, ...]] = (
        *("input", "output", "device", "parallel", "workers", "scheduler"),
    )
    """The flags that change nothing in an output."""

    @property
    def in_parts(self) -> bool:
        return self.output.endswith(("/", os.sep)) or Path(self.output).is_dir()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scheduler is not None and (self.workers or not self.scheduler.strip()):
            raise InputError("Give either --workers, or --scheduler with a cluster's address.")

    def _check_paths(self, source: Path, output: Path) -> None:
        if not self.in_parts:
            super()._check_paths(source, output)
        elif same_file(source, output):
            raise InputError("--output would overwrite --input. Give it another name.")
        elif output.is_file():
            raise InputError(f"--output {output} is a file. Leave out the slash, or rename it.")
        elif not source.is_dir():
            problem = "is not" if source.exists() else "does not exist"
            raise InputError(
                f"--output {output} is a folder, but --input {source} {problem}. Give the name of"
                " a file, or a folder of tables as --input."
            )

    def parts(self) -> list[TablePart]:
        if self.in_parts:
            return table_parts(Path(self.input), Path(self.output))
        check_output(output := Path(self.output))
        return [TablePart(self.input, output, output.suffix.lower())]

    def _outputs(self) -> list[Path]:
        return [part.output for part in self.parts()] if self.in_parts else super()._outputs()


class _Rows(NamedTuple):
    """A chunk on its way to an output. A part without rows has one that is empty."""

    table: Table
    """Its `types` are those that the writer needs."""
    rows: list[Row]
    texts: bytes
    last: bool
    fault: str = ""
    """Why the part cannot be read to its end."""


class _BadPartError(Exception):
    """One table of a folder is given up."""


def _part_chunks(part: TablePart, read: Read, added: Sequence[str]) -> Iterator[_Rows]:
    table, texts = read(part.source)
    check_addable(table, added)
    if part.kind == ".xlsx":
        check_room(part.output, replace(table, rows=read(part.source)[0].rows))
    table = replace(table, types=output_types(part.kind, table, lambda: read(part.source)[0].rows))
    chunks = chunked(table.rows)
    for chunk, following in pairwise(chain([next(chunks, [])], chunks, [[]])):
        listed = json.dumps(texts(replace(table, rows=chunk)), ensure_ascii=False)
        yield _Rows(table, chunk, listed.encode(errors="surrogatepass"), not following)


def _chunks(
    parts: Iterable[TablePart], read: Read, added: Sequence[str], go_on: bool
) -> Iterator[_Rows]:
    for part in parts:
        try:
            yield from _part_chunks(part, read, added)
        except (InputError, OSError) as error:
            if not go_on:
                raise
            yield _Rows(Table(part.source, [], []), [], b"[]", True, str(error))


def _in_order(
    chunks: Iterator[_Rows], start: Callable[[bytes], Callable[[], bytes]], workers: Any, kept: Path
) -> Iterator[tuple[_Rows, bytes]]:
    """Each chunk with its answer, which is `kept` for a command that must begin again."""
    pending: deque[tuple[_Rows, Path, Callable[[], bytes]]] = deque()

    def finished(leaving: int) -> Iterator[tuple[_Rows, bytes]]:
        while len(pending) > leaving:
            chunk, file, wait = pending.popleft()
            answer = wait()
            if not chunk.last:
                with replacing(file) as scratch:
                    scratch.write_bytes(answer)
            yield chunk, answer

    for chunk in chunks:
        file = kept / hashlib.sha256(chunk.texts).hexdigest()
        pending.append((chunk, file, file.read_bytes if file.exists() else start(chunk.texts)))
        yield from finished(2 * workers.count + 1 if workers else 0)
    yield from finished(0)


@contextmanager
def _work_folder(request: StreamRequest) -> Iterator[Path]:
    """A hidden folder for unfinished work. It stays only if that is cut off."""
    output = Path(request.output)
    folder = output / ".unfinished" if request.in_parts else output.with_name(f".{output.name}.tmp")
    with locked(folder):
        try:
            yield folder
        except TrainingError:
            raise
        except Exception:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        shutil.rmtree(folder, ignore_errors=True)


class _Tally:
    """The rows so far, and their warnings. The count that begins a warning is added up."""

    def __init__(self) -> None:
        self.rows = self._chunks = 0
        self._counts: dict[tuple[Any, ...], list[int]] = {}

    def add(self, rows: int, notes: Iterable[tuple[int, str, list[Any]]]) -> None:
        self.rows, self._chunks = self.rows + rows, self._chunks + 1
        for level, message, values in notes:
            size = re.match("(%d( of %d)?)?", message)[0].count("%")  # type: ignore[index]
            counts = self._counts.setdefault((level, message, *values[size:]), [0] * size)
            counts[:] = map(sum, zip(counts, values, strict=False))

    def tell(self) -> None:
        for (level, message, *values), counts in self._counts.items():
            if len(counts) == 2 and self._chunks > 1:
                counts[1] = self.rows
            log.log(level, message, *counts, *values)
        if not self.rows:
            log.warning("The tables that were read have no rows.")


def stream_predictions(
    request: StreamRequest, read: Read, predict: Predict, load: Callable[[], Predict], folder: Path
) -> list[TablePart]:
    """Write each input again, with the columns of `predict`. Only this process reads and writes.

    On a worker, `load` makes `predict` from the model in the `folder`.
    """
    left = parts = request.parts()
    added, digest = predict([]), model_digest(folder)
    types = [ColumnType(arrow="float64" if x.kind == "f" else None) for x in added.dtypes]
    flags = {name: x for name, x in asdict(request).items() if name not in request.INCIDENTAL}
    key = hashlib.sha256(ascii([__version__, digest, flags]).encode()).hexdigest()
    with ExitStack() as stack:
        work, done, workers = stack.enter_context(_work_folder(request)), None, None
        if request.in_parts:
            left = (done := DoneParts(Path(request.output), parts, key)).left
        chunks = _chunks(left, read, list(added), go_on=request.in_parts)
        if (first := next(chunks, None)) is None:  # a slip shows here, before the workers start
            return parts
        if request.workers or request.scheduler:
            model = RemoteModel(load, folder, digest, key, request.device)
            workers = stack.enter_context(dask_workers(model, request.workers, request.scheduler))
        start = workers.start if workers else lambda texts: partial(answered, predict, texts)
        answers = _in_order(chain([first], chunks), start, workers, work / key)
        size = sum(x.stat().st_size for x in (Path(part.source) for part in left) if x.is_file())
        bar = progress_bar("labelled rows", None, log_ends=size > _QUIET_BYTES)
        show, tally, faults = stack.enter_context(bar), _Tally(), {}
        gc.freeze()  # or every collection walks through all the libraries
        stack.callback(gc.unfreeze)

        def rows(head: tuple[_Rows, bytes], later: int) -> Iterator[Row]:
            for chunk, answer in chain([head], answers):
                if chunk.fault:
                    raise _BadPartError(chunk.fault)
                columns, notes = json.loads(answer)
                yield from map(list.__add__, chunk.rows, map(list, zip(*columns, strict=True)))
                tally.add(len(chunk.rows), notes)
                show(tally.rows, [{"seed": 0, "parts left": later + (not chunk.last)}] * bool(done))
                if chunk.last:
                    return

        for number, part in enumerate(left, 1):
            table = (head := next(answers))[0].table
            labelled = Table(table.source, [*table.columns, *added], rows(head, len(left) - number))
            before, written = deepcopy(tally), work / part.output.name if done else part.output
            try:
                write_table(written, labelled, [*table.types, *types], part.kind, work)
            except _BadPartError as fault:
                tally, faults[part.source] = before, fault
                continue
            if done:
                done.add(written, part.output)
                note_output(part.output)
    if len(faults) < len(left):
        tally.tell()
    for source, cause in faults.items():
        log.warning("Not labelled: %s", cause if source in str(cause) else f"{source}: {cause}")
    if faults:
        raise InputError(
            f"{len(faults):,} of {len(parts):,} tables were not labelled, for the causes above."
            " Mend or remove them, and the same command does the rest."
        )
    return parts
