"""Installed as `experiments`, the name by which released programs import `wordlab.experiments`.

A user's own package of this name replaces it. A user's plain folder is searched before ours.
"""

import pkgutil
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path

from wordlab import InputError, TrainingError, load
from wordlab import experiments as _ours

__all__ = ["InputError", "TrainingError", "load"]

_theirs = pkgutil.extend_path([], __name__)
__path__ = [*_theirs, *_ours.__path__]

# Python prefers any module to a plain folder, so our bert.py would hide a user's experiments/bert/.
for _module in pkgutil.iter_modules(_ours.__path__):
    _folders = [Path(root, _module.name) for root in _theirs]
    if _plain := [str(f) for f in _folders if f.is_dir() and not (f / "__init__.py").exists()]:
        _spec = ModuleSpec(f"{__name__}.{_module.name}", None)
        _spec.submodule_search_locations = _plain
        sys.modules[_spec.name] = globals()[_module.name] = module_from_spec(_spec)
