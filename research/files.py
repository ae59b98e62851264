"""Writing files so that nobody ever finds half of one."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PARTIAL = ".partial-"


def user_path(typed: str | os.PathLike[str]) -> Path:
    """With a leading `~` as the home folder. `Path.expanduser` raises on a name like `~old.csv`."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111


def same_file(one: Path, other: Path) -> bool:
    """Whether both exist and are one file, through any link and in any letter case."""
    return one.exists() and other.exists() and one.samefile(other)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a scratch path beside `path`, which takes its place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{PARTIAL}{os.getpid()}-{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")
