"""Writing to a run folder: whole files only, one process at a time, and never through a link."""

import errno
import json
import logging
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

PARTIAL = ".partial-"
LOCK = ".lock"


def user_path(typed: str | os.PathLike[str]) -> Path:
    """With a leading `~` as the home folder. `Path.expanduser` raises on a name like `~old.csv`."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111


def same_file(one: Path, other: Path) -> bool:
    """Whether both exist and are one file, through any link and in any letter case."""
    one, other = (Path(os.path.realpath(path)) for path in (one, other))  # `new/../old` exists too
    return one.exists() and other.exists() and one.samefile(other)


def files_under(folder: Path) -> Iterator[Path]:
    """Every file at any depth. Unlike `rglob`, it fails where a folder cannot be listed."""
    for path in sorted(folder.iterdir()):
        if path.is_dir():
            yield from files_under(path)
        else:
            yield path


@contextmanager
def replacing(path: Path, within: Path | None = None) -> Iterator[Path]:
    """Give a scratch path that takes the place of `path` if the block succeeds. It lies beside it,
    or `within` a folder that this process has locked."""
    path.parent.mkdir(parents=True, exist_ok=True)
    own = f"{PARTIAL}{os.urandom(4).hex()}-{path.name}"  # two hosts may have one process id
    scratch = within / PARTIAL if within else path.with_name(own)
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        if not error.errno or error.filename not in (None, str(scratch)):
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
    finally:
        scratch.unlink(missing_ok=True)


def move_files(source: Path, target: Path, last: str = "") -> None:
    """Move a folder file by file, since a mounted bucket cannot rename one in a single step.

    The file named `last` shows that all the others have come.
    """
    target.mkdir(exist_ok=True)
    for path in sorted(source.iterdir(), key=lambda path: (path.name == last, path.name)):
        if path.is_dir() and not path.is_symlink():
            move_files(path, target / path.name)
        else:
            path.replace(target / path.name)
    shutil.rmtree(source, ignore_errors=True)  # in a bucket, it may have gone with its last file


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


def refuse_links(folder: Path) -> None:
    """Writing or deleting through a link would reach outside. The folder itself may be one."""
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            if path.is_symlink() or path.resolve().parent != Path(parent).resolve():  # a junction
                raise InputError(
                    f"{path} is a link, and wordlab never writes or deletes through one. Remove"
                    " it, or put a copy of what it points to in its place."
                )


def _can_lock(path: Path) -> bool:
    """filelock would take a missing `flock` for a busy folder, or lock in a way that outlives a
    killed process."""
    if sys.platform != "win32":
        import fcntl

        with path.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                return error.errno in (errno.EWOULDBLOCK, errno.EACCES)
    return True


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Take a folder for writing. The system frees it when the process dies, however it dies."""
    folder.mkdir(parents=True, exist_ok=True)
    refuse_links(folder)
    if not (can_lock := _can_lock(folder / LOCK)):
        log.warning("The disk of %s has no locks. Let only one command write there.", folder)
    try:
        held = FileLock(folder / LOCK).acquire(timeout=0) if can_lock else nullcontext()
    except Timeout as error:
        raise InputError(
            f"{folder} is in use by another process. Wait for it, or use another folder."
        ) from error
    with held:
        for leftover in sorted(folder.rglob(f"{PARTIAL}*"), reverse=True):
            (shutil.rmtree if leftover.is_dir() else os.unlink)(leftover)
        yield
