"""Asking an encoder for hidden states, sentence vectors, masked words, and its head's outputs."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, PyTree
from scipy import special

from wordlab.research import shards
from wordlab.research.data.text.packing import Marked, Packed, in_order
from wordlab.research.data.text.spans import SplitText
from wordlab.research.data.text.windows import windows
from wordlab.research.errors import InputError
from wordlab.research.models.encoders.bert import Bert
from wordlab.research.tasks.pretrained.checkpoints import Pretrained
from wordlab.research.tasks.pretrained.int8 import int8_dense
from wordlab.research.train.precision import with_exact_products

log = logging.getLogger(__name__)

MASK = "[MASK]"
"""It serves in every family, beside the checkpoint's own mask token."""
FOR_THE_ENCODER = " for the encoder (--encoder-length, up to the model's limit)"

_STATES_AT_ONCE = 32


class Filled(NamedTuple):
    """The likeliest words for one mask."""

    text: int
    number: int
    """Which of the text's masks it is, from 0."""
    words: list[str]
    probabilities: list[float]


def warn_of_cuts(cut: int, texts: int, limit: int, kind: str = "", remedy: str = "") -> None:
    if cut:
        what = f"{kind} texts".strip()
        log.warning("%d of %d %s were cut to %d tokens%s.", cut, texts, what, limit, remedy)


@partial(shards.jit, static_argnums=(0, 1))
@with_exact_products
def _apply(model: Bert, method: str, params: PyTree, *inputs: Array, **named: Any) -> Any:
    with nn.intercept_methods(int8_dense):
        return model.apply({"params": params}, *inputs, **named, method=method)


