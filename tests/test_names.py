"""A class name means one thing, and the public names say what their arguments are."""

import ast
import inspect
import re
from collections import defaultdict
from pathlib import Path

import pytest

from wordlab import algorithms, data, harness, models

ROOT = Path(__file__).parents[1]
FLAGS = ("RunConfig", "LabelledConfig", "Request", "TextRequest")
"""Their arguments are flags, which --help explains."""


def test_no_two_classes_share_a_name():
    files = defaultdict(list)
    for path in [*ROOT.glob("research/**/*.py"), *ROOT.glob("experiments/**/*.py")]:
        is_experiment = path.parent == ROOT / "experiments"
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.ClassDef) and not (is_experiment and node.name == "Config"):
                files[node.name].append(path.relative_to(ROOT).as_posix())
    assert "StoredRun" in files
    assert {name: found for name, found in files.items() if len(found) > 1} == {}


@pytest.mark.parametrize("module", [algorithms, data, harness, models], ids=lambda m: m.__name__)
def test_every_public_argument_is_documented(module):
    missing = []
    for name in sorted(set(module.__all__) - set(FLAGS)):
        value = getattr(module, name)
        documented = re.findall(r"^    \**(\w+): ", inspect.getdoc(value), re.MULTILINE)
        known = {*documented, "parent", "name", "args", "kwargs"}  # Flax's, and a Protocol's
        missing += [f"{name}.{x}" for x in inspect.signature(value).parameters if x not in known]
    assert missing == []
