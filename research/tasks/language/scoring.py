"""A language model's surprisal at each token of a text, and its attention."""

import itertools
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int, PyTree

from wordlab.research import shards
from wordlab.research.algorithms.attention_weights import stack_layers
from wordlab.research.data.text.vocabulary import PADDING
from wordlab.research.tasks.language.networks import CausalTransformer, LanguageModel, Tokens
from wordlab.research.tasks.language.streams import END, Stream
from wordlab.research.train.precision import with_exact_products

_CHUNK, _TOKENS_AT_ONCE, _TARGETS_AT_ONCE = 16, 512, 128


class CharacterModel:
    """How likely a word is, given that it is unknown: its characters, each drawn as often as in
    the known words. Without it, all nonsense would count as one common word."""

    def __init__(self, known: Iterable[str]) -> None:
        self._counts = Counter(itertools.chain.from_iterable(f"{word} " for word in known))
        self._total = self._counts.total() + 1

    def surprisal(self, word: str) -> float:
        """A space ends the word. All of Unicode shares one more count, so nothing is impossible."""
        counts = (self._counts[character] + 1 / (sys.maxunicode + 1) for character in f"{word} ")
        return -sum(math.log(count / self._total) for count in counts)


@partial(shards.jit, static_argnums=0)
@with_exact_products
def _features(model: LanguageModel, params: PyTree, tokens: Tokens, carry: PyTree) -> Any:
    return model.apply({"params": params}, tokens, carry)


@partial(shards.jit, static_argnums=0)
@with_exact_products
def _losses(
    model: nn.Module,
    params: PyTree,
    features: Float[Array, "tokens width"],
    targets: Int[Array, "tokens"],
) -> Float[Array, "tokens"]:
    logits: Any = model.apply({"params": params}, features, method="logits")
    return jax.nn.logsumexp(logits, axis=-1) - logits[jnp.arange(len(targets)), targets]


def surprisals(
    model: LanguageModel, params: PyTree, texts: Sequence[Stream]
) -> list[Float[np.ndarray, "tokens+1"]]:
    """-log p of each token of each text, and then of its end.

    Each text starts afresh, and every call has one shape, so no text depends on another. An LSTM
    reads a text whole. A Transformer reads a long one in windows that overlap by half.
    """
    framed = [np.concatenate([[END], text, [END]]) for text in texts]
    params = shards.device_put(params)
    if not isinstance(model, CausalTransformer):
        return _read(model, params, framed, _CHUNK)
    return in_windows(partial(_read, model, params, chunk=model.window), framed, model.window)


def in_windows(
    read: Callable[[Sequence[Stream]], list[np.ndarray]], texts: Sequence[Stream], window: int
) -> list[Float[np.ndarray, "tokens-1"]]:
    """The loss at all tokens but the first, which `read` gives for texts of up to `window` + 1."""
    stride = window // 2
    overlap = window - stride
    starts = [
        (row, start)
        for row, text in enumerate(texts)
        for start in range(0, max(len(text) - 1 - overlap, 1), stride)
    ]
    windows = [texts[row][start : start + window + 1] for row, start in starts]
    parts: list[list[np.ndarray]] = [[] for _ in texts]
    for (row, start), losses in zip(starts, read(windows), strict=True):
        parts[row].append(losses[overlap:] if start else losses)
    return list(map(np.concatenate, parts))


def _read(
    model: LanguageModel, params: PyTree, texts: Sequence[Stream], chunk: int
) -> list[Float[np.ndarray, "tokens-1"]]:
    """The loss at all tokens but the first. Texts of like length go together, a chunk at a time."""
    rows = max(_TOKENS_AT_ONCE // chunk, 1)
    found = [np.zeros(len(text) - 1) for text in texts]
    order = np.argsort([len(text) for text in texts], kind="stable")
    start = model.apply({"params": params}, rows, method="start")
    for group in (order[at : at + rows] for at in range(0, len(order), rows)):
        carry = start
        for time in range(0, len(found[group[-1]]), chunk):
            tokens = np.full((rows, chunk + 1), PADDING, np.int32)
            for line, row in zip(tokens, group, strict=False):
                part = texts[row][time : time + chunk + 1]
                line[: len(part)] = part
            features, carry = _features(model, params, tokens[:, :-1], carry)
            targets = tokens[:, 1:]
            losses = target_losses(model, params, np.asarray(features), targets, targets != PADDING)
            for line, row in zip(losses, group, strict=False):
                part = found[row][time : time + chunk]
                part[:] = line[: len(part)]
    return found


def target_losses(
    model: nn.Module,
    params: PyTree,
    features: Float[np.ndarray, "rows time width"],
    targets: Int[np.ndarray, "rows time"],
    mask: Bool[np.ndarray, "rows time"],
) -> Float[np.ndarray, "rows time"]:
    """The softmax is most of the work, so only real targets get one."""
    real, losses = np.argwhere(mask), np.zeros(targets.shape)
    for at in range(0, len(real), _TARGETS_AT_ONCE):
        places = tuple(np.resize(real[at : at + _TARGETS_AT_ONCE], (_TARGETS_AT_ONCE, 2)).T)
        losses[places] = _losses(model, params, features[places], targets[places])
    return losses


@partial(shards.jit, static_argnums=0)
@with_exact_products
def _attention(model: CausalTransformer, params: PyTree, tokens: Tokens) -> Any:
    _, sown = model.apply({"params": params}, tokens, mutable="intermediates")
    return stack_layers(sown, "attention_weights")


def self_attention(
    model: CausalTransformer, params: PyTree, text: Stream
) -> Float[np.ndarray, "layers heads tokens+1 tokens+1"]:
    """Among the end token that comes before a text, and the text. Both must fit in the window."""
    tokens, size = np.full((1, model.window), PADDING, np.int32), len(text) + 1
    tokens[0, :size] = [END, *text]
    return np.asarray(_attention(model, params, tokens))[0, ..., :size, :size].copy()
