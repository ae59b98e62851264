"""Classify texts with a TextCNN, an LSTM, a GRU or a Transformer, trained on labels.

    python launch.py --experiment text_classifier --data reviews.csv --out runs/reviews

docs/text_classifier.md has the method and the benchmark figures.
"""

import hashlib
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pandas as pd
from flax import linen as nn
from pydantic import Field

from wordlab.experiments.harness.launch import launch
from wordlab.research.algorithms.gradient_descent import gradient_descent
from wordlab.research.algorithms.optimizers import scheduled
from wordlab.research.data.datasets.splits import Labelled
from wordlab.research.data.io.frames import as_texts, label_frame, score_frame
from wordlab.research.data.text.batching import Buckets, Tokens, with_labels
from wordlab.research.data.text.tokens import normalize, tokenize
from wordlab.research.data.text.vocabulary import UNKNOWN, Vocabulary, commonest
from wordlab.research.errors import InputError
from wordlab.research.models.convolution import TextCNN
from wordlab.research.models.positions import PositionName
from wordlab.research.models.recurrent import Recurrent
from wordlab.research.runs.classifiers import LabelledConfig, classifier_outcome
from wordlab.research.runs.config import Count, NonNegative, OptimizerName, Positive, Share
from wordlab.research.runs.requests import TextRequest
from wordlab.research.runs.run import Outcome, Result, Run
from wordlab.research.runs.stored import StoredRun
from wordlab.research.runs.transformers import require_heads, warn_of_unused_positions
from wordlab.research.tasks.classification.network import ProjectedTransformer, TextClassifier
from wordlab.research.tasks.classification.spelling import CUES, SPELLING_IDS, spelling_ids
from wordlab.research.tasks.classification.training import (
    classifier_loss,
    initial_weights,
    probabilities,
)
from wordlab.research.tasks.embeddings.vector_files import WordVectors, read_vectors
from wordlab.research.train.job import Settings
from wordlab.research.train.precision import compute_dtype
from wordlab.research.train.stopping import Stopping, best_accuracy

log = logging.getLogger(__name__)

EMBEDDING_SIZE = 128
HEADS = 4
SHORTEST_EPOCH = 50
"""Steps. A small training set is passed several times in an epoch, or it would learn too little."""

TUNED: dict[str, dict[str, Any]] = {
    "trec": {"lowercase": False, "min_count": 2, "word_dropout": 0.05, "epochs": 8}
    | {"pooling": "attention", "filter_sizes": (1, 2, 3, 4, 5)},
    "sst2": {"model": "lstm", "word_dropout": 0.3, "epochs": 5},
}


@dataclass(frozen=True, kw_only=True)
class Config(LabelledConfig):
    SOURCES: ClassVar[tuple[str, ...]] = ("data", "vectors")

    preset: Literal["trec", "sst2"] | None = None
    """The defaults that --data of that name brings, for any data."""
    model: Literal["cnn", "lstm", "gru", "transformer"] = "cnn"
    """The encoder."""
    pooling: Literal["max_mean", "attention"] = "max_mean"
    """How the encoder's features are summed up over a text."""
    vectors: str | None = None
    """Word vectors to start from: a word2vec run, or a word2vec or GloVe file."""
    embedding_size: Count | None = None
    """The width of a word vector; by default 128, or that of --vectors."""
    hidden_size: Count = 128
    """Units in each direction of an LSTM or GRU; filters of each size in the CNN; the width of
    the Transformer, which has four heads."""
    layers: Count = 1
    """How many layers the encoder stacks."""
    bidirectional: bool = True
    """Whether an LSTM or GRU also reads backwards."""
    positions: PositionName = "sinusoidal"
    """How the Transformer learns of word order: added waves, or rotated queries and keys."""
    filter_sizes: Annotated[tuple[Count, ...], Field(min_length=1)] = (1, 2, 3)
    """How many words the CNN's filters span."""
    lowercase: bool = True
    """Whether letter case is ignored."""
    min_count: Count = 1
    """A word seen less often than this in training is unknown."""
    max_vocabulary: Count = 30_000
    """Only this many of the commonest words are known."""
    max_length: Count = 512
    """A longer text is cut to this many tokens, and counted."""
    epochs: Count = 10
    """The most passes over the training set; an epoch has at least 50 steps."""
    patience: Count = 4
    """Stop after this many epochs without a better validation result."""
    batch_size: Count = 32
    """Texts in a step."""
    learning_rate: Positive = 3e-3
    """The peak rate."""
    optimizer: OptimizerName = "adamw"
    """One of optax's by name, such as adamw, lion, muon, adafactor or sgd."""
    weight_decay: NonNegative = 0.01
    """For an optimiser that has one."""
    dropout: Share = 0.5
    """The share of features dropped in training."""
    word_dropout: Share = 0.2
    """The share of words replaced by the unknown word in training."""

    def tuned(self) -> Mapping[str, Any]:
        return TUNED.get(self.preset or self.data, {})


TINY = Config(embedding_size=4, hidden_size=4, max_vocabulary=200, max_length=16, epochs=2)


def run(config: Config) -> Result:
    """Train, or go on training, and write the run folder."""
    warn_of_unused_positions(config.model, config.positions)
    return launch(config, _read, _train)


@dataclass(frozen=True)
class _Data:
    labelled: Labelled
    words: list[str]
    vectors: WordVectors | None

    @property
    def fingerprint(self) -> str:
        if self.vectors is None:
            return self.labelled.fingerprint
        named = ascii((self.labelled.fingerprint, self.vectors.words)).encode()
        return hashlib.sha256(named + self.vectors.vectors.tobytes()).hexdigest()


