"""Keeping an --output from taking the place of a file of a run, or of a pretrained checkpoint.

Every file in such a folder counts as its own, but for earlier outputs. Those are listed in a hidden
file beside them, so that the same command can be given twice.
"""

import json
import os
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from wordlab.research.errors import InputError
from wordlab.research.files import same_file, write_json

EXPORT_FILE = "export.json"
"""What makes a folder an export, as config.json makes it a run."""
_OUTPUTS = ".outputs.json"


def _content(path: Path, kind: type) -> Any:
    """A JSON file's, or an empty one if there is no such file of that kind."""
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        if isinstance(content := json.loads(path.read_bytes()), kind):
            return content
    return kind()


def _holds_a_model(folder: Path) -> bool:
    with suppress(PermissionError):  # another user's files, somewhere above the output
        keys = _content(folder / "config.json", dict).keys()
        pretrained = keys & {"model_type", "hidden_size"} and any(folder.glob("*.safetensors"))
        keys = keys or _content(folder / EXPORT_FILE, dict).keys()
        fitted = "program" in _content(folder / "fit.json", dict)
        return bool(pretrained or fitted or keys >= {"format", "experiment", "settings"})
    return False


def _owner(file: Path) -> Path | None:
    return next(filter(_holds_a_model, file.parents), None)


def _is_linked_from(folder: Path, file: Path) -> bool:
    entries = (Path(parent, name) for parent, *both in os.walk(folder) for name in chain(*both))
    links = filter(Path.is_symlink, entries)
    return any(same_file(link, path) for link in links for path in (file, *file.parents))


def _places(output: Path) -> tuple[Path, Path]:
    """Where its name stands, and where that leads if it is a link."""
    return Path(os.path.realpath(output.parent), output.name), Path(os.path.realpath(output))


def refuse_overwriting(output: Path, used: Path | None = None) -> None:
    """The folder that is `used` to predict also owns what its links lead to."""
    for file in filter(Path.exists, _places(output)):
        owner = _owner(file) or (used if used and _is_linked_from(used, file) else None)
        if owner and file.name not in _content(file.with_name(_OUTPUTS), list):
            raise InputError(
                f"--output would overwrite {output}, a file of {owner}. Give it another name."
            )
    for file in _places(output):
        for folder in file.parents:
            if folder.name.casefold() == "checkpoints" and _owner(folder):
                raise InputError(f"--output lies in {folder}, which a run needs. Put it elsewhere.")


def note_output(output: Path) -> None:
    """Call it once the output is written."""
    file, _ = _places(output)
    if _owner(file) and file.name not in (earlier := _content(file.with_name(_OUTPUTS), list)):
        write_json(file.with_name(_OUTPUTS), [*earlier, file.name])
