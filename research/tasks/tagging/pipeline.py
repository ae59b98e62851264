"""A tagger's run: reading its sentences, training, and testing."""

import hashlib
from dataclasses import dataclass
from functools import partial

from wordlab.research.algorithms.gradient_descent import gradient_descent
from wordlab.research.algorithms.optimizers import scheduled
from wordlab.research.runs.run import Outcome, Run
from wordlab.research.tasks.pretrained.encoder import load_checkpoint
from wordlab.research.tasks.pretrained.losses import default_learning_rate
from wordlab.research.tasks.tagging.batches import TaggedBatches
from wordlab.research.tasks.tagging.config import TaggerConfig
from wordlab.research.tasks.tagging.corpus import Sentence, TaggedCorpus, with_some_joined
from wordlab.research.tasks.tagging.inputs import PieceReader, SentenceReader, WordReader
from wordlab.research.tasks.tagging.model import build_network, store
from wordlab.research.tasks.tagging.report import tagger_outcome
from wordlab.research.tasks.tagging.training import (
    EVALUATION_TOKENS,
    best_f1,
    find_entities,
    initial_weights,
    tagging_loss,
)
from wordlab.research.train.job import Settings
from wordlab.research.train.precision import compute_dtype

_BILSTM_RATE = 0.01
_SHORTEST_EPOCH = 50
"""Steps. A small training set is passed several times in an epoch, or it would learn too little."""


@dataclass(frozen=True)
class TaggerInputs:
    corpus: TaggedCorpus
    reader: SentenceReader
    fingerprint: str


def read_inputs(config: TaggerConfig) -> TaggerInputs:
    corpus = config.corpus()
    reader: SentenceReader
    if config.encoder:
        reader = PieceReader(load_checkpoint(config.encoder).without_heads(), config.max_length)
    else:
        words = [sentence.words for sentence in corpus.train]
        reader = WordReader.learn(
            words, config.max_length, config.vectors, config.max_vectors, config.subword_version
        )
    both = corpus.fingerprint + reader.fingerprint
    return TaggerInputs(corpus, reader, hashlib.sha256(both.encode()).hexdigest())


def train_tagger(config: TaggerConfig, data: TaggerInputs, run: Run) -> Outcome:
    corpus, reader, tag_set = data.corpus, data.reader, data.corpus.tag_set
    network = build_network(config, reader, tag_set)
    start, rate = None, _BILSTM_RATE
    if isinstance(reader, PieceReader):
        start = reader.checkpoint.variables["params"]
        rate = default_learning_rate(reader.checkpoint.module.config.width)

    def batches(part: list[Sentence], tokens: int) -> TaggedBatches:
        tags = [tag_set.encode(entities, len(words)) for words, entities in part]
        return TaggedBatches(reader, [words for words, _ in part], tokens, tags, config.data_seed)

    train = batches(with_some_joined(corpus.train), config.batch_tokens)
    epoch = len(train) * -(-_SHORTEST_EPOCH // len(train))
    steps = config.epochs * epoch
    settings = Settings(
        steps=steps,
        evaluate_every=epoch,
        hyper={
            "learning_rate": config.learning_rate or rate,
            "weight_decay": config.weight_decay,
            "dropout": config.dropout,
            "miss_cost": config.miss_cost,
        },
        validation=[batch for _, batch in batches(corpus.validation, EVALUATION_TOKENS).in_order()],
        stopping=best_f1(steps, sum(len(sentence.entities) for sentence in corpus.validation)),
    )
    algorithm = gradient_descent(
        partial(initial_weights, network, train.at(0, 0).inputs),
        tagging_loss(network, compute_dtype(config.precision)),
        scheduled(steps, matrices_only=True, name=config.optimizer),
    )
    batch_at = partial(train.at, word_dropout=config.word_dropout)
    fitted = run.fit(algorithm, batch_at, start, settings)
    store(run, corpus, reader, fitted.weights[0])
    test = [sentence.words for sentence in corpus.test]
    tested = [find_entities(network, params, reader, test) for params in fitted.weights]
    return tagger_outcome(
        f"{config.encoder or 'BiLSTM'} + CRF", config.data, corpus, fitted, tested
    )
