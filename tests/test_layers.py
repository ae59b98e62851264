import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BELOW = {
    "data": set(),
    "models": set(),
    "train": set(),
    "algorithms": {"data", "models", "train"},
    "reporting": {"data", "models", "train", "algorithms"},
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", BELOW)
def test_imports_point_only_downward(layer):
    allowed = {layer, "errors", "files", "shards", *BELOW[layer]}
    paths = list((ROOT / "research" / layer).rglob("*.py"))
    assert paths
    for path in paths:
        for name in imports(path):
            top, *rest = name.split(".")
            assert top not in ("experiments", "benchmarks", "argparse", "tyro"), path
            assert top != "research" or rest[0] in allowed, f"{path} imports {name}"


def test_one_module_imports_orbax_and_none_pickle():
    sources = [*ROOT.glob("research/**/*.py"), *ROOT.glob("experiments/**/*.py")]
    tops = {path: {name.split(".")[0] for name in imports(path)} for path in sources}
    assert [path.name for path in sources if "orbax" in tops[path]] == ["checkpoint.py"]
    assert not [path for path in sources if tops[path] & {"pickle", "joblib"}]
