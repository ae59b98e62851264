"""What is installed, what it runs on, and which packages do not fit together."""

import platform
import shlex
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wordlab.research.errors import InputError

PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "gymnax", "numpy")
_PROBE = "import jax, flax.linen, optax; print(*(f'{d} ({d.device_kind})' for d in jax.devices()))"


def _install(*requirements: str) -> str:
    return shlex.join(["pip", "install", *requirements])


def _mismatches(versions: dict[str, str]) -> Iterator[str]:
    for name in PACKAGES:
        if name not in versions:
            yield f"{name} is missing. Run: {_install(name)}"
            continue
        for wanted in map(Requirement, metadata.requires(name) or ()):
            found = versions.get(other := canonicalize_name(wanted.name))
            applies = not wanted.marker or wanted.marker.evaluate({"extra": ""})
            if found and applies and not wanted.specifier.contains(found, prereleases=True):
                yield (
                    f"{name} {versions[name]} needs {other}{wanted.specifier}, but {found} is"
                    f" installed. Run: {_install(f'{other}{wanted.specifier}')}"
                )


def examine() -> None:
    """JAX is tried in a process of its own, as a mismatch may crash it."""
    installed = {canonicalize_name(d.name): d.version for d in [*metadata.distributions()][::-1]}
    plugins = sorted(name for name in installed if name.startswith(("jax-", "libtpu")))
    versions: dict[str, str] = {
        n: installed[n] for n in map(canonicalize_name, (*PACKAGES, *plugins)) if n in installed
    }
    for name, version in {"python": platform.python_version(), **versions}.items():
        print(f"{name:20}{version}")
    problems = list(_mismatches(versions))
    probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, text=True)
    if not probe.returncode:
        print(f"{'devices':20}{probe.stdout.strip()}")
    elif not problems:
        cause = probe.stderr.strip().rpartition("\n")[2]
        remedy = _install("--upgrade", *PACKAGES[:-1], *plugins)
        problems.append(f"JAX and Flax do not start: {cause}\nRun: {remedy}")
    if problems:
        raise InputError("\n".join(problems))
    print("These versions fit together.")
