"""Several texts in each row of a batch: next to no padding, and one shape to compile."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

Marked = Int[np.ndarray, "length 2"]
"""A model's input: each token's id and segment, with the marks at the ends."""

_NARROWEST = 64
_TOKENS_A_SLOT = 4
_TOKENS_IN_INFERENCE = 512


class Packed(NamedTuple):
    tokens: Int[Any, "rows width"]
    segments: Int[Any, "rows width"]
    positions: Int[Any, "rows width"]
    owners: Int[Any, "rows width"]
    """Each token's slot in its row; -1 in the padding."""
    starts: Int[Any, "rows slots"]
    texts: Int[Any, "rows slots"]
    """Which text each slot holds; -1 in an empty one."""

    def ids(self) -> dict[str, Any]:
        """The keywords that tell a `Bert` how the tokens are packed."""
        return {
            "token_type_ids": self.segments,
            "position_ids": self.positions,
            "segment_ids": self.owners,
        }

    def blanks(self) -> dict[str, int]:
        return {"texts": -1}


def slots(width: int) -> int:
    return max(width // _TOKENS_A_SLOT, 1)


def pack(texts: Sequence[Marked], rows: Sequence[Sequence[int]], height: int, width: int) -> Packed:
    ids = np.zeros((height, width, 2), np.int32)
    positions, owners = np.zeros((height, width), np.int32), np.full((height, width), -1, np.int32)
    held = np.full((height, slots(width)), -1, np.int32)
    starts = np.zeros_like(held)
    for row, members in enumerate(rows):
        start = 0
        for slot, text in enumerate(members):
            span = row, slice(start, start + len(texts[text]))
            ids[span], positions[span], owners[span] = texts[text], range(len(texts[text])), slot
            starts[row, slot], held[row, slot] = start, text
            start += len(texts[text])
    return Packed(ids[..., 0], ids[..., 1], positions, owners, starts, held)


def _fill(texts: Sequence[Marked], chosen: Sequence[int], width: int) -> list[list[int]]:
    """Each row takes the longest text that still fits, until none does."""
    by_length = defaultdict(list)
    for text in chosen:
        by_length[len(texts[text])].append(text)
    lengths, rows = sorted(by_length), []
    while lengths:
        room, row = width, list[int]()
        while len(row) < slots(width) and (fitting := bisect_right(lengths, room)):
            length = lengths[fitting - 1]
            row.append(by_length[length].pop())
            room -= length
            if not by_length[length]:
                lengths.pop(fitting - 1)
        rows.append(row)
    return rows


def in_order(texts: Sequence[Marked]) -> Iterator[Packed]:
    """Every text once, in rows of 128, 256 ... tokens, so that few shapes serve any input."""
    by_width = defaultdict(list)
    for index, text in enumerate(texts):
        by_width[max(2 * _NARROWEST, 1 << (len(text) - 1).bit_length())].append(index)
    for width, chosen in sorted(by_width.items()):
        rows = _fill(texts, chosen, width)
        size = max(_TOKENS_IN_INFERENCE // width, 1)
        size = 1 if len(rows) < size else size
        for start in range(0, len(rows), size):
            yield pack(texts, rows[start : start + size], size, width)


class PackedBatches:
    """About `size` texts a step, in a number of rows that `parts` divides."""

    def __init__(self, texts: Sequence[Marked], size: int, data_seed: int, parts: int = 1) -> None:
        lengths = [len(text) for text in texts]
        roomy = min(_NARROWEST, int(size * np.mean(lengths) / parts))
        self._texts, self._width = texts, -(-max(*lengths, roomy) // 8) * 8
        order = np.random.default_rng(data_seed).permutation(len(texts)).tolist()
        self._rows = _fill(texts, order, self._width)
        self.most_in_a_row = max(map(len, self._rows))
        rows = min(size / len(texts), 1) * len(self._rows)
        self._height = parts * max(round(rows / parts), 1)
        self._epochs: dict[int, tuple[int, list[np.ndarray]]] = {}

    def __len__(self) -> int:
        """The steps of one pass."""
        return -(-len(self._rows) // self._height)

    def at(self, seed: int, step: int) -> Packed:
        epoch, position = divmod(step, len(self))
        if seed not in self._epochs or self._epochs[seed][0] != epoch:
            order = np.random.default_rng([seed, epoch]).permutation(len(self._rows))
            self._epochs[seed] = epoch, np.array_split(order, len(self))
        rows = [self._rows[row] for row in self._epochs[seed][1][position]]
        return pack(self._texts, rows, self._height, self._width)