class Reader:
    """Runs an encoder on any number of texts, in batches of a few shapes."""

    def __init__(self, bert: Pretrained) -> None:
        self.bert = bert

    @cached_property
    def _params(self) -> PyTree:
        return shards.device_put(self.bert.weights)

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

    def logits(self, method: str, states: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """What one of `Bert`'s heads gives for each state."""
        states = iter(states)
        while part := list(islice(states, _STATES_AT_ONCE)):
            padded = np.pad(np.stack(part), ((0, _STATES_AT_ONCE - len(part)), (0, 0)))
            logits = _apply(self.bert.network, method, self._params, padded)
            yield from np.asarray(logits)[: len(part)]

    def outputs(self, texts: Sequence[Marked]) -> Float[np.ndarray, "texts outputs"]:
        """The head's probabilities, or its score."""
        assert (head := self.bert.head)
        read = slice(None if self.bert.config.pooling == "mean" else 1)
        pooled = {text: states[read].mean(axis=0) for text, states in self.states(texts)}
        logits = list(self.logits("class_logits", (pooled[text] for text in range(len(texts)))))
        return head.outputs(np.reshape(logits, (len(texts), len(head.labels))))

    def tags(self, sentences: Sequence[Sequence[str]]) -> list[list[str]]:
        """The head's tag for each word's first piece. A long sentence is read in windows.

        ModernBERT's pieces are those of transformers. Other families get a space before each word.
        """
        assert (head := self.bert.head)
        pieces = self.bert.pieces
        room = self.bert.longest - pieces.marks(1)
        texts, wanted, firsts = [], [], {}
        spaced = self.bert.config.family != "modernbert"
        for sentence, words in enumerate(sentences):
            if isinstance(words, SplitText) and words and not spaced:
                whole, firsts[sentence] = pieces.text_pieces(words)
                cut = list(whole[:, None])
            else:
                cut = [ids[:room] for ids in pieces.word_pieces(words, " " * spaced)]
            for read, kept in windows(list(map(len, cut)), room):
                texts.append(pieces.marked(np.concatenate(cut[read])))
                wanted.append((sentence, np.cumsum([1, *map(len, cut[read])])[kept]))
        found = {}
        for text, states in self.states(texts):
            logits = self.logits("tag_logits", states[wanted[text][1]])
            found[text] = [head.labels[int(row.argmax())] for row in logits]
        tags: list[list[str]] = [[] for _ in sentences]
        for text, (sentence, _) in enumerate(wanted):
            tags[sentence] += found[text]
        return [[x[i] for i in firsts[n]] if n in firsts else x for n, x in enumerate(tags)]

    @property
    def longest_embedded(self) -> int:
        limit = self.bert.pooling.max_length or self.bert.longest
        return min(limit, self.bert.config.max_length)

    def prompted(self, texts: Sequence[str], prompt: str) -> tuple[list[Marked], int, int]:
        """The input for vectors, how many of its first tokens are not pooled, and the texts cut."""
        pooling = self.bert.pooling
        pooling.require_supported()
        texts = [prompt, *(prompt + text for text in texts)]
        texts = [text.lower() for text in texts] if pooling.lowercase else texts
        (prompt_ids, *encoded), cut = self.bert.pieces.encode([texts], self.longest_embedded)
        return encoded, len(prompt_ids) - 1 if prompt and not pooling.include_prompt else 0, cut

    def directions(
        self, sides: Sequence[Sequence[str]], prompt_names: Sequence[str | None] = (None, None)
    ) -> tuple[list[Float[np.ndarray, "pairs size"]], int]:
        """The vectors of each side of some pairs at length 1, and how many texts were cut."""
        found, cuts = [], 0
        for texts, name in zip(sides, prompt_names, strict=True):
            vectors, cut = self.embed(texts, self.bert.pooling.prompt(name))
            found.append(vectors / np.maximum(np.linalg.norm(vectors, axis=1)[:, None], 1e-12))
            cuts += cut
        return found, cuts

    def embed(
        self, texts: Sequence[str], prompt: str | None = None
    ) -> tuple[Float[np.ndarray, "texts size"], int]:
        """Vectors as the checkpoint declares them, and how many texts were cut."""
        pooling = self.bert.pooling
        encoded, skipped, cut = self.prompted(texts, pooling.prompt() if prompt is None else prompt)
        vectors = np.zeros((len(encoded), pooling.size(self.bert.config.width)), np.float32)
        for text, states in self.states(encoded):
            vectors[text] = pooling(states[min(skipped, len(states) - 1) :])
        return vectors, cut

    def fill(self, texts: Sequence[str], top: int) -> list[Filled]:
        """An entry for each mask, in order."""
        pieces, limit = self.bert.pieces, self.bert.longest
        if "words" not in self.bert.weights or pieces.mask is None:
            raise InputError(
                "This model has no head for masked words: classifiers and sentence encoders lack"
                " it. Use a pretrained one, such as google-bert/bert-base-uncased, or ask for"
                " vectors, with embed or an --output that ends in .npy."
            )
        mask = pieces.special["mask_token"]
        if "split_special_tokens" in pieces.options:
            raise InputError(
                f"This model reads {mask} as ordinary text. To fill masks, remove"
                " split_special_tokens from its tokenizer_config.json."
            )
        texts = [text.replace(MASK, mask) for text in texts]
        encoded, cut = pieces.encode([texts], limit)
        warn_of_cuts(cut, len(texts), limit)
        places = [np.flatnonzero(text[:, 0] == pieces.mask) for text in encoded]
        for row, (typed, found) in enumerate(zip(texts, places, strict=True), 1):
            if typed.count(mask) > len(found):
                where = (
                    f"before its last {limit} tokens" if pieces.keeps_end else f"past token {limit}"
                )
                raise InputError(f"Text {row} has a {mask} {where}. Shorten it.")
        at_masks = {text: states[places[text]] for text, states in self.states(encoded)}
        masks = [(text, n) for text, found in enumerate(places) for n in range(len(found))]
        states = [state for text in range(len(texts)) for state in at_masks[text]]
        filled = []
        for (text, number), logits in zip(masks, self.logits("word_logits", states), strict=True):
            probabilities = special.softmax(logits.astype(float))[: pieces.size]
            best = np.argsort(-probabilities, kind="stable")[:top].tolist()
            words = list(map(pieces.word, best))
            filled.append(Filled(text, number, words, probabilities[best].tolist()))
        return filled