def _read(config: Config) -> _Data:
    data = config.split(config.source().documents(labelled=True))
    tokens = (tokenize(text, config.lowercase)[: config.max_length] for text in data.train.texts)
    if not (words := commonest(tokens, config.min_count, config.max_vocabulary)):
        raise InputError(f"No word occurs {config.min_count} times in training. Lower --min-count.")
    return _with_vectors(config, data, words) if config.vectors else _Data(data, words, None)


def _with_vectors(config: Config, data: Labelled, words: list[str]) -> _Data:
    """The file's commonest words fill the vocabulary up, so that new texts may use them."""
    spelling = partial(normalize, lowercase=config.lowercase)
    found = read_vectors(str(config.vectors), words, spelling, first=config.max_vocabulary)
    if config.embedding_size not in (None, size := found.vectors.shape[1]):
        raise InputError(
            f"{config.vectors} has vectors of size {size}. Leave out --embedding-size."
        )
    if not (shared := len(set(words).intersection(found.words))):
        raise InputError(
            f"{config.vectors} has none of the {len(words):,} training words. Check its language."
        )
    log.info("%d of the %d training words start from --vectors.", shared, len(words))
    further = (word for word in found.words if tokenize(word, config.lowercase) == [word])
    return _Data(data, [*dict.fromkeys([*words, *further])][: config.max_vocabulary], found)


def _network(config: Config, words: int, size: int, classes: Sequence[str]) -> TextClassifier:
    encoder: nn.Module
    if config.model == "cnn":
        encoder = TextCNN(config.hidden_size, config.filter_sizes, config.layers)
    elif config.model == "transformer":
        require_heads(config.hidden_size, HEADS, config.positions, "--hidden-size")
        encoder = ProjectedTransformer(config.hidden_size, HEADS, config.layers, config.positions)
    else:
        encoder = Recurrent(config.model, config.hidden_size, config.layers, config.bidirectional)
    return TextClassifier(encoder, words, SPELLING_IDS, size, len(classes), config.pooling)


def _encode(
    config: Config, vocabulary: Vocabulary, texts: Sequence[str], kind: str
) -> list[Tokens]:
    sequences, cut = [], 0
    for text in texts:
        tokens = tokenize(text, config.lowercase)
        cut += len(tokens) > config.max_length
        tokens = tokens[: config.max_length]
        cues = np.array(list(map(spelling_ids, tokens)), np.int32).reshape(-1, CUES)
        sequences.append(np.column_stack([vocabulary.encode(tokens), cues]))
    if cut:
        message = "%d of %d %s texts were cut to their first %d tokens (--max-length)."
        log.warning(message, cut, len(texts), kind, config.max_length)
    return sequences


def _train(config: Config, given: _Data, run: Run) -> Outcome:
    data = given.labelled
    names = run.remember("vocabulary.json", lambda: {"classes": data.classes, "words": given.words})
    vocabulary = Vocabulary(names["words"])
    start = vocabulary.table(*given.vectors) if given.vectors else None
    size = (config.embedding_size or EMBEDDING_SIZE) if start is None else start.shape[1]
    network = _network(config, len(vocabulary), size, data.classes)
    train = _encode(config, vocabulary, data.train.texts, "training")
    validation = _encode(config, vocabulary, data.validation.texts, "validation")
    test = _encode(config, vocabulary, data.test.texts, "test")

    batches = Buckets(train, config.batch_size, config.data_seed)
    epoch = len(batches) * -(-SHORTEST_EPOCH // len(batches))
    hyper = ("learning_rate", "weight_decay", "dropout", "word_dropout")
    settings = Settings(
        steps=config.epochs * epoch,
        evaluate_every=epoch,
        hyper={name: getattr(config, name) for name in hyper},
        validation=[
            with_labels(batch, data.validation.labels)
            for batch in Buckets(validation, config.batch_size).in_order()
        ],
        stopping=Stopping(best_accuracy, config.patience),
        vectorize=config.model == "cnn",
    )
    algorithm = gradient_descent(
        partial(initial_weights, network),
        classifier_loss(network, compute_dtype(config.precision)),
        scheduled(settings.steps, name=config.optimizer),
    )
    fitted = run.fit(
        algorithm,
        lambda seed, step: with_labels(batches.at(seed, step), data.train.labels),
        start,
        settings,
    )
    tested = [probabilities(network, weights, test) for weights in fitted.weights]
    return classifier_outcome(f"wordlab {config.model.upper()}", config, [data], [fitted], tested)


class Model:
    """A trained classifier, as `load` gives it."""

    Request = TextRequest

    def __init__(self, stored: StoredRun) -> None:
        names = stored.recall("vocabulary.json")
        self.classes: list[str] = names["classes"]
        self._config: Config = stored.config
        self._vocabulary = Vocabulary(names["words"])
        self._weights = stored.weights()
        words, size = self._weights["embed"]["embedding"].shape
        self._network = _network(self._config, words, size, self.classes)

    def predict_proba(self, texts: Iterable[str]) -> pd.DataFrame:
        """A row for each text, a column for each class. An empty text's row is NaN."""
        sequences = _encode(self._config, self._vocabulary, as_texts(texts), "input")
        scores = probabilities(self._network, self._weights, sequences)
        empty = [not len(tokens) for tokens in sequences]
        unknown = sum(bool((tokens[:, 0] == UNKNOWN).all()) for tokens in sequences)
        if strange := unknown - sum(empty):
            log.warning("%d text(s) have no known word, so their labels are guesses.", strange)
        return score_frame(scores, self.classes, empty, texts)

    def predict(self, texts: Iterable[str]) -> pd.DataFrame:
        """`predicted_label` and `confidence` for each text, in order."""
        return label_frame(self.predict_proba(texts))

    def answer(self, request: TextRequest) -> None:
        request.label(self._config, self.predict)
