"""A pretrained encoder: its vectors, and its copy in the run folder."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from wordlab.research.algorithms.vectors import Vectors
from wordlab.research.errors import InputError
from wordlab.research.runs.run import Run
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.labelling.config import LabellingConfig
from wordlab.research.tasks.labelling.features.basis import Basis
from wordlab.research.tasks.pretrained.cache import cached_vectors
from wordlab.research.tasks.pretrained.checkpoints import Pretrained
from wordlab.research.tasks.pretrained.inference import Reader, warn_of_cuts

_STAGE, _DESCRIPTION, _BASIS = "encoder", "encoder.json", "basis.npz"
_FEWEST_CACHED = 200
"""Fewer new texts are encoded in about the time that it takes to look for them."""


class Encoded(NamedTuple):
    vectors: Vectors
    basis: Basis

    def centred(self) -> Vectors:
        return self.basis.centred(self.vectors)

    def features(self) -> Vectors:
        return self.basis.features(self.vectors)


class Encoder(NamedTuple):
    """Encodes new texts as a corpus was encoded."""

    reader: Reader
    basis: Basis

    @classmethod
    def fit(
        cls,
        bert: Pretrained,
        texts: Sequence[str],
        on_progress: Callable[[int], None] = lambda done: None,
    ) -> tuple[Self, Encoded]:
        """The encoder, with its whitening fitted to a corpus, and that corpus's vectors."""
        vectors = cached_vectors(reader := Reader(bert), texts, on_progress)
        basis = Basis.of(vectors)
        return cls(reader, basis), Encoded(vectors, basis)

    def __call__(self, texts: Sequence[str]) -> Encoded:
        if len(texts) >= _FEWEST_CACHED:
            return Encoded(cached_vectors(self.reader, texts), self.basis)
        vectors, cut = self.reader.embed(texts)
        warn_of_cuts(cut, len(texts), self.reader.longest_embedded, remedy=" for the encoder")
        return Encoded(vectors, self.basis)


def read_encoder(name: str, length: int, int8: bool = False) -> Pretrained:
    bert = Pretrained.read(name)
    bert.pooling.require_supported()
    pooling = bert.pooling._replace(max_length=min(length, Reader(bert).longest_embedded))
    bert = replace(bert.without_heads(), pooling=pooling)
    return bert.in_int8() if int8 else bert


def encoder_of(config: LabellingConfig) -> Pretrained | None:
    """The one that a run's flags name."""
    if config.encoder:
        return read_encoder(config.encoder, config.encoder_length, config.encoder_int8)
    if config.encoder_int8:
        raise InputError("--encoder-int8 needs an --encoder.")
    return None


def encode_corpus(bert: Pretrained, texts: Sequence[str], run: Run) -> tuple[Encoder, Encoded]:
    """`Encoder.fit`, with a progress bar. The run keeps a copy of the encoder."""
    with run.progress("encoding", len(texts)) as show:
        encoder, encoded = Encoder.fit(bert, texts, show)
    run.remember(_DESCRIPTION, bert.stored)
    run.keep_weights(bert.weights, _STAGE)
    run.keep_arrays(_BASIS, encoder.basis._asdict())
    return encoder, encoded


def stored_encoder(stored: StoredRun) -> Encoder:
    reader = Reader(Pretrained.restore(stored.recall(_DESCRIPTION), stored.weights(_STAGE)))
    return Encoder(reader, Basis(**stored.arrays(_BASIS)))
