"""Sentences as token ids, for the BiLSTM or for a pretrained encoder, in windows that fit."""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from wordlab.research.data.text.windows import windows
from wordlab.research.errors import InputError
from wordlab.research.tasks.embeddings.formats.vectors import read_vectors
from wordlab.research.tasks.pretrained.encoder import EncoderCheckpoint
from wordlab.research.tasks.tagging.lexicon import VECTOR, TaggerLexicon, folded

log = logging.getLogger(__name__)


class SentenceWindow(NamedTuple):
    """A stretch of a sentence. Every word is in the `starts` of exactly one."""

    sentence: int
    word: int
    """The first that is tagged here. Those before it are context."""
    ids: Int[np.ndarray, "tokens *columns"]
    starts: Int[np.ndarray, "words"]
    """The first token of each word that is tagged here."""


@dataclass(frozen=True)
class WordReader:
    lexicon: TaggerLexicon
    max_length: int
    vectors: Float[np.ndarray, "words size"] | None = None

    @classmethod
    def learn(
        cls,
        sentences: Sequence[Sequence[str]],
        max_length: int,
        vectors: str | None,
        first: int,
        subword_version: int = 2,
    ) -> Self:
        """Of the file of `vectors`, its `first` words are kept beside the training words."""
        if not vectors:
            return cls(TaggerLexicon.of(sentences), max_length)
        wanted = {folded(word) for words in sentences for word in words}
        found = read_vectors(vectors, wanted, folded, first, subword_version)
        if not (shared := len(wanted.intersection(found.words))):
            raise InputError(
                f"{vectors} has none of the {len(wanted):,} training words. Check its language."
            )
        log.info("%d of the %d training words have a vector.", shared, len(wanted))
        lexicon = TaggerLexicon.of(sentences, found.words)
        return cls(lexicon, max_length, lexicon.vectors.table(found.words, found.vectors))

    @property
    def fingerprint(self) -> str:
        """Of what does not come from the training sentences."""
        if self.vectors is None:
            return ""
        words = ascii(self.lexicon.with_vectors).encode()
        return hashlib.sha256(words + self.vectors.tobytes()).hexdigest()

    def windows(self, sentences: Iterable[Sequence[str]]) -> Iterator[SentenceWindow]:
        ids = cache(self.lexicon.ids)
        for number, words in enumerate(sentences):
            for read, kept in windows([1] * len(words), self.max_length):
                rows = np.stack([ids(word) for word in words[read]])
                yield SentenceWindow(
                    number, read.start + kept.start, rows, np.arange(len(rows))[kept]
                )

    def vectors_of(
        self, ids: Int[np.ndarray, "*batch columns"]
    ) -> Float[np.ndarray, "*batch size"] | None:
        return None if self.vectors is None else self.vectors[ids[..., VECTOR]]


@dataclass(frozen=True)
class PieceReader:
    checkpoint: EncoderCheckpoint
    max_length: int

    @property
    def fingerprint(self) -> str:
        return self.checkpoint.fingerprint

    def windows(self, sentences: Iterable[Sequence[str]]) -> Iterator[SentenceWindow]:
        # Batches are padded to a multiple of 8, which the encoder must still have positions for.
        room = min(self.max_length, self.checkpoint.max_length // 8 * 8) - 2
        for number, words in enumerate(sentences):
            pieces = [ids[: room // 2] for ids in self.checkpoint.word_pieces(words)]
            sizes = list(map(len, pieces))
            for read, kept in windows(sizes, room):
                ids = self.checkpoint.with_marks(np.concatenate(pieces[read]))
                starts = np.cumsum([1, *sizes[read]])[kept]
                yield SentenceWindow(number, read.start + kept.start, ids, starts)


SentenceReader = WordReader | PieceReader
