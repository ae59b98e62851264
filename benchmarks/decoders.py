"""GPT-2 and Llama beside transformers: equal logits, tokens and perplexity, and speed.

`fixtures` has transformers make the tiny checkpoints of the tests, and its outputs for them.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.decoder_outputs import TEXTS, TINY_TOKENS, gaps, job, other_continuations
from benchmarks.launching import ROOT, Measured, measure, peer, processor
from wordlab import load_checkpoint
from wordlab.algorithms import sample
from wordlab.data import load as load_data
from wordlab.research.algorithms.sampling import Sampling
from wordlab.research.tasks.decoders.inference import continuations
from wordlab.research.train import devices

CHECKPOINTS = ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M"]
FIXTURES = ROOT / "tests/fixtures/decoders"

_GPT2 = {"model_type": "gpt2", "n_embd": 8, "n_head": 2, "n_layer": 2, "n_positions": 96}
_UNTIED = {"n_layer": 1, "n_inner": 12, "tie_word_embeddings": False, "vocab_size": 320}
_LLAMA = {"model_type": "llama", "hidden_size": 16, "intermediate_size": 12}
_LLAMA |= {"num_attention_heads": 4, "num_hidden_layers": 2, "max_position_embeddings": 96}
_TIED = {"num_key_value_heads": 2, "tie_word_embeddings": True}
_BIASED = {"num_hidden_layers": 1, "head_dim": 8, "num_key_value_heads": 1}
_BIASED |= {"attention_bias": True, "mlp_bias": True}
_LINEAR = {"rope_type": "linear", "factor": 2.0, "rope_theta": 100.0}
_LLAMA3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0}
_LLAMA3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 64}
_TINY = {
    "gpt2": {"settings": _GPT2},
    "gpt2-untied": {
        "settings": _GPT2 | _UNTIED | {"activation_function": "relu"},
        "dtype": "float16",
    },
    "llama": {"settings": _LLAMA | _TIED | {"rope_parameters": _LINEAR}, "dtype": "bfloat16"},
    "llama-sharded": {
        "settings": _LLAMA | _BIASED | {"rope_parameters": _LLAMA3, "eos_token_id": [2, 7]},
        "metaspace": True,
        "dtype": "bfloat16",
        "shard": "16KB",
    },
}


def _ask(part: str, asked: dict[str, Any], args: argparse.Namespace) -> Measured:
    with TemporaryDirectory() as scratch:
        (path := Path(scratch, "job.json")).write_text(json.dumps(asked))
        return peer("transformers_decoder", part, path, python=args.peer_python)


def _compare(models: Mapping[str, Any], folder: Path, args: argparse.Namespace) -> None:
    """Each name goes to transformers. Its value is our model, or None to load it by that name."""
    files = {name: folder / f"{name.replace('/', '--')}.npz" for name in models}
    if missing := {name: str(path) for name, path in files.items() if not path.exists()}:
        _ask("outputs", job(args.tokens) | {"checkpoints": missing}, args)
    worst = 0.0
    for name, path in files.items():
        checkpoint, theirs = models[name] or load_checkpoint(name), dict(np.load(path))
        found = gaps(checkpoint, theirs)
        for kind, alone in {"greedy alone": True, "greedy in a batch": False}.items():
            found[kind] = other_continuations(checkpoint, theirs, args.tokens, alone)
        print(f"{name}:", ", ".join(f"{kind} {gap:.2g}" for kind, gap in found.items()), flush=True)
        worst = max(worst, *found.values())
    if worst > 1e-3:
        sys.exit("wordlab and transformers disagree.")


def parity(args: argparse.Namespace) -> None:
    with TemporaryDirectory() as scratch:
        (folder := args.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        _compare(dict.fromkeys(args.checkpoints), folder, args)


def export(args: argparse.Namespace) -> None:
    """What transformers computes from a saved copy, beside the checkpoint itself."""
    with TemporaryDirectory() as scratch:
        models = {f"{scratch}/{Path(x).name}": load_checkpoint(x) for x in args.checkpoints}
        for folder, checkpoint in models.items():
            checkpoint.save(folder)
        _compare(models, Path(scratch), args)


def fixtures(args: argparse.Namespace) -> None:
    checkpoints = {str(FIXTURES / name): recipe for name, recipe in _TINY.items()}
    _ask("tiny", {"texts": TEXTS, "checkpoints": checkpoints}, args)
    files = {folder: f"{folder}/transformers.npz" for folder in checkpoints}
    _ask("outputs", job(TINY_TOKENS) | {"checkpoints": files}, args)


def _test_lines() -> list[str]:
    assert (test := load_data("ptb").test)
    return list(test.texts)


def perplexity(args: argparse.Namespace) -> None:
    """Of Penn Treebank's test text, as one text. Both sides read it in windows that overlap
    by half."""
    text = "\n".join(_test_lines()[: args.lines])
    for name in args.checkpoints:
        checkpoint = load_checkpoint(name)
        checkpoint.max_length = window = min(args.window, checkpoint.max_length)
        ours = checkpoint.score([text]).iloc[0]
        theirs = _ask("perplexity", {"name": name, "text": text, "window": window}, args).result
        print(
            f"{name}: {ours.perplexity:.4f} on {ours.tokens:,.0f} tokens in windows of {window:,};"
            f" transformers {theirs['perplexity']:.4f} on {theirs['tokens']:,}",
            flush=True,
        )


def _best(call: Callable[[], object], rounds: int) -> float:
    seconds = []
    for _ in range(rounds):
        started = time.perf_counter()
        jax.block_until_ready(call())
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def _token_seconds(checkpoint: Any, params: Any, context: int, steps: int = 16) -> float:
    """Of one text's step, with a cache of ones that just holds the context and the steps."""

    def run(params: Any, cache: Any, last: Any) -> Any:
        step = partial(checkpoint.module.apply, params, method="decode_step")
        options = {"end": (), "steps": steps, "start": last, "temperature": 0}
        return sample(step, cache, jnp.array([steps]), key=jax.random.key(0), **options)

    start = partial(checkpoint.module.apply, steps=steps, method="start_decoding")
    shapes = jax.eval_shape(start, params, np.arange(context)[None])
    cache, last = jax.tree.map(lambda x: jax.device_put(np.ones(x.shape, x.dtype)), shapes)
    cache = cache._replace(filled=context * cache.filled)
    return _best(partial(jax.jit(run), params, cache, last), 4) / steps


