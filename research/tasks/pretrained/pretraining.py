"""Pretraining examples: text with words hidden, for BERT in two segments that may not follow."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from wordlab.research.data.datasets.token_cache import TokenStream
from wordlab.research.data.text.packing import Marked, Packed, pack, slots
from wordlab.research.errors import InputError
from wordlab.research.tasks.pretrained.tokenizers import Pieces, WordPieces

_PICKED = 0.15
_FEWEST_TOKENS = 200
_LONGEST_PASSAGE = 4096
_HELD_OUT = 20
"""One passage in this many is for validation."""
_STOPS = set(".!?。！？।؟")
_LEAST_ROOM = 8
_TRIES = 8
_END = -1
"""Follows each text in a stream."""


class Cloze(NamedTuple):
    packed: Packed
    places: Int[Any, "rows picks"]
    words: Int[Any, "rows picks"]
    """The token that stood at each place; -1 where a row has fewer picks."""
    apart: Int[Any, "rows slots"]
    """1 where the second segment is from elsewhere."""

    def blanks(self) -> dict[str, int]:
        return {"words": -1}


def passages(texts: Sequence[Pieces], data_seed: int) -> tuple[list[Pieces], list[Pieces]]:
    """For training and for validation. Long texts are divided, so that one book is a corpus."""
    texts = [text for text in texts if len(text) > 1]
    if (total := sum(map(len, texts))) < _FEWEST_TOKENS:
        raise InputError(
            f"The corpus has {total} tokens in texts of two or more, and pretraining needs at least"
            f" {_FEWEST_TOKENS}. Give more text."
        )
    longest = min(_LONGEST_PASSAGE, total // _HELD_OUT)
    parts = [part for text in texts for part in np.array_split(text, -(-len(text) // longest))]
    parts = [parts[index] for index in np.random.default_rng(data_seed).permutation(len(parts))]
    held = max(len(parts) // _HELD_OUT, 2)
    return parts[held:], parts[:held]


class ClozeBatches:
    """Rows of `width` tokens. Where an example leaves room, another follows it."""

    def __init__(
        self,
        texts: Sequence[Pieces],
        pieces: WordPieces,
        rows: int,
        width: int,
        next_sentence: bool = True,
    ) -> None:
        self._segments = 2 if next_sentence else 1
        self._pieces, self._rows, self._width = pieces, rows, width
        self._tokens = np.concatenate(texts)
        self._bounds = np.cumsum([0, *map(len, texts)])
        self._ordinary = pieces.ordinary()
        self._stops = np.array([name in _STOPS for name in pieces.names])

    def _stretch(self, rng: np.random.Generator, length: int, avoided: int) -> tuple[int, Pieces]:
        """A passage but the avoided one, by its share of the tokens, and a stretch of it."""
        passage = avoided
        while passage == avoided:
            passage = int(self._bounds.searchsorted(rng.integers(len(self._tokens)), "right")) - 1
        start, stop = self._bounds[passage : passage + 2]
        start += rng.integers(max(stop - start - length, 0) + 1)
        return passage, self._tokens[start : min(start + length, stop)]

    def _cut(self, rng: np.random.Generator, stretch: Pieces) -> int:
        """After a sentence, if one ends inside the stretch, and else anywhere."""
        ends = np.flatnonzero(self._stops[stretch[:-1]])
        return 1 + int(
            ends[rng.integers(len(ends))] if len(ends) else rng.integers(len(stretch) - 1)
        )

    def _example(self, rng: np.random.Generator, room: int) -> tuple[Marked, bool]:
        passage, stretch = self._stretch(rng, room, -1)
        if self._segments == 1:
            return self._pieces.marked(stretch), False
        cut, apart = self._cut(rng, stretch), rng.random() < 0.5
        first, second = stretch[:cut], stretch[cut:]
        if apart:  # it should begin as the true one does, and be as long
            for _ in range(_TRIES):
                other = self._stretch(rng, 2 * room, passage)[1]
                start = self._cut(rng, other)
                if not self._stops[first[-1]]:
                    start = max(len(other) - len(second), 0)
                if len(other) - start >= len(second):
                    break
            second = other[start : start + len(second)]
        return self._pieces.marked(first, second), apart

    def at(self, seed: int, step: int) -> Cloze:
        return self._drawn(np.random.default_rng([seed, step]))

    def _drawn(self, rng: np.random.Generator) -> Cloze:
        examples: list[Marked] = []
        truths, rows = [], [list[int]() for _ in range(self._rows)]
        for row in rows:
            room = self._width - self._pieces.marks(self._segments)
            while not row or (room >= _LEAST_ROOM and len(row) < slots(self._width)):
                example, apart = self._example(rng, room)
                row.append(len(examples))
                examples.append(example)
                truths.append(apart)
                room -= len(example)
        packed = pack(examples, rows, self._rows, self._width)
        return Cloze(packed, *self._hide(rng, packed), np.array(truths, np.int32)[packed.texts])

    def _hide(self, rng: np.random.Generator, packed: Packed) -> tuple[np.ndarray, np.ndarray]:
        """Pick 15% of the words. Of those, mask 80%, swap 10% and leave 10%, in place."""
        tokens, rows = packed.tokens, np.arange(self._rows)[:, None]
        is_word = (packed.owners >= 0) & np.isin(tokens, self._ordinary)
        picks = np.arange(max(round(_PICKED * self._width), 1))
        places = np.argsort(np.where(is_word, rng.random(tokens.shape), 2))[:, picks]
        used = is_word[rows, places] & (picks < _PICKED * is_word.sum(axis=1, keepdims=True) - 0.5)
        words, draw = tokens[rows, places], rng.random(places.shape)
        shown = np.where(draw < 0.8, self._pieces.mask or 0, rng.choice(self._ordinary, draw.shape))
        tokens[rows, places] = np.where(used & (draw < 0.9), shown, words)
        return places.astype(np.int32), np.where(used, words, -1).astype(np.int32)


def ended(pieces: WordPieces, texts: list[str]) -> Iterator[Pieces]:
    """The texts as a stream holds them."""
    return (np.append(ids, _END) for ids in pieces.cut(texts) if len(ids) > 1)


class StreamedCloze(ClozeBatches):
    """From a sample's passages and the files of the rest. Each row has draws of its own, so that a
    host reads only its `own` rows."""

    def __init__(
        self,
        texts: Sequence[Pieces],
        files: Sequence[Path],
        pieces: WordPieces,
        own: Bool[np.ndarray, "rows"],
        width: int,
        next_sentence: bool,
    ) -> None:
        super().__init__([np.append(text, _END) for text in texts], pieces, 1, width, next_sentence)
        self.stream, self._own = TokenStream(self._tokens, files), own

    def _stretch(self, rng: np.random.Generator, length: int, avoided: int) -> tuple[int, Pieces]:
        """Around a random token, within its text. Among so many, no text needs avoiding."""
        while True:
            place = int(rng.integers(len(self.stream)))
            first = max(place - length + 1, 0)
            near, place = self.stream[first : place + length], place - first
            if near[place] != _END:
                break
        ends = np.flatnonzero(near == _END)
        start = ends[ends < place].max(initial=-1) + 1
        stop = ends[ends > place].min(initial=len(near))
        start += rng.integers(max(stop - start - length, 0) + 1)
        return first, near[start : min(start + length, stop)]

    def at(self, seed: int, step: int) -> Cloze:
        numbers = np.flatnonzero(self._own).tolist() or [0]
        rows = [self._drawn(np.random.default_rng([seed, step, row])) for row in numbers]

        def placed(*parts: np.ndarray) -> np.ndarray:
            whole = np.zeros((len(self._own), *parts[0].shape[1:]), parts[0].dtype)
            whole[numbers] = np.concatenate(parts)
            return whole

        return jax.tree.map(placed, *rows)
