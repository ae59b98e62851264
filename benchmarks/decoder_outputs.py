"""Texts on which decoders tend to disagree, and how far wordlab is from transformers on them."""

import json
from collections.abc import Mapping
from itertools import chain
from typing import Any

import jax
import numpy as np

from wordlab.research.algorithms.sampling import Sampling
from wordlab.research.tasks.decoders.inference import continuations

TEXTS = [
    "The capital of France is",
    "😀👍🏽 don't pay $3.50 👨‍👩‍👧",
    "人人生而自由，在尊严和权利上一律平等。",
    "Über die Straße läuft ein Hündchen; naïve café.",
    "def add(a, b):\n\treturn",
    "  two spaces before, and after  ",
    "Once upon a time, there was a little girl who lived by the river, and",
    "A",
]
PROMPTS = [TEXTS[row] for row in (0, 1, 2, 6)]
TINY_TOKENS = 12
"""How many greedy tokens the tiny checkpoints of the tests have stored."""
STRIDE = 29
"""Logits are kept for every so many entries of the vocabulary."""


def job(tokens: int) -> dict[str, Any]:
    """What `peers/transformers_decoder.py` is asked for."""
    return {"texts": TEXTS, "prompts": PROMPTS, "stride": STRIDE, "tokens": tokens}


def gaps(checkpoint: Any, theirs: Mapping[str, np.ndarray]) -> dict[str, float]:
    """The largest |ours - theirs| of a padded batch's logits, and the texts with other tokens."""
    wanted, batch = json.loads(theirs["tokens"].item())["ids"], checkpoint.tokenize(TEXTS)
    ids = [row[mask].tolist() for row, mask in zip(batch.tokens, batch.mask, strict=True)]
    with jax.default_matmul_precision("highest"):
        logits = np.asarray(jax.jit(checkpoint.module.apply)(checkpoint.variables, *batch))
    return {
        "logits": float(abs(logits[batch.mask][:, ::STRIDE] - theirs["logits"]).max()),
        "tokens": sum(a != b for a, b in zip(ids, wanted, strict=True)),
    }


def other_continuations(
    checkpoint: Any, theirs: Mapping[str, np.ndarray], tokens: int, alone: bool
) -> int:
    """How many prompts get other greedy tokens, each alone or all in a batch."""
    tokenizer, weights = checkpoint.pretrained.tokenizer, checkpoint.variables["params"]
    greedy = json.loads(theirs["tokens"].item())["greedy"]
    wanted = [row[:-1] if row[-1] in tokenizer.ends else row for row in greedy]
    prompts, settings = tokenizer.prompts(PROMPTS), (tokenizer.ends, Sampling(0), tokens, 0)
    batches = [[ids] for ids in prompts] if alone else [prompts]
    ours = [continuations(checkpoint.module, weights, rows, *settings) for rows in batches]
    return sum(a != b for a, b in zip(chain(*ours), wanted, strict=True))
