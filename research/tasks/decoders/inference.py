"""A decoder's continuations and surprisals, in batches of a few shapes."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from wordlab.research import shards
from wordlab.research.algorithms.sampling import Samples, Sampling, prompt_keys, sample
from wordlab.research.models.decoders.causal_lm import CausalLM
from wordlab.research.tasks.language.scoring import in_windows, target_losses
from wordlab.research.tasks.pretrained.tokenizers import Pieces
from wordlab.research.train.precision import with_exact_products

_PROMPTS_AT_ONCE, _CACHED_AT_ONCE, _SCORED_AT_ONCE = 16, 8192, 256
_LONGEST_WINDOW, _QUERIES_AT_ONCE = 8192, 512


def _rounded(size: int) -> int:
    """Up to a power of two, or to a multiple of 512."""
    return min(1 << (size - 1).bit_length(), size + -size % 512)


def _padded(
    rows: Sequence[Pieces], height: int, width: int
) -> tuple[Int[np.ndarray, "height width"], Bool[np.ndarray, "height width"]]:
    lengths = np.pad([len(row) for row in rows], (0, height - len(rows)))
    mask, tokens = np.arange(width) < lengths[:, None], np.zeros((height, width), np.int32)
    tokens[mask] = np.concatenate(rows)
    return tokens, mask


def _attention_in_parts(query: Array, key: Array, value: Array, mask: Array) -> Array:
    """A few queries at a time, since all the scores of a long text would fill the memory."""

    def attend(part: tuple[Array, Array]) -> Array:
        queries, visible = part[0][:, None], part[1][:, :, None]
        return jax.nn.dot_product_attention(queries, key, value, mask=visible)[:, 0]

    parts = jnp.moveaxis(query, 1, 0), jnp.moveaxis(mask, 2, 0)
    return jnp.moveaxis(jax.lax.map(attend, parts, batch_size=_QUERIES_AT_ONCE), 0, 1)


def _for_width(model: CausalLM, width: int) -> CausalLM:
    return model.clone(attention_fn=_attention_in_parts) if width > 2 * _QUERIES_AT_ONCE else model


@partial(shards.jit, static_argnums=(0, 1, 2, 3))
@with_exact_products
def _write(
    model: CausalLM,
    sampling: Sampling,
    ends: tuple[int, ...],
    steps: int,
    params: PyTree,
    keys: PRNGKeyArray,
    tokens: Int[Array, "rows width"],
    mask: Bool[Array, "rows width"],
    most: Int[Array, ""],
) -> Samples:
    reader, variables = _for_width(model, tokens.shape[1]), {"params": params}
    start: Any = partial(reader.apply, variables, method="start_decoding")
    cache, last = start(tokens, mask, steps=steps)
    step: Any = partial(model.apply, variables, method="decode_step")
    limits, options = most * mask[:, 0], sampling._asdict()
    return sample(step, cache, limits, key=keys, start=last, end=ends, steps=steps, **options)


def continuations(
    model: CausalLM,
    params: PyTree,
    prompts: Sequence[Pieces],
    ends: tuple[int, ...],
    sampling: Sampling,
    most: int,
    seed: int,
) -> list[list[int]]:
    """Up to `most` tokens after each prompt, without the end. Those of like length go together."""
    keys, steps = prompt_keys(prompts, seed), most + -most % 32
    steps = min(steps, getattr(model.positions, "max_length", steps))
    waiting = sorted(range(len(prompts)), key=lambda row: len(prompts[row]), reverse=True)
    found: list[list[int]] = [[] for _ in prompts]
    while waiting:
        width = _rounded(max(len(prompts[waiting[0]]), 16))
        fitting = max(_CACHED_AT_ONCE // (width + steps), 1)
        height = min(_PROMPTS_AT_ONCE, _rounded(len(prompts)), fitting)
        rows, waiting = waiting[:height], waiting[height:]
        batch = keys[np.resize(rows, height)], *_padded([prompts[r] for r in rows], height, width)
        drawn = jax.device_get(_write(model, sampling, ends, steps, params, *batch, most))
        for row, tokens, length in zip(rows, drawn.tokens, drawn.length, strict=False):
            found[row] = [token for token in tokens[:length].tolist() if token not in ends]
    return found


@partial(shards.jit, static_argnums=0)
@with_exact_products
def _features(model: CausalLM, params: PyTree, tokens: Int[Array, "rows width"]) -> Any:
    return _for_width(model, tokens.shape[1]).apply({"params": params}, tokens, method="features")


def surprisals(
    model: CausalLM, params: PyTree, texts: Sequence[Pieces], max_length: int
) -> list[Float[np.ndarray, "tokens-1"]]:
    """-log p of all tokens but the first. Only a text's own length decides its batch's shape."""
    window = min(max_length, _LONGEST_WINDOW)

    def read(windows: Sequence[Pieces]) -> list[np.ndarray]:
        by_width, found = defaultdict(list), dict[int, np.ndarray]()
        for row, ids in enumerate(windows):
            by_width[min(_rounded(max(len(ids) - 1, 32)), window)].append(row)
        for width, rows in by_width.items():
            height = max(_SCORED_AT_ONCE // width, 1)
            for group in (rows[at : at + height] for at in range(0, len(rows), height)):
                tokens, mask = _padded([windows[row] for row in group], height, width + 1)
                features = np.asarray(_features(model, params, tokens[:, :-1]))
                losses = target_losses(model, params, features, tokens[:, 1:], mask[:, 1:])
                found.update(zip(group, losses, strict=False))
        return [found[row][: len(ids) - 1] for row, ids in enumerate(windows)]

    return in_windows(read, texts, window)