def _whole_commands(name: str, texts: list[str], args: argparse.Namespace) -> None:
    with TemporaryDirectory() as scratch:
        (source := Path(scratch, "in.txt")).write_text("\n".join(texts))
        flags = "--input", source, "--output", Path(scratch, "out.txt"), "--temperature", 0
        _, *ours = measure("launch.py", "--predict", name, *flags, "--max-tokens", args.tokens)
    _, *theirs = _ask("command", {"name": name, "texts": texts, "tokens": args.tokens}, args)
    sides = " beside ".join("{:.1f} s and {:.1f} GB".format(*side) for side in (ours, theirs))
    print(f"  the whole command at batch {len(texts)}, with nothing compiled before: {sides}")


def speed(args: argparse.Namespace) -> None:
    """Greedy tokens after prompts of eight words. No end token stops either side."""
    lines = (line.split() for line in _test_lines() if "<unk>" not in line)
    texts = [" ".join(words[:8]) for words in lines if len(words) > 8][:16]
    batches = [texts[:1], texts]
    print(processor())
    for name in args.checkpoints:
        asked = {"name": name, "batches": batches, "tokens": args.tokens, "rounds": args.rounds}
        theirs, checkpoint = _ask("speed", asked, args).result, load_checkpoint(name)
        print(f"{name}, beside transformers {theirs['version']}")
        variables = jax.device_put(checkpoint.variables)
        for batch, seconds in zip(batches, theirs["seconds"], strict=True):
            prompts = checkpoint.pretrained.tokenizer.prompts(batch)
            given = checkpoint.module, variables["params"], prompts, (), Sampling(0), args.tokens, 0
            ours = _best(partial(continuations, *given), 1 + args.rounds)
            tokens = len(batch) * args.tokens
            print(
                f"  batch {len(batch)}: {tokens / ours:.1f} tokens a second beside"
                f" {tokens / seconds:.1f}, {seconds / ours:.2f}×",
                flush=True,
            )
        short, long = (1000 * _token_seconds(checkpoint, variables, n) for n in (32, 512))
        print(f"  a token: {short:.1f} ms after 32, {long:.1f} ms after 512, {long / short:.2f}×")
        for batch in batches:
            _whole_commands(name, batch, args)


def main() -> None:
    parts = {part.__name__: part for part in (parity, export, perplexity, speed, fixtures)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--checkpoints", nargs="+", default=CHECKPOINTS)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with transformers")
    parser.add_argument("--keep", type=Path, help="a folder for transformers' outputs, to reuse")
    parser.add_argument("--tokens", type=int, default=64, help="how many to generate")
    parser.add_argument("--rounds", type=int, default=2, help="of speed; the best counts")
    parser.add_argument("--lines", type=int, help="of the test text; by default all")
    parser.add_argument("--window", type=int, default=1024, help="of perplexity")
    args = parser.parse_args()
    with devices.using("cpu"):
        parts[args.part](args)


if __name__ == "__main__":
    main()
