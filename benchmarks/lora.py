"""LoRA on distilgpt2: a `step` beside PEFT's, and what tuning does to the perplexity of `ptb`.

Both sides of a step have adapters on all the blocks' dense layers, use float32 and no dropout,
score the whole vocabulary, clip, and apply AdamW. Other flags of `ptb`, such as --steps, go to
the run.
"""

import argparse
import sys

import numpy as np

from benchmarks.launching import processor, wordlab
from benchmarks.stepping import compare, print_step_time
from wordlab.experiments.language_model import Config
from wordlab.research.models.decoders.layout import block_matrices
from wordlab.research.tasks.decoders.pretrained import PretrainedDecoder
from wordlab.research.tasks.tuning.inputs import KINDS, ORDINARY
from wordlab.research.tasks.tuning.training import next_token_descent

CHECKPOINT, WIDTH, LAYERS, VOCABULARY = "distilbert/distilgpt2", 768, 6, 50_257


def time_our_step(rows: int, window: int, rank: int, steps: int) -> None:
    config = Config(checkpoint=CHECKPOINT, lora_rank=rank)
    decoder = PretrainedDecoder.read(CHECKPOINT)
    adapters = config.adapters(block_matrices(decoder.family, decoder.network))
    algorithm, fixed = next_token_descent(config, decoder.network, decoder.weights, adapters, 1000)
    batch = np.random.default_rng(0).integers(VOCABULARY, size=(rows, window + 1), dtype=np.int32)
    hyper = {"learning_rate": 1e-3, "weight_decay": 0.01}
    print_step_time(algorithm, hyper, batch * KINDS + ORDINARY, steps, fixed)


def tune_on_ptb(rank: int, flags: list[str]) -> None:
    given = "--checkpoint", CHECKPOINT, "--data", "ptb", "--lora-rank", rank, *flags
    result, seconds, gigabytes = wordlab("language_model", *given)
    print(f"{result['step']} steps; {seconds / 60:.1f} minutes in all, {gigabytes:.1f} GB")
    for name in (name for name in result["metrics"] if name.startswith("test_")):
        before, after = (result["metrics"][prefix + name] for prefix in ("untuned_", ""))
        print(f"{name}: {before:.1f} before, {after:.1f} after, {1 - after / before:.0%} lower")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("what", choices=["step", "ptb"])
    parser.add_argument("--rank", type=int, default=8)
    parser.add_argument("--shape", nargs=2, type=int, default=[8, 128], help="a step's batch")
    parser.add_argument("--timed", type=int, default=4, help="the steps that a round times")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with PEFT")
    parser.add_argument("--alone", nargs=4, type=int, help="time wordlab's side of one round")
    args, flags = parser.parse_known_args()
    if flags and args.what == "step":
        parser.error(f"unrecognized arguments: {' '.join(flags)}")
    if args.alone:
        time_our_step(*args.alone)
        return
    print(processor())
    if args.what == "ptb":
        tune_on_ptb(args.rank, flags)
        return
    operations = 4 * np.prod(args.shape) * WIDTH * (12 * WIDTH * LAYERS + VOCABULARY)
    sizes, ours = (*args.shape, args.rank, args.timed), ["benchmarks.lora", "step"]
    compare("lora", sizes, operations, args.peer_python, ours, args.rounds)


if __name__ == "__main__":
    main()
