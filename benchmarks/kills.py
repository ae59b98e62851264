"""Kill every experiment at random moments, and check that it ends as an unbroken run does.

Every other kill waits for a checkpoint that is half written. The runs have their tiny settings.
"""

import argparse
import dataclasses
import importlib
import json
import logging
import multiprocessing
import random
import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from wordlab.experiments.harness.registry import experiment_module, summaries
from wordlab.research.train.checkpoint_reader import is_unfinished


def _train(name: str, out: Path) -> None:
    logging.disable()
    module = experiment_module(name)
    module.run(dataclasses.replace(module.TINY, out=out))


def _attempt(name: str, out: Path, seconds: float = float("inf"), saving: bool = False) -> bool:
    """Whether the run was killed: after so many seconds, or in its next save."""
    process = multiprocessing.get_context("fork").Process(target=_train, args=(name, out))
    process.start()
    deadline, before = time.monotonic() + seconds, _begun(out)
    while process.is_alive():
        if time.monotonic() > deadline or (saving and _begun(out) - before):
            process.kill()
        time.sleep(0.002 if saving else 0.05)
    if process.exitcode not in (0, -9):
        sys.exit(f"{name} failed.")
    return bool(process.exitcode)


def _begun(out: Path) -> set[Path]:
    saves = (path for stage in ("", "*/") for path in out.glob(f"{stage}checkpoints/*"))
    return set(filter(is_unfinished, saves))


def _ending(out: Path) -> tuple[str, bytes]:
    result = json.loads((out / "result.json").read_bytes())
    return result["params_sha256"], (out / "metrics.jsonl").read_bytes()


def _survives(name: str, kills: int, rng: random.Random, scratch: Path) -> bool:
    """A run that finishes before its last kill is checked too, and then begins anew."""
    unbroken, broken, started = scratch / "a", scratch / "b", time.monotonic()
    _attempt(name, unbroken)
    span, same = (time.monotonic() - started) / 2, []
    while kills:
        saving = bool(kills % 2)
        if _attempt(name, broken, float("inf") if saving else rng.uniform(0, span), saving):
            kills -= 1
        else:
            same.append(_ending(broken) == _ending(unbroken))
            shutil.rmtree(broken)
            span /= 2
    _attempt(name, broken)
    return all([*same, _ending(broken) == _ending(unbroken)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", nargs="+", default=list(summaries()))
    parser.add_argument("--kills", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    args, same = parser.parse_args(), []
    rng = random.Random(args.seed)
    # Imported once, before the forks. Not an experiment, whose import may start JAX's threads.
    importlib.import_module("wordlab.experiments.harness.launch")
    for name in args.experiments:
        with TemporaryDirectory() as scratch:
            same.append(_survives(name, args.kills, rng, Path(scratch)))
        print(f"{name:20}{args.kills} kills: {'the same' if same[-1] else 'DIFFERENT'}", flush=True)
    sys.exit(not all(same))


if __name__ == "__main__":
    main()
