"""Every experiment on the best device at hand, or on --device: `make bench-device`.

learns    with its defaults and built-in data, it beats a plain baseline
resumes   with tiny settings, a paused run ends with the same bits as an unbroken one
CPU gap   the largest relative difference from the CPU, in that tiny run's first record
steps/s   over the training time, which leaves out compiling
waiting   the share of that time in which the device had nothing to do
seconds   of the run with the defaults, with reading, compiling and the report

Then a Llama trains with --shard, --remat and bfloat16 on all the devices. Its share of their peak
rate counts the products of one forward and one backward pass, and not those that are recomputed.
"""

import argparse
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, redirect_stderr
from dataclasses import replace
from io import StringIO
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from timeit import repeat
from typing import Any, TypeVar
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.launching import processor
from wordlab.experiments.harness.registry import experiment_module, summaries
from wordlab.experiments.language_model import Config as LanguageConfig
from wordlab.research.models.decoders.layout import read_config
from wordlab.research.tasks.tuning.inputs import KINDS, ORDINARY
from wordlab.research.tasks.tuning.training import next_token_descent
from wordlab.research.train.devices import first_as_default
from wordlab.research.train.history import read_history
from wordlab.research.train.members import Member, Members
from wordlab.research.train.recomputing import with_remat
from wordlab.research.train.sharding import Placement

Metrics = Mapping[str, float]
T = TypeVar("T")

LARGEST_GAP = 0.02
PEAK_TFLOPS = {
    **{"NVIDIA A100": 312, "NVIDIA H100 80GB HBM3": 989, "NVIDIA H100 PCIe": 756},
    **{"NVIDIA H200": 989, "NVIDIA L4": 121, "TPU v4": 275, "TPU v5 lite": 197, "TPU v6 lite": 918},
}
"""The makers' figures for dense products in bfloat16, by `device_kind` up to any hyphen."""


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


def hardware(device: str | None) -> str:
    found = jax.devices(device)
    return f"{len(found)} × {found[0].device_kind}, beside {processor()}; JAX {jax.__version__}"


def learning(name: str, device: str | None) -> tuple[bool, float, float, float]:
    """Whether the defaults learn; the steps a second, the share of waiting, and all the seconds."""
    module = experiment_module(name)
    with TemporaryDirectory() as out, redirect_stderr(StringIO()), idle_spans() as spans:
        result = module.run(module.Config(out=out, device=device))
    training, total = result["seconds"]["train"], result["seconds"]["total"]
    return LEARNT[name](result["metrics"]), result["step"] / training, sum(spans) / training, total


def repeating(name: str, device: str | None) -> tuple[bool, float]:
    """Whether a resume is exact, and the gap to the CPU. A GPU needs the slow, fixed order."""
    os.environ["XLA_FLAGS"] = f"{os.getenv('XLA_FLAGS', '')} --xla_gpu_deterministic_ops=true"
    module = experiment_module(name)
    with TemporaryDirectory() as scratch, redirect_stderr(StringIO()):

        def run(folder: str, **changes: Any) -> dict[str, Any]:
            settings = {"device": device, "precision": "float32", **changes}
            return module.run(replace(module.TINY, out=Path(scratch, folder), **settings))

        unbroken = run("unbroken")
        run("paused", stop_after=min(7, unbroken["step"] - 1))
        run("cpu", device="cpu")
        here, cpu = (read_history(Path(scratch, folder))[0] for folder in ("unbroken", "cpu"))
        numbers = [key for key, value in cpu.items() if isinstance(value, float)]
        gap = max(abs(here[key] - cpu[key]) / max(abs(cpu[key]), 1) for key in numbers)
        return run("paused")["params_sha256"] == unbroken["params_sha256"], gap


def _product_rate(device: jax.Device, side: int) -> float:
    """The operations a second of a large product, where the maker's figure is not known."""
    dtype = jnp.float32 if device.platform == "cpu" else jnp.bfloat16
    square = jnp.ones((side, side), dtype, device=device)
    return 2 * side**3 / min(repeat(lambda: (square @ square).block_until_ready(), number=1))


def sharded_decoder(device: str | None) -> str:
    """Of 0.2 billion weights, with 8,192 tokens on each device. A CPU gets a small one."""
    found = tuple(jax.devices(device))
    small = found[0].platform == "cpu"
    width, layers, length, rows = (256, 2, 128, 2) if small else (1024, 8, 1024, 8)
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": layers}
    sizes |= {"num_attention_heads": width // 128, "vocab_size": 32 * width}
    model = read_config({"model_type": "llama", **sizes}, "The benchmark's Llama")[1]
    tokens = np.random.default_rng(0).integers(0, model.vocabulary, (rows * len(found), length + 1))
    config = LanguageConfig(checkpoint="random", precision="bfloat16")
    with first_as_default(found):
        weights = jax.jit(model.init)(jax.random.key(0), tokens[:1, :1])["params"]
        algorithm, fixed = next_token_descent(config, model, weights, None, 100)
        member = Member(0, {"learning_rate": 1e-4}, fixed)
        placement = Placement(found, precision="bfloat16", shard=True)
        members = Members(with_remat(algorithm), [member], placement=placement)
        members.start()
        batch = (tokens * KINDS + ORDINARY).astype(np.int32)[None, None]
        times = repeat(
            lambda: jax.block_until_ready(members.advance(0, 0, batch, 1)), number=1, repeat=9
        )
    multiplied = sum(x.size for x in jax.tree.leaves(weights)) - model.vocabulary * width
    speed = rows * length / median(times[2:])
    rate = speed * (6 * multiplied + 12 * layers * length * width)
    peak = 1e12 * PEAK_TFLOPS.get(found[0].device_kind.partition("-")[0], 0)
    share = rate / (peak or _product_rate(found[0], 8 * width))
    return (
        f"A sharded Llama of {layers} × {width}: on each device {speed:,.0f} tokens/s and"
        f" {rate / 1e12:.3g} TFLOP/s, which is {share:.0%}"
        f" of its {'peak rate' if peak else 'rate in one large product'}"
    )


def in_own_process(function: Callable[..., T], *arguments: Any) -> T:
    """XLA reads its flags once in a process, and only one process can hold a TPU."""
    with ProcessPoolExecutor(1, get_context("spawn"), logging.disable) as pool:
        return pool.submit(function, *arguments).result()


def check(name: str, device: str | None) -> bool:
    learns, rate, waiting, seconds = in_own_process(learning, name, device)
    resumes, gap = in_own_process(repeating, name, device)
    print(
        f"{name:20}{learns!s:>7}{resumes!s:>9}{gap:>9.0e}{rate:>9.0f}{waiting:>9.0%}{seconds:>9.0f}",
        flush=True,
    )
    return learns and resumes and gap <= LARGEST_GAP


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", choices=("cpu", "gpu", "tpu"))
    parser.add_argument("--experiments", nargs="*", choices=summaries(), default=summaries())
    args = parser.parse_args()
    print(in_own_process(hardware, args.device))
    print(f"{'':20} learns  resumes  CPU gap  steps/s  waiting  seconds")
    failed = [name for name in args.experiments if not check(name, args.device)]
    print(in_own_process(sharded_decoder, args.device))
    sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
