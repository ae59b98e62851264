"""What is installed, what it runs on, and which packages do not fit together."""

import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wordlab.research.errors import InputError

PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "gymnax", "numpy")
SLOW_SCATTER = ("0.10.2", "0.11.0")
"""On a GPU, these jaxlibs add to repeated rows, such as those of embeddings, in a retry loop."""
_PROBE = "import jax, flax.linen, optax; print(*(f'{d} ({d.device_kind})' for d in jax.devices()))"


def _install(*requirements: str) -> str:
    return shlex.join(["pip", "install", *requirements])


def _mismatches(versions: dict[str, str]) -> Iterator[str]:
    for name in PACKAGES:
        if name not in versions:
            if name != "gymnax":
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


def _with_plugin(extra: str, versions: dict[str, str]) -> str:
    """The command for a JAX and its plugin. It names any gymnax, so that pip respects its cap."""
    unwanted = ",".join(f"!={version}" for version in SLOW_SCATTER if extra.startswith("cuda"))
    return _install(f"jax[{extra}]{unwanted}", *["gymnax>=1.1"] * ("gymnax" in versions))


def _cuda_plugins(versions: dict[str, str]) -> dict[str, str]:
    """Each installed part of a CUDA plugin, with JAX's extra that brings it."""
    found = (re.fullmatch(r"jax-(cuda\d+)-(plugin|pjrt)", name) for name in versions)
    return {match[0]: match[1] for match in found if match}


def _unfit_plugins(versions: dict[str, str]) -> Iterator[str]:
    """Installing another package may change jaxlib and leave a plugin, which JAX then ignores."""
    if not {"jax", "jaxlib"} <= versions.keys():
        return
    jaxlib, cuda = versions["jaxlib"], _cuda_plugins(versions)
    unfit = {extra: name for name, extra in cuda.items() if versions[name] != jaxlib}
    for wanted in map(Requirement, metadata.requires("jax") or ()):
        found = versions.get("libtpu") if wanted.name == "libtpu" else None
        if found and not wanted.specifier.contains(found, prereleases=True):
            unfit["tpu"] = "libtpu"
    for extra, name in unfit.items():
        yield (
            f"{name} {versions[name]} was not made for jaxlib {jaxlib}, so JAX may not use the"
            f" accelerator. Run: {_with_plugin(extra, versions)}"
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
    problems = [*_mismatches(versions), *_unfit_plugins(versions)]
    probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, text=True)
    if not probe.returncode:
        print(f"{'devices':20}{probe.stdout.strip()}")
    elif not problems:
        cause = probe.stderr.strip().rpartition("\n")[2]
        remedy = _install("--upgrade", *(name for name in versions if name != "numpy"))
        problems.append(f"JAX and Flax do not start: {cause}\nRun: {remedy}")
    if problems:
        raise InputError("\n".join(problems))
    print("These versions fit together.")
    if "gymnax" not in versions:
        print("gymnax is missing. Only the agents need it: dqn and dqn_cartpole.")
    if (cuda := _cuda_plugins(versions)) and versions["jaxlib"] in SLOW_SCATTER:
        print(
            f"warning: On a GPU, jaxlib {versions['jaxlib']} updates embeddings up to hundreds of"
            " times slower than other versions."
            f" Run: {_with_plugin(max(cuda.values()), versions)}",
            file=sys.stderr,
        )
