"""The page's answers, kept in a table that `--reviewed` reads."""

import csv
import hashlib
import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from wordlab.research.files import replacing
from wordlab.research.tasks.labelling.features.hashes import text_id
from wordlab.research.tasks.labelling.inputs.review_files import read_reviewed

Names = tuple[str, ...]
"""A text's classes: one, or with `--multi-label` any number."""
Origin = Literal["random", "chosen", "given"]
"""Where a label came from. A `given` one confirms or corrects a label that the run was trained on.
Like a `chosen` one it adds nothing to the random sample, so its text counts as it did before."""


class Answer(NamedTuple):
    row: int | None
    """The first row of the data that holds the text, from 1."""
    text: str
    labels: Names
    drawn: Origin


def label_cell(labels: Names) -> str:
    """A lone semicolon says that no class applies, where a blank would say nothing."""
    return "; ".join(labels) or ";"


def _lines(answers: Iterable[Answer], skipped: Iterable[str] = ()) -> bytes:
    def guarded(cell: str) -> str:
        """A spreadsheet would run it as a formula."""
        return "'" + cell if cell.startswith(("=", "+", "-", "@")) else cell

    lines = io.StringIO()
    csv.writer(lines).writerows(
        (row, guarded(text), guarded(label_cell(labels)), drawn)
        for row, text, labels, drawn in answers
    )
    csv.writer(lines).writerows(("", guarded(text), "", "skipped") for text in skipped)
    return lines.getvalue().encode(errors="replace")


def table_bytes(answers: Iterable[Answer], skipped: Iterable[str] = ()) -> bytes:
    return b"row,text,label,drawn\r\n" + _lines(answers, skipped)


def write_synced(path: Path, content: bytes, mode: Literal["wb", "ab"] = "wb") -> None:
    """Return only when the disk has it."""
    with path.open(mode) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_durably(path: Path, content: bytes) -> None:
    """Replace a file as a whole."""
    with replacing(path) as scratch:
        write_synced(scratch, content)


def signature(path: Path) -> tuple[int, int] | None:
    """Changes when a file does."""
    return ((stat := path.stat()).st_mtime_ns, stat.st_size) if path.exists() else None


def read_answers(
    path: Path, rows: Sequence[str], multi_label: bool, origin: Callable[[str], Origin]
) -> Iterator[tuple[str, Answer]]:
    """The filled-in rows of a review table, each with its text's id.

    `rows` is the data's texts. `origin` is asked about an id whose `drawn` cell does not say.
    """
    origins: dict[str, Origin] = {name: name for name in get_args(Origin)}
    for found in read_reviewed(path, rows, may_be_blank=True):
        if found.label and found.text.strip():
            parts = found.label.split(";") if multi_label else [found.label]
            labels = tuple(filter(None, map(str.strip, parts)))
            row = found.position + 1 if found.position >= 0 else None
            key = text_id(found.text)
            yield key, Answer(row, found.text, labels, origins.get(found.drawn) or origin(key))


class AnswerFile:
    """The answers by text id. They change in memory only after they have changed on disk."""

    def __init__(
        self, path: Path, rows: Sequence[str], multi_label: bool, origin: Callable[[str], Origin]
    ) -> None:
        self.path, self._read = path, lambda: read_answers(path, rows, multi_label, origin)
        self.answers: dict[str, Answer] = {}
        self._seen: tuple[int, int] | None = None
        self._edited = False
        self.kept: Path | None = None
        """The copy of the file as another program last saved it, once this has rewritten it."""
        self.refresh()

    def refresh(self) -> bool:
        """Read the file again if another program has saved it, and say whether one has."""
        if (now := signature(self.path)) == self._seen:
            return False
        content = self.path.read_bytes() if now else b""
        self.answers = dict(self._read()) if now else {}
        self._edited = bool(now) and content != table_bytes(self.answers.values())
        self._seen = now
        return True

    def update(self, changes: Mapping[str, Answer | None]) -> None:
        """Save some answers, and remove those that are None."""
        if not changes:
            return
        added = {key: answer for key, answer in changes.items() if answer}
        answers = {key: a for key, a in (self.answers | dict(changes)).items() if a}
        if self._edited:  # the rewritten file would lack any columns that its editor added
            content = self.path.read_bytes()
            name = f"{self.path.stem}-as-edited-{hashlib.sha256(content).hexdigest()[:6]}.csv"
            write_durably(self.path.with_name(name), content)
            self.kept = self.path.with_name(name)
        if not answers:
            self.path.unlink(missing_ok=True)
        elif self._seen and not self._edited and self.answers.keys().isdisjoint(changes):
            self._append(_lines(added.values()))
        else:
            write_durably(self.path, table_bytes(answers.values()))
        self.answers, self._seen, self._edited = answers, signature(self.path), False

    def _append(self, content: bytes) -> None:
        size = self.path.stat().st_size
        try:
            write_synced(self.path, content, "ab")
        except OSError:
            if self.path.stat().st_size > size:  # a full disk leaves half a row
                os.truncate(self.path, size)
            raise
