"""What the loop costs beside a bare jitted step, and members as one vmap beside members in turn."""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import numpy as np

from benchmarks.launching import wordlab
from benchmarks.transformer_step import HYPER, VOCABULARY, tiny_transformer
from wordlab.research.data.text.batching import Buckets
from wordlab.research.train import devices
from wordlab.research.train.fit import train_job
from wordlab.research.train.job import Job, Settings
from wordlab.research.train.members import blank_state

STEPS = 250
"""The default distance between two checkpoints."""
MEMBERS = {
    "dqn_cartpole": ("--seeds", 8),
    "text_classifier": ("--data", "trec", "--epochs", 1, "--seeds", 8),
}


@devices.using(None)
def overhead() -> None:
    """Batches of 1,024 tokens. The loop also starts the weights, builds the batches, logs every
    ten steps and saves. Bare halves before and after it cancel a drift in the machine's speed."""
    algorithm = tiny_transformer()._replace(evaluate=None)
    pairs = np.random.default_rng(0).integers(2, VOCABULARY, (4096, 16, 2), np.int32)
    batches = Buckets(list(pairs), 1024, by_tokens=True)
    hyper = {name: jax.numpy.float32(value) for name, value in HYPER.items()}
    state = jax.jit(algorithm.init)(blank_state(jax.numpy.uint32(0), hyper), None)
    step, batch = jax.jit(algorithm.step, donate_argnums=0), batches.at(0, 0).tokens

    def bare(steps: int) -> float:
        nonlocal state
        started = time.perf_counter()
        for _ in range(steps):
            state, _ = step(state, batch, None)
        jax.block_until_ready(state)
        return time.perf_counter() - started

    def loop(steps: int) -> float:
        settings = Settings(steps, steps, log_every=10, hyper=HYPER)
        job = Job(algorithm, lambda seed, step: batches.at(seed, step).tokens, None, settings)
        with TemporaryDirectory() as folder:
            started = time.perf_counter()
            train_job(job._replace(folder=Path(folder)))
            return time.perf_counter() - started

    bare(2), loop(2)
    before, whole, after = bare(STEPS // 2), loop(STEPS), bare(STEPS // 2)
    print(f"{STEPS} steps: bare {before:.1f} + {after:.1f} s, in the loop {whole:.1f} s")
    print(f"The loop adds {whole / (before + after) - 1:.1%}")


def members() -> None:
    for name, flags in MEMBERS.items():
        vmap, turns = (wordlab(name, *flags, "--members", way) for way in ("vmap", "turns"))
        together, apart = (run.result["seconds"]["train"] for run in (vmap, turns))
        print(f"{name}: vmap {together:.1f} s, in turn {apart:.1f} s, ratio {apart / together:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=("overhead", "members"), default="overhead")
    {"overhead": overhead, "members": members}[parser.parse_args().part]()


if __name__ == "__main__":
    main()
