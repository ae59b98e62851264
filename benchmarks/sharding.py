"""What --shard saves and what it changes, on simulated devices.

state   the largest share of distilgpt2's training state that one of four devices holds
losses  of distilgpt2 over 20 steps with dropout, on four devices beside one
llama   the memory of each of 64 devices for a step of a Llama of 7 billion weights, by the
        compiler's count; only shapes are used
"""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from flax.traverse_util import unflatten_dict
from jaxtyping import PyTree

from benchmarks.device import in_own_process
from wordlab.data import load
from wordlab.experiments.language_model import Config
from wordlab.research.models.decoders.causal_lm import CausalLM
from wordlab.research.models.decoders.layout import read_config, weight_shapes
from wordlab.research.tasks.decoders.pretrained import PretrainedDecoder
from wordlab.research.tasks.tuning.inputs import KINDS, ORDINARY
from wordlab.research.tasks.tuning.training import next_token_descent
from wordlab.research.train.members import Member, Members, _programs
from wordlab.research.train.recomputing import with_remat
from wordlab.research.train.sharding import Placement, _FullyShardedJit
from wordlab.research.train.state import Algorithm
from wordlab.train import fit

CHECKPOINT, STEPS = "distilbert/distilgpt2", 20
HYPER = {"learning_rate": 1e-4, "weight_decay": 0.01, "dropout": 0.1}


def simulated(count: int) -> tuple[jax.Device, ...]:
    jax.config.update("jax_num_cpu_devices", count)
    return tuple(jax.devices("cpu"))


def distilgpt2(shard: bool) -> tuple[PretrainedDecoder, Algorithm, PyTree]:
    config = Config(checkpoint=CHECKPOINT, dropout=HYPER["dropout"], shard=shard, device="cpu")
    decoder = PretrainedDecoder.read(CHECKPOINT, config.place)
    return decoder, *next_token_descent(config, decoder.network, decoder.weights, None, STEPS)


def state() -> bool:
    placement = Placement(simulated(4), shard=True)
    _, algorithm, fixed = distilgpt2(shard=True)
    members = Members(algorithm, [Member(0, HYPER, fixed)], placement=placement)
    members.start()
    held, arrays = Counter[jax.Device](), jax.tree.leaves(members.snapshot(range(1)))
    for part in (part for array in arrays for part in array.addressable_shards):
        held[part.device] += part.data.nbytes
    most, whole = max(held.values()), sum(array.nbytes for array in arrays)
    print(f"state: a device holds {most / 1e6:.0f} of {whole / 1e6:.0f} MB, or {most / whole:.1%}")
    return most / whole <= 0.3


def losses() -> bool:
    devices = simulated(4)

    def trained(shard: bool) -> np.ndarray:
        decoder, algorithm, fixed = distilgpt2(shard)
        tokens = np.concatenate(list(decoder.tokenizer.cut(load("wikipedia_topics").train.texts)))
        rows = tokens[: 4 * STEPS * 33].reshape(-1, 33) * KINDS + ORDINARY
        fitted = fit(
            algorithm._replace(evaluate=None), rows, fixed, devices=devices[: 4 if shard else 1],
            shard=shard, steps=STEPS, batch_size=4, log_every=1, evaluate_every=STEPS, hyper=HYPER,
        )  # fmt: skip
        return np.array([record["loss"] for record in fitted.history])

    alone, split = trained(False), trained(True)
    gap = abs(split - alone).max()
    print(f"losses: from {alone[0]:.3f} to {alone[-1]:.3f}, and at most {gap:.1e} apart")
    return gap <= 1e-4


class _Lowering(_FullyShardedJit):
    """Gives the loop's own programs to the compiler, in place of running them."""

    def jit(self, function: Callable[..., PyTree], **options: Any) -> Callable[..., Any]:
        return super().jit(function, **options).lower  # type: ignore[attr-defined]


def compiled_step(model: CausalLM, devices: Sequence[jax.Device], tokens: int) -> Any:
    """With AdamW, --remat and --shard, and a row for each device. No weight is made."""
    layout = _Lowering(tuple(devices))

    def placed(x: Any, member_axes: int = 1) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=layout.sharding(x, member_axes))

    shapes = {k: jax.ShapeDtypeStruct(x, np.float32) for k, x in weight_shapes(model).items()}
    weights = unflatten_dict({path: placed(x, 0) for path, x in shapes.items()}, sep="/")
    algorithm, fixed = next_token_descent(Config(checkpoint="shapes"), model, weights, None, STEPS)
    programs: Any = _programs(with_remat(algorithm), 1, layout, "auto")
    hyper = {name: np.full(1, value, np.float32) for name, value in HYPER.items()}
    varying = jax.tree.map(lambda _: None, fixed)
    start = programs.init(np.zeros(1, np.uint32), hyper, varying, fixed).out_info
    batch, shared = np.zeros((1, 1, len(devices), tokens + 1), np.int32), (np.int32(0), np.int32(1))
    return programs.advance(jax.tree.map(placed, start), varying, batch, (*shared, fixed)).compile()


def llama() -> bool:
    _, model, tokens = read_config({"model_type": "llama"}, "transformers' default Llama")
    step = compiled_step(model, simulated(64), tokens)
    memory, weights = step.memory_analysis(), sum(map(np.prod, weight_shapes(model).values()))
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    total = held + memory.temp_size_in_bytes
    print(
        f"llama: with {weights / 1e9:.2f} billion weights and rows of {tokens} tokens, a device"
        f" needs {total / 1e9:.1f} GB, of which {held / 1e9:.1f} last from step to step"
    )
    gathered = Counter(re.findall(r"= (\w+\[[\d,]*\])\S* all-gather\(", step.as_text()))
    print("it gathers", ", ".join(f"{count} × {shape}" for shape, count in gathered.most_common()))
    return total < 16e9


PARTS = {part.__name__: part for part in (state, losses, llama)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    missed = [name for name in parser.parse_args().parts if not in_own_process(PARTS[name])]
    sys.exit(f"These missed their targets: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
