"""Kill every experiment at random moments, and check that it ends as an unbroken run does.

Every other kill waits for a checkpoint that is half written. The runs have their tiny settings.
"""

import argparse
import dataclasses
import json
import logging
import multiprocessing
import random
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from experiments.harness.registry import experiment_module, summaries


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
    return {path for stage in ("", "*/") for path in out.glob(f"{stage}checkpoints/*.orbax-*")}


def _ending(out: Path) -> tuple[str, bytes]:
    result = json.loads((out / "result.json").read_bytes())
    return result["params_sha256"], (out / "metrics.jsonl").read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", nargs="+", default=list(summaries()))
    parser.add_argument("--kills", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    args, same = parser.parse_args(), []
    rng = random.Random(args.seed)
    for name in args.experiments:
        experiment_module(name)  # imported once, before the forks
        with TemporaryDirectory() as scratch:
            unbroken, broken, started = Path(scratch, "a"), Path(scratch, "b"), time.monotonic()
            _attempt(name, unbroken)
            span = (time.monotonic() - started) / 2
            killed = sum(
                _attempt(name, broken, rng.uniform(0, span))
                if n % 2
                else _attempt(name, broken, saving=True)
                for n in range(args.kills)
            )
            _attempt(name, broken)
            same.append(_ending(broken) == _ending(unbroken))
        print(f"{name:20}{killed} kills: {'the same' if same[-1] else 'DIFFERENT'}", flush=True)
    sys.exit(not all(same))


if __name__ == "__main__":
    main()
