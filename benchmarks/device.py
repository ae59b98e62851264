"""Every experiment on the best device at hand, or on --device: `make bench-device`.

learns    with its defaults and built-in data, it beats a plain baseline
resumes   with tiny settings, a paused run ends with the same bits as an unbroken one
CPU gap   the largest relative difference from the CPU, in that tiny run's first record
steps/s   over the training time, which leaves out compiling
waiting   the share of that time in which the device had nothing to do
"""

import argparse
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stderr
from dataclasses import replace
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any
from unittest.mock import patch

import jax

from benchmarks.launching import processor
from wordlab.experiments.harness.registry import experiment_module, summaries
from wordlab.research.train.history import read_history
from wordlab.research.train.members import Members

Metrics = Mapping[str, float]

LARGEST_GAP = 0.02


def _beats_majority(m: Metrics) -> bool:
    return m["test_accuracy"] > m["majority_test_accuracy"] + 0.1


def _beats_random_moves(m: Metrics) -> bool:
    return m["final_return"] > 5 * m["random_return"]


LEARNT: dict[str, Callable[[Metrics], bool]] = {
    "bert": _beats_majority,
    "classifier": lambda m: m["estimated_accuracy"] > 0.8,
    "doc2vec": _beats_majority,
    "dqn": _beats_random_moves,
    "dqn_cartpole": _beats_random_moves,
    "keyword_classifier": lambda m: m["accuracy"] > m["keywords_accuracy"] + 0.1,
    "label_spreading": lambda m: m["accuracy"] > m["nearest_label_accuracy"],
    "language_model": lambda m: m["test_perplexity"] < 0.9 * m["unigram_test_perplexity"],
    "seq2seq": lambda m: m["test_exact"] > 0.5,
    "tagger": lambda m: m["test_f1"] > 0.5,
    "text_classifier": _beats_majority,
    "transformer": lambda m: m["test_exact"] > 0.5,
    "ulmfit": _beats_majority,
    "word2vec": lambda m: m["wordsim353"] > 0.1,
}


@contextmanager
def idle_spans() -> Iterator[list[float]]:
    """The seconds from the end of each call on the device to the next one's start."""
    spans: list[float] = []

    def note(members: Any, started: float, result: Any) -> None:
        jax.block_until_ready(result)
        spans.append(max(started - getattr(members, "busy_until", started), 0))
        members.busy_until = time.perf_counter()

    def watched(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(members: Members, *arguments: Any) -> Any:
            started = time.perf_counter()
            watcher.submit(note, members, started, result := method(members, *arguments))
            return result

        return call

    methods: Any = {name: watched(getattr(Members, name)) for name in ("advance", "evaluate")}
    with ThreadPoolExecutor(1) as watcher, patch.multiple(Members, **methods):
        yield spans


def resumes_and_gap(module: ModuleType, device: str | None, scratch: Path) -> tuple[bool, float]:
    def run(name: str, **changes: Any) -> dict[str, Any]:
        settings = {"device": device, "precision": "float32", **changes}
        return module.run(replace(module.TINY, out=scratch / name, **settings))

    unbroken = run("unbroken")
    run("paused", stop_after=min(7, unbroken["step"] - 1))
    run("cpu", device="cpu")
    here, cpu = (read_history(scratch / name)[0] for name in ("unbroken", "cpu"))
    numbers = [name for name, value in cpu.items() if isinstance(value, float)]
    gap = max(abs(here[name] - cpu[name]) / max(abs(cpu[name]), 1) for name in numbers)
    return run("paused")["params_sha256"] == unbroken["params_sha256"], gap


def check(name: str, device: str | None, scratch: Path) -> bool:
    module, started = experiment_module(name), time.perf_counter()
    with redirect_stderr(StringIO()):
        with idle_spans() as spans:
            result = module.run(module.Config(out=scratch / "default", device=device))
        resumes, gap = resumes_and_gap(module, device, scratch)
    learns, training = LEARNT[name](result["metrics"]), result["seconds"]["train"]
    print(
        f"{name:20}{learns!s:>7}{resumes!s:>9}{gap:>9.0e}{result['step'] / training:>9.0f}"
        f"{sum(spans) / training:>9.0%}{time.perf_counter() - started:>9.0f}",
        flush=True,
    )
    return learns and resumes and gap <= LARGEST_GAP


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", choices=("cpu", "gpu", "tpu"))
    parser.add_argument("--experiments", nargs="+", choices=summaries(), default=summaries())
    args, failed = parser.parse_args(), []
    os.environ["XLA_FLAGS"] = f"{os.getenv('XLA_FLAGS', '')} --xla_gpu_deterministic_ops=true"
    logging.disable()
    found = jax.devices(args.device)
    print(f"{len(found)} × {found[0].device_kind}, beside {processor()}; JAX {jax.__version__}")
    print(f"{'':20} learns  resumes  CPU gap  steps/s  waiting  seconds")
    for name in args.experiments:
        with TemporaryDirectory() as scratch:
            failed += [] if check(name, args.device, Path(scratch)) else [name]
    sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
