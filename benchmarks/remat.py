"""The temporary memory of a compiled step of distilgpt2's shape, with and without --remat.

The step is that of `language_model --checkpoint`, with AdamW and dropout. No weight is made.
"""

import argparse

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from wordlab.experiments.language_model import Config
from wordlab.research.models.decoders.causal_lm import CausalLM
from wordlab.research.models.decoders.layout import read_config, weight_shapes
from wordlab.research.tasks.tuning.training import next_token_descent
from wordlab.research.train.members import blank_state
from wordlab.research.train.recomputing import with_remat

HYPER = {"learning_rate": 1e-4, "weight_decay": 0.01, "dropout": 0.1}


def temporary_bytes(model: CausalLM, rows: int, tokens: int, remat: bool) -> int:
    shapes = {k: jax.ShapeDtypeStruct(x, np.float32) for k, x in weight_shapes(model).items()}
    config = Config(checkpoint="shapes", dropout=HYPER["dropout"])
    algorithm, fixed = next_token_descent(config, model, unflatten_dict(shapes, "/"), None, 100)
    state = jax.eval_shape(algorithm.init, jax.eval_shape(blank_state, 0, HYPER), fixed)
    step = jax.jit((with_remat(algorithm) if remat else algorithm).step, donate_argnums=0)
    compiled = step.lower(state, np.zeros((rows, tokens + 1), np.int32), fixed).compile()
    return compiled.memory_analysis().temp_size_in_bytes  # type: ignore[union-attr]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--tokens", type=int, default=1024)
    args = parser.parse_args()
    _, model, _ = read_config({"model_type": "gpt2", "n_layer": 6}, "distilgpt2")
    for rows in args.rows:
        kept, less = (temporary_bytes(model, rows, args.tokens, x) / 1e9 for x in (False, True))
        print(f"{rows} × {args.tokens}: {kept:.2f} GB, with --remat {less:.2f}, {less / kept:.0%}")


if __name__ == "__main__":
    main()
