"""A pretrained encoder: its vectors, and its copy in the run folder.

Its modules are imported where they are used, so that a model without one needs no JAX.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from wordlab.research.algorithms.vectors import Vectors
from wordlab.research.errors import InputError
from wordlab.research.runs.run import Run
from wordlab.research.tasks.labelling.config import LabellingConfig
from wordlab.research.tasks.labelling.features.whitening import Whitening
from wordlab.research.tasks.labelling.storage import ModelReader, ModelWriter

if TYPE_CHECKING:
    from wordlab.research.tasks.pretrained.checkpoints import Pretrained
    from wordlab.research.tasks.pretrained.inference import Reader

_STAGE, _DESCRIPTION, _WHITENING = "encoder", "encoder.json", "basis.npz"
_FEWEST_CACHED = 200
"""Fewer new texts are encoded in about the time that it takes to look for them."""
_caching = ContextVar("caching", default=True)


@contextmanager
def without_vector_cache() -> Iterator[None]:
    """For texts that pass through once, and may be millions."""
    before = _caching.set(False)
    try:
        yield
    finally:
        _caching.reset(before)


class EncodedTexts(NamedTuple):
    """An encoder's vectors of some texts, with the whitening of the training corpus."""

    vectors: Vectors
    whitening: Whitening

    def centred(self) -> Vectors:
        return self.whitening.centred(self.vectors)

    def whitened(self) -> Vectors:
        return self.whitening.whitened(self.vectors)


class SentenceEncoder(NamedTuple):
    """Encodes new texts as a corpus was encoded."""

    reader: Reader
    whitening: Whitening

    @classmethod
    def fit(
        cls,
        bert: Pretrained,
        texts: Sequence[str],
        on_progress: Callable[[int], None] = lambda done: None,
    ) -> tuple[Self, EncodedTexts]:
        """The encoder, with its whitening fitted to a corpus, and that corpus's vectors."""
        from wordlab.research.tasks.pretrained import cache, inference

        vectors = cache.cached_vectors(reader := inference.Reader(bert), texts, on_progress)
        whitening = Whitening.fit(vectors)
        return cls(reader, whitening), EncodedTexts(vectors, whitening)

    def __call__(self, texts: Sequence[str]) -> EncodedTexts:
        from wordlab.research.tasks.pretrained.cache import cached_vectors
        from wordlab.research.tasks.pretrained.inference import FOR_THE_ENCODER, warn_of_cuts

        if len(texts) >= _FEWEST_CACHED and _caching.get():
            return EncodedTexts(cached_vectors(self.reader, texts), self.whitening)
        vectors, cut = self.reader.embed(texts)
        warn_of_cuts(cut, len(texts), self.reader.longest_embedded, remedy=FOR_THE_ENCODER)
        return EncodedTexts(vectors, self.whitening)

    def store(self, writer: ModelWriter) -> None:
        writer.remember(_DESCRIPTION, self.reader.bert.stored)
        writer.keep_weights(self.reader.bert.weights, _STAGE)
        writer.keep_arrays(_WHITENING, self.whitening._asdict())

    def refer_to(self, name: str, length: int, int8: bool, stored: dict[str, Any]) -> bool:
        """In what `store` kept, put a name in the place of the copy, if it gives this encoder."""
        try:
            found, own = read_encoder(name, length, int8), self.reader.bert
        except InputError:
            return False
        if same := (found.fingerprint, found.pooling) == (own.fingerprint, own.pooling):
            stored[_DESCRIPTION] = {"name": name, "length": length, "int8": int8}
            del stored[_STAGE]
        return same

    @classmethod
    def restore(cls, stored: ModelReader) -> Self:
        from wordlab.research.tasks.pretrained.checkpoints import Pretrained
        from wordlab.research.tasks.pretrained.inference import Reader

        if "name" in (described := stored.recall(_DESCRIPTION)):
            bert = read_encoder(**described)
        else:
            bert = Pretrained.restore(described, stored.weights(_STAGE))
        return cls(Reader(bert), Whitening(**stored.arrays(_WHITENING)))


def read_encoder(name: str, length: int, int8: bool = False) -> Pretrained:
    """A checkpoint without its heads, which reads at most `length` tokens of a text."""
    from wordlab.research.tasks.pretrained.checkpoints import Pretrained
    from wordlab.research.tasks.pretrained.inference import Reader

    bert = Pretrained.read(name)
    bert.pooling.require_supported()
    bert.pooling.prompt()  # refuses a default that is not among the prompts
    pooling = bert.pooling._replace(max_length=min(length, Reader(bert).longest_embedded))
    bert = replace(bert.without_heads(), pooling=pooling)
    return bert.in_int8() if int8 else bert


def encoder_of(config: LabellingConfig) -> Pretrained | None:
    """The encoder that a run's flags name, if any."""
    if config.encoder:
        return read_encoder(config.encoder, config.encoder_length, config.encoder_int8)
    if config.encoder_int8:
        raise InputError("--encoder-int8 needs an --encoder.")
    return None


def encode_corpus(
    bert: Pretrained, texts: Sequence[str], run: Run
) -> tuple[SentenceEncoder, EncodedTexts]:
    """`SentenceEncoder.fit`, with a progress bar. The run keeps a copy of the encoder."""
    from wordlab.research.tasks.pretrained.pooling import Pooling

    began = run.remember(_DESCRIPTION, bert.stored)  # a resume makes its vectors as it did before
    bert = replace(bert, pooling=Pooling(**began["pooling"]))
    with run.progress("encoding", len(texts)) as show:
        encoder, encoded = SentenceEncoder.fit(bert, texts, show)
    encoder.store(run)
    return encoder, encoded
