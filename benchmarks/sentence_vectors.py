"""MiniLM's vectors of AG News, beside sentence-transformers and ONNX Runtime, in turns.

The rate is from texts to vectors, once the model has run. Every side uses all the cores.
"""

import argparse
import json
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.launching import Measured, measure, peer, processor
from wordlab import load_checkpoint
from wordlab.research.data.datasets.sources import TextSource
from wordlab.research.train import devices

SIDES = ("wordlab", "wordlab-int8", "torch", "onnx", "onnx-int8")


def _alone(side: str, path: str) -> None:
    texts, int8 = json.loads(Path(path).read_bytes()), side.endswith("int8")
    with devices.using("cpu"):
        checkpoint = load_checkpoint("sentence-transformers/all-MiniLM-L6-v2")
        longest = sorted(texts, key=len)[-2:]  # they may need a shape of their own
        checkpoint.embed(texts[:30] + longest, int8=int8)
        started = time.perf_counter()
        checkpoint.embed(texts, int8=int8)
    print(json.dumps({"version": "", "seconds": time.perf_counter() - started}))


def _run(side: str, path: Path, python: str) -> Measured:
    if not side.startswith("wordlab"):
        return peer("sentence_vectors", side, path, python=python)
    output, *usage = measure("-m", "benchmarks.sentence_vectors", "--alone", side, path)
    return Measured(json.loads(output), *usage)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with the peers")
    parser.add_argument("--alone", nargs=2, help="time one of wordlab's sides")
    if (args := parser.parse_args()).alone:
        _alone(*args.alone)
        return
    texts = [document.text for document in TextSource("ag_news").documents()][: args.documents]
    runs = defaultdict(list)
    with TemporaryDirectory() as scratch:
        (path := Path(scratch, "texts.json")).write_text(json.dumps(texts))
        for side in SIDES * args.rounds:
            runs[side].append(_run(side, path, args.peer_python))
    rates = {side: len(texts) / median(r.result["seconds"] for r in runs[side]) for side in SIDES}
    print(processor())
    for side, rate in rates.items():
        print(
            f"{side:13}{runs[side][0].result['version']:8}{rate:7.1f} documents a second"
            f"{rate / rates['torch']:6.2f}×{median(r.seconds for r in runs[side]):7.1f} s in all"
        )


if __name__ == "__main__":
    main()
