"""Sentences as batches of a few shapes."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from wordlab.research.data.text.batching import Buckets
from wordlab.research.tasks.tagging.inputs import SentenceReader, WordReader
from wordlab.research.tasks.tagging.network import TokenInputs

_IS_TOKEN, _IS_WORD, _START, _TAG, _IDS = 0, 1, 2, 3, slice(4, None)
"""The columns of a window, as `Buckets` pads it with zeros."""


class TaggedBatch(NamedTuple):
    inputs: TokenInputs
    tags: Int[Any, "batch time"]
    words: Bool[Any, "batch time"]
    """Which of `tags` and `inputs.starts` are not padding."""


class TaggedBatches:
    """Of about `tokens` tokens each, with the padding. Without `tags`, every word's is 0."""

    def __init__(
        self,
        reader: SentenceReader,
        sentences: Sequence[Sequence[str]],
        tokens: int,
        tags: Sequence[Int[np.ndarray, "words"]] | None = None,
        data_seed: int = 0,
    ) -> None:
        self._reader = reader
        self.windows = list(reader.windows(sentences))
        rows = []
        for sentence, word, ids, starts in self.windows:
            marks, count = np.zeros((len(ids), _IDS.start), np.int32), len(starts)
            marks[:, _IS_TOKEN], marks[:count, _IS_WORD], marks[:count, _START] = 1, 1, starts
            if tags is not None:
                marks[:count, _TAG] = tags[sentence][word : word + count]
            rows.append(np.column_stack([marks, ids]))
        self._buckets = Buckets(rows, tokens, data_seed, by_tokens=True)

    def __len__(self) -> int:
        """The steps of one pass."""
        return len(self._buckets)

    def _batch(self, rows: Int[np.ndarray, "batch time columns"]) -> TaggedBatch:
        ids = rows[..., _IDS]
        vectors = self._reader.vectors_of(ids) if isinstance(self._reader, WordReader) else None
        inputs = TokenInputs(ids, rows[..., _IS_TOKEN] == 1, rows[..., _START], vectors)
        return TaggedBatch(inputs, rows[..., _TAG], rows[..., _IS_WORD] == 1)

    def in_order(self) -> Iterator[tuple[Int[np.ndarray, "batch"], TaggedBatch]]:
        """Every window once, with each row's place in `windows`, or -1."""
        return ((places, self._batch(rows)) for places, rows in self._buckets.in_order())

    def at(self, seed: int, step: int, word_dropout: float = 0.0) -> TaggedBatch:
        rows = self._buckets.at(seed, step).tokens
        if isinstance(self._reader, WordReader):
            draws = np.random.default_rng([2, seed, step]).random(rows.shape[:2])
            rows[..., _IDS] = self._reader.lexicon.hide(rows[..., _IDS], draws, word_dropout)
        return self._batch(rows)
