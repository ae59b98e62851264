"""Install wordlab as a stranger would, and run every experiment with no flags.

One clean environment outside the checkout gets the built wheel, and another the last commit by its
git URL. The wheel's runs all experiments, with empty caches and with downloads switched off.
"""

import argparse
import os
import subprocess
import sys
import time
import venv
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.launching import ROOT
from wordlab.experiments.harness.registry import summaries

MOST_SECONDS = 120


def _installed(folder: Path, source: object) -> Path:
    venv.create(folder, with_pip=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", str(source)], check=True)
    return folder / "bin/wordlab"


def _finishes(wordlab: Path, name: str, out: Path, cache: Path) -> bool:
    env = {"PATH": os.defpath, "HOME": str(cache), "HF_HUB_OFFLINE": "1", "NO_GCE_CHECK": "true"}
    started = time.perf_counter()
    words = [str(wordlab), "--experiment", name, "--out", str(out)]
    ended = subprocess.run(words, cwd=wordlab.parent, env=env, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    good = not ended.returncode and (out / "report.html").exists() and seconds <= MOST_SECONDS
    print(
        f"{name:20}{seconds:5.0f} s", "" if good else f"FAILED\n{ended.stderr[-2000:]}", flush=True
    )
    return good


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a new folder to keep the runs in")
    out = parser.parse_args().out
    with TemporaryDirectory() as name:
        scratch = Path(name)
        runs, source = (out or scratch).resolve(), f"git+{ROOT.as_uri()}"
        build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", name, source]
        subprocess.run(build, check=True)
        from_git = _installed(scratch / "git", source)
        passed = [_finishes(from_git, "classifier", scratch / "demo", scratch / "cache")]
        from_wheel = _installed(scratch / "wheel", next(scratch.glob("*.whl")))
        passed += [
            _finishes(from_wheel, each, runs / each, scratch / each / "cache")
            for each in summaries()
        ]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
