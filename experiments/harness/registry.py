"""Finding experiments: every module directly in `experiments/`, or a file that the user names."""

import ast
import dataclasses
import difflib
import importlib
import importlib.util
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType

from wordlab import experiments
from wordlab.research.errors import InputError
from wordlab.research.files import user_path

UserExperiment = str | os.PathLike[str] | ModuleType
"""What a user names: a built-in experiment, a `.py` file, or a module that they have imported."""


def _files() -> dict[str, Path]:
    found = (path for folder in experiments.__path__ for path in Path(folder).glob("[a-z]*.py"))
    return {path.stem: path for path in sorted(found)}


def summaries() -> dict[str, str]:
    """The first line of each experiment's docstring, read without importing it."""
    return {
        name: (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
        for name, path in _files().items()
    }


def experiment_module(name: UserExperiment) -> ModuleType:
    """This runs a file's code, so never give it a name that a run folder holds."""
    if isinstance(name, ModuleType):
        return name
    if (name := os.fspath(name)).endswith(".py"):
        return _import_file(user_path(name))
    return _built_in(name)


def stored_module(saved: str, named: UserExperiment | None, source: object) -> ModuleType:
    """The module for the experiment that `source` has `saved`. A file must be `named` again."""
    if named is None:
        if saved.endswith(".py"):
            raise InputError(
                f"{source} comes from an experiment in a file, {saved}, and wordlab runs no code"
                f" that a run names. If you trust that file, add --experiment PATH/{saved}, or in"
                " Python give it to load as experiment=."
            )
        return _built_in(saved)
    module = experiment_module(named)
    if (name := module.Config.experiment_name()) != saved:
        raise InputError(f"{source} holds settings for {saved}, not {name}.")
    return module


def _built_in(name: str) -> ModuleType:
    if name not in _files():
        near = difflib.get_close_matches(name, _files(), n=1)
        hint = f" Did you mean {near[0]}?" if near else ""
        raise InputError(
            f"Unknown experiment {name!r}.{hint} There are: {', '.join(_files())}. For one of your"
            " own, give its file, with the .py."
        )
    return importlib.import_module(f"wordlab.experiments.{name}")


def _import_file(path: Path) -> ModuleType:
    """As when Python runs a script, the files beside it can be imported."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    path = path.resolve()
    spec = importlib.util.spec_from_file_location(f"wordlab.user_experiments.{path.stem}", path)
    assert spec and spec.loader
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (TypeError, ValueError) as error:
        if traceback.extract_tb(error.__traceback__)[-1].filename != dataclasses.__file__:
            raise
        raise InputError(
            f"{path}: {error}. Decorate Config with @dataclass(frozen=True, kw_only=True), and give"
            " a list or a dictionary its default with field(default_factory=...)."
        ) from error
    if not (hasattr(module, "run") and hasattr(getattr(module, "Config", None), "experiment_name")):
        raise InputError(
            f"{path} is not an experiment. It needs a dataclass `Config` that extends"
            " wordlab.harness.RunConfig, and `run(config)`. docs/new_experiment.md has an example."
        )
    return module
