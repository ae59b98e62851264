"""Every module directly in `experiments/` is an experiment."""

import ast
import difflib
import importlib
from pathlib import Path
from types import ModuleType

from wordlab import experiments
from wordlab.research.errors import InputError


def _files() -> dict[str, Path]:
    found = (path for folder in experiments.__path__ for path in Path(folder).glob("[a-z]*.py"))
    return {path.stem: path for path in sorted(found)}


def summaries() -> dict[str, str]:
    """The first line of each experiment's docstring, read without importing it."""
    return {
        name: (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
        for name, path in _files().items()
    }


def experiment_module(name: str) -> ModuleType:
    if name not in _files():
        near = difflib.get_close_matches(name, _files(), n=1)
        hint = f" Did you mean {near[0]}?" if near else ""
        raise InputError(f"Unknown experiment {name!r}.{hint} There are: {', '.join(_files())}.")
    return importlib.import_module(f"wordlab.experiments.{name}")
