"""Asking a BERT for hidden states, sentence vectors, masked words and classes."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, PyTree
from scipy import special

from wordlab.research.data.text.packing import Marked, Packed, in_order
from wordlab.research.errors import InputError
from wordlab.research.models.encoders.bert import Bert
from wordlab.research.tasks.pretrained.checkpoints import Pretrained

log = logging.getLogger(__name__)

_STATES_AT_ONCE = 32


class Filled(NamedTuple):
    """The likeliest words for one mask."""

    text: int
    number: int
    """Which of the text's masks it is, from 0."""
    words: list[str]
    chances: list[float]


def warn_of_cuts(cut: int, texts: int, limit: int, kind: str = "", remedy: str = "") -> None:
    if cut:
        what = f"{kind} texts".strip()
        log.warning("%d of %d %s were cut to %d tokens%s.", cut, texts, what, limit, remedy)


@partial(jax.jit, static_argnums=(0, 1))
def _apply(model: Bert, method: str, params: PyTree, *inputs: Array, **ids: Array) -> Any:
    with jax.default_matmul_precision("highest"):  # or accelerators round to fewer bits
        return model.apply({"params": params}, *inputs, **ids, method=method)


class Reader:
    def __init__(self, bert: Pretrained) -> None:
        self.bert = bert

    @cached_property
    def _params(self) -> PyTree:
        return jax.device_put(self.bert.weights)

    def states(self, texts: Sequence[Marked]) -> Iterator[tuple[int, Float[np.ndarray, "t width"]]]:
        """Each text's number and last hidden states. The host packs while the device computes."""

        def unpack(packed: Packed, states: Array) -> Iterator[tuple[int, np.ndarray]]:
            rows = np.asarray(states)
            for row, slot in np.argwhere(packed.texts >= 0):
                text, start = packed.texts[row, slot], packed.starts[row, slot]
                yield int(text), rows[row, start : start + len(texts[text])]

        started = None
        for packed in in_order(texts):
            states = _apply(
                self.bert.network, "__call__", self._params, packed.tokens, **packed.ids()
            )
            if started:
                yield from unpack(*started)
            started = packed, states
        if started:
            yield from unpack(*started)

    def head(self, method: str, states: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """A head's logits for each state."""
        for start in range(0, len(states), _STATES_AT_ONCE):
            part = np.stack(states[start : start + _STATES_AT_ONCE])
            padded = np.pad(part, ((0, _STATES_AT_ONCE - len(part)), (0, 0)))
            logits = _apply(self.bert.network, method, self._params, padded)
            yield from np.asarray(logits)[: len(part)]

    def probabilities(self, texts: Sequence[Marked]) -> Float[np.ndarray, "texts classes"]:
        first = {text: states[0].copy() for text, states in self.states(texts)}
        logits = list(self.head("class_logits", [first[text] for text in range(len(texts))]))
        return _softmax(np.reshape(logits, (len(texts), len(self.bert.classes))))

    @property
    def longest_embedded(self) -> int:
        positions = self.bert.shape.max_length
        return min(self.bert.pooling.max_length or positions, positions)

    def embed(self, texts: Sequence[str]) -> tuple[Float[np.ndarray, "texts size"], int]:
        """Vectors by the checkpoint's own pooling, and how many texts were cut."""
        pooling = self.bert.pooling
        pooling.require_supported()
        texts = [text.lower() for text in texts] if pooling.lowercase else texts
        encoded, cut = self.bert.pieces.encode([texts], self.longest_embedded)
        size = len(pooling.modes) * self.bert.shape.width
        vectors = np.zeros((len(texts), size), np.float32)
        for text, states in self.states(encoded):
            vectors[text] = pooling(states)
        return vectors, cut

    def fill(self, texts: Sequence[str], top: int) -> list[Filled]:
        """An entry for each mask, in order. `[MASK]` serves whatever the checkpoint calls it."""
        pieces, limit = self.bert.pieces, self.bert.shape.max_length
        if "words" not in self.bert.weights or pieces.mask is None:
            raise InputError(
                "This model has no head for masked words: classifiers and sentence encoders lack"
                " it. Use a pretrained one, such as google-bert/bert-base-uncased with --epochs 0."
            )
        mask = pieces.special["mask_token"]
        texts = [text.replace("[MASK]", mask) for text in texts]
        encoded, cut = pieces.encode([texts], limit)
        warn_of_cuts(cut, len(texts), limit)
        places = [np.flatnonzero(text[:, 0] == pieces.mask) for text in encoded]
        for row, (typed, found) in enumerate(zip(texts, places, strict=True), 1):
            if typed.count(mask) > len(found):
                raise InputError(f"Text {row} has a [MASK] past token {limit}. Shorten it.")
        at_masks = {text: states[places[text]] for text, states in self.states(encoded)}
        masks = [(text, n) for text, found in enumerate(places) for n in range(len(found))]
        states = [state for text in range(len(texts)) for state in at_masks[text]]
        filled = []
        for (text, number), logits in zip(masks, self.head("word_logits", states), strict=True):
            chances = _softmax(logits)[: len(pieces.names)]
            best = np.argsort(-chances, kind="stable")[:top]
            filled.append(
                Filled(text, number, [pieces.names[i] for i in best], chances[best].tolist())
            )
        return filled


def _softmax(logits: np.ndarray) -> np.ndarray:
    return special.softmax(logits.astype(float), axis=-1)
