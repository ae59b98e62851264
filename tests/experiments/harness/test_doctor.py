import shutil
import subprocess
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from wordlab.experiments.harness import doctor


@pytest.fixture
def examine(cli, monkeypatch):
    """--doctor, as if these packages were installed and JAX started."""
    started = subprocess.CompletedProcess([], 0, "cuda:0 (A card)")
    monkeypatch.setattr(subprocess, "run", lambda *words, **options: started)

    def run(jax, plugins):
        versions = dict.fromkeys(doctor.PACKAGES, "1") | {"jax": jax, "jaxlib": jax} | plugins
        for name, version in versions.items():
            (folder := Path(f"{name.replace('-', '_')}-{version}.dist-info")).mkdir()
            needs = 'Requires-Dist: libtpu==0.0.42.*; extra == "tpu"\n' * (name == "jax")
            (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n{needs}")
        monkeypatch.syspath_prepend(Path.cwd())
        return cli("--doctor")

    return run


@pytest.mark.slow
def test_this_install_passes_and_a_mismatch_is_named(cli, monkeypatch):
    ended = cli("--doctor")
    assert ended.code == 0 and metadata.version("flax") in ended.out and "cpu" in ended.out

    Path("jaxlib-0.4.1.dist-info").mkdir()
    Path("jaxlib-0.4.1.dist-info/METADATA").write_text("Name: jaxlib\nVersion: 0.4.1\n")
    monkeypatch.syspath_prepend(".")
    ended = cli("--doctor")
    assert ended.code == 2 and "but 0.4.1 is installed. Run: pip install 'jaxlib" in ended.err


@pytest.mark.parametrize(
    ("name", "version", "remedy"),
    [
        ("jax-cuda13-plugin", "0.12.1", "jax[cuda13]!=0.10.2,!=0.11.0"),
        ("jax-cuda12-pjrt", "0.11.1", "jax[cuda12]!=0.10.2,!=0.11.0"),
        ("libtpu", "0.0.50", "jax[tpu]"),
    ],
)
def test_a_plugin_of_another_jax_is_named(examine, name, version, remedy):
    ended = examine("0.11.2", {name: version})
    assert ended.code == 2 and f"{name} {version} was not made for jaxlib 0.11.2" in ended.err
    assert f"pip install '{remedy}' 'gymnax" in ended.err


@pytest.mark.parametrize(
    ("jax", "plugins", "warns"),
    [
        ("0.10.2", {"jax-cuda13-plugin": "0.10.2"}, True),
        ("0.10.1", {"jax-cuda13-plugin": "0.10.1"}, False),
        ("0.10.2", {"libtpu": "0.0.42.1"}, False),
    ],
)
def test_the_slow_scatter_is_named_only_for_a_gpu(examine, jax, plugins, warns):
    ended = examine(jax, plugins)
    assert ended.code == 0 and ("slower" in ended.err) == warns


def test_the_cuda_extras_avoid_the_slow_scatter():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    for extra in "cuda12", "cuda13":
        (jax,) = map(Requirement, project["optional-dependencies"][extra])
        assert jax.extras == {extra} and not list(jax.specifier.filter(doctor.SLOW_SCATTER))


def test_only_the_agents_miss_gymnax(examine, monkeypatch):
    found = metadata.distributions
    monkeypatch.setattr(
        metadata, "distributions", lambda: (x for x in found() if x.name != "gymnax")
    )
    ended = examine("0.12.2", {})
    assert ended.code == 0 and "gymnax is missing. Only the agents need it" in ended.out

    for folder in Path().glob("*.dist-info"):
        shutil.rmtree(folder)
    ended = examine("0.12.2", {"libtpu": "0.0.50"})
    assert ended.code == 2 and ended.err.endswith("Run: pip install 'jax[tpu]'\n")
