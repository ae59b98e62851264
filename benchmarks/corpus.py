"""A tiny model on more and more text: the peak memory, and the CPU time that tokenising takes.

The text is IMDb's reviews, repeated, in files of JSON lines. Each size runs twice, and the second
run finds the tokens in the cache. Memory is the resident size, which counts mapped pages too.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.launching import ROOT, processor
from wordlab.research.data.datasets.sources import TextSource

FILE_MEGABYTES = 10


def write_corpus(folder: Path, megabytes: int) -> None:
    lines = cycle(json.dumps({"text": x.text}) + "\n" for x in TextSource("imdb").streamed())
    folder.mkdir()
    for number in range(megabytes // FILE_MEGABYTES):
        with (folder / f"{number:05}.jsonl").open("w") as file:
            size = 0
            while size < FILE_MEGABYTES * 1e6:
                size += file.write(next(lines))


def flags(model: str, data: Path, megabytes: int) -> list[object]:
    """About a hundred steps at any size."""
    tiny: list[object] = ["--width", 32, "--layers", 1]
    if model == "bert":
        return ["bert", "--corpus", data, *tiny, "--pretrain-steps", 100]
    tiny += ["--max-vocabulary", 2000, "--candidates", 256]
    return ["language_model", "--data", data, *tiny, "--epochs", 0.5 / megabytes]


def measure(words: list[object], scratch: Path) -> tuple[float, float, float]:
    """The CPU seconds of all a run's processes, and the peak GB of the largest and of their sum."""
    env = {**os.environ, "WORDLAB_TOKENS": str(scratch / "tokens")}
    with TemporaryDirectory() as out:
        command = [sys.executable, "launch.py", "--experiment", *words, "--out", f"{out}/run"]
        env["JAX_COMPILATION_CACHE_DIR"] = f"{out}/jax"
        process = psutil.Popen(
            list(map(str, command)), cwd=ROOT, env=env, stdout=subprocess.DEVNULL
        )
        together = 0
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            with suppress(psutil.Error):
                family = [process, *process.children()]
                together = max(together, sum(x.memory_info().rss for x in family))
            time.sleep(0.5)
    _, status, usage = ended
    if status:
        sys.exit(f"This failed: {command}")
    largest = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return usage.ru_utime + usage.ru_stime, largest / 1e9, max(together, largest) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--model", choices=["lstm", "bert"], default="lstm")
    args = parser.parse_args()
    print(processor())
    for size in args.megabytes:
        with TemporaryDirectory() as scratch:
            with ProcessPoolExecutor(1) as apart:  # a child's peak would count this one's
                apart.submit(write_corpus, data := Path(scratch, "text"), size).result()
            words = flags(args.model, data, size)
            first, second = (measure(words, Path(scratch)) for _ in range(2))
        print(
            f"{size:,} MB: {first[0]:.0f} CPU seconds, {first[1]:.2f} GB in the largest process and"
            f" {first[2]:.2f} GB with the workers. From the cache, {second[0]:.0f} CPU seconds and"
            f" {second[1]:.2f} GB.",
            flush=True,
        )


if __name__ == "__main__":
    main()
