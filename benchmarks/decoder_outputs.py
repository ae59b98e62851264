"""Texts on which decoders tend to disagree, and how far wordlab is from transformers on them."""

import json
from collections.abc import Mapping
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


def gaps(checkpoint: Any, theirs: Mapping[str, np.ndarray], tokens: int) -> dict[str, float]:
    """The largest |ours - theirs| of a padded batch's logits, and how many texts differ in their
    tokens, and in their greedy continuation alone and in a batch."""
    wanted, batch = json.loads(theirs["tokens"].item()), checkpoint.tokenize(TEXTS)
    ids = [row[mask].tolist() for row, mask in zip(batch.tokens, batch.mask, strict=True)]
    with jax.default_matmul_precision("highest"):
        logits = np.asarray(jax.jit(checkpoint.module.apply)(checkpoint.variables, *batch))
    found = {"logits": abs(logits[batch.mask][:, ::STRIDE] - theirs["logits"]).max()}
    found["tokens"] = sum(a != b for a, b in zip(ids, wanted["ids"], strict=True))
    tokenizer, weights = checkpoint.pretrained.tokenizer, checkpoint.variables["params"]
    greedy = [row[:-1] if row[-1] in tokenizer.ends else row for row in wanted["greedy"]]
    prompts, settings = tokenizer.prompts(PROMPTS), (tokenizer.ends, Sampling(0), tokens, 0)
    for name, batches in {"alone": [[ids] for ids in prompts], "batch": [prompts]}.items():
        ours = [
            x
            for rows in batches
            for x in continuations(checkpoint.module, weights, rows, *settings)
        ]
        found[name] = sum(a != b for a, b in zip(ours, greedy, strict=True))
    return {kind: float(gap) for kind, gap in found.items()}
