"""A keyword run's pretrained encoder: its vectors, and its copy in the run folder."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from experiments.harness import terminal
from experiments.harness.predicting import StoredRun
from experiments.harness.run import Run
from research.algorithms.bert_inference import Reader, warn_of_cuts
from research.algorithms.pretrained import Pretrained
from research.algorithms.self_training import Basis
from research.algorithms.vector_cache import cached_vectors
from research.data.bags import Vectors
from research.models.bert import HEADS

_STAGE, _DESCRIPTION, _BASIS = "encoder", "encoder.json", "basis.npz"


class Encoded(NamedTuple):
    vectors: Vectors
    basis: Basis

    def centred(self) -> Vectors:
        return self.basis.centred(self.vectors)

    def features(self) -> Vectors:
        return self.basis.features(self.vectors)


def read_encoder(name: str, length: int) -> Pretrained:
    bert = Pretrained.read(name)
    bert.pooling.require_supported()
    pooling = bert.pooling._replace(max_length=min(length, Reader(bert).longest_embedded))
    weights = {part: own for part, own in bert.weights.items() if part not in HEADS}
    return replace(bert, pooling=pooling, weights=weights)


def encode_corpus(bert: Pretrained, texts: Sequence[str], run: Run) -> Encoded:
    with terminal.progress("encoding", len(texts)) as show:
        vectors = cached_vectors(Reader(bert), texts, lambda done: show(done, []))
    basis = Basis.of(vectors)
    run.remember(_DESCRIPTION, bert.stored)
    run.keep_weights(bert.weights, _STAGE)
    run.keep_arrays(_BASIS, basis._asdict())
    return Encoded(vectors, basis)


def stored_encoder(stored: StoredRun) -> Callable[[Sequence[str]], Encoded]:
    reader = Reader(Pretrained.restore(stored.recall(_DESCRIPTION), stored.weights(_STAGE)))
    basis = Basis(**stored.arrays(_BASIS))

    def encode(texts: Sequence[str]) -> Encoded:
        vectors, cut = reader.embed(texts)
        warn_of_cuts(cut, len(texts), reader.longest_embedded, remedy=" for the encoder")
        return Encoded(vectors, basis)

    return encode
