"""The text classifier from end to end: reading its inputs, training, and predicting."""

import hashlib
import json
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from flax import linen as nn

from wordlab.research.algorithms.gradient_descent import gradient_descent
from wordlab.research.algorithms.optimizers import scheduled
from wordlab.research.data.datasets.splits import Labelled
from wordlab.research.data.io.frames import as_texts, label_frame, score_frame
from wordlab.research.data.text.batching import Buckets, Tokens, with_labels
from wordlab.research.data.text.tokens import normalize, tokenize
from wordlab.research.data.text.vocabulary import UNKNOWN, Vocabulary, most_common
from wordlab.research.errors import InputError
from wordlab.research.files import user_path
from wordlab.research.models.convolution import TextCNN
from wordlab.research.models.recurrent import Recurrent
from wordlab.research.runs.requests import TextRequest
from wordlab.research.runs.run import Outcome, Run
from wordlab.research.runs.stored import StoredRun
from wordlab.research.runs.transformer_checks import require_heads
from wordlab.research.tasks.classification.config import NeuralClassifierConfig
from wordlab.research.tasks.classification.network import NeuralClassifier, ProjectedTransformer
from wordlab.research.tasks.classification.outcome import (
    classifier_outcome,
    warn_if_trained_on_data,
)
from wordlab.research.tasks.classification.spelling import CUES, SPELLING_IDS, spelling_ids
from wordlab.research.tasks.classification.training import (
    classifier_loss,
    initial_weights,
    probabilities,
)
from wordlab.research.tasks.embeddings.formats.vectors import WordVectors, read_vectors
from wordlab.research.train.job import Settings
from wordlab.research.train.precision import compute_dtype
from wordlab.research.train.stopping import Stopping, best_accuracy

log = logging.getLogger(__name__)

EMBEDDING_SIZE = 128
HEADS = 4
SHORTEST_EPOCH = 50
"""Steps. A small training set is passed several times in an epoch, or it would learn too little."""


@dataclass(frozen=True)
class ClassifierInputs:
    labelled: Labelled
    words: list[str]
    vectors: WordVectors | None

    @property
    def fingerprint(self) -> str:
        if self.vectors is None:
            return self.labelled.fingerprint
        named = ascii((self.labelled.fingerprint, self.vectors.words)).encode()
        return hashlib.sha256(named + self.vectors.vectors.tobytes()).hexdigest()


def read_inputs(config: NeuralClassifierConfig) -> ClassifierInputs:
    data = config.split(config.source().documents(labelled=True))
    tokens = (tokenize(text, config.lowercase)[: config.max_length] for text in data.train.texts)
    if not (words := most_common(tokens, config.min_count, config.max_vocabulary)):
        raise InputError(f"No word occurs {config.min_count} times in training. Lower --min-count.")
    return (
        _with_vectors(config, data, words)
        if config.vectors
        else ClassifierInputs(data, words, None)
    )


def _with_vectors(
    config: NeuralClassifierConfig, data: Labelled, words: list[str]
) -> ClassifierInputs:
    """The file's commonest words fill the vocabulary up, so that new texts may use them."""
    spelling = partial(normalize, lowercase=config.lowercase)
    found = read_vectors(
        str(config.vectors), words, spelling, config.max_vocabulary, config.subword_version
    )
    if (saved := user_path(str(config.vectors)) / "config.json").is_file():
        with suppress(ValueError, KeyError, TypeError):  # only the vectors' file has to be whole
            earlier = dict(json.loads(saved.read_bytes())["settings"])
            warn_if_trained_on_data(config, earlier, "--vectors")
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
    return ClassifierInputs(
        data, [*dict.fromkeys([*words, *further])][: config.max_vocabulary], found
    )


def _network(
    config: NeuralClassifierConfig, words: int, size: int, classes: Sequence[str]
) -> NeuralClassifier:
    encoder: nn.Module
    if config.model == "cnn":
        encoder = TextCNN(config.hidden_size, config.filter_sizes, config.layers)
    elif config.model == "transformer":
        require_heads(config.hidden_size, HEADS, config.positions, "--hidden-size")
        encoder = ProjectedTransformer(config.hidden_size, HEADS, config.layers, config.positions)
    else:
        encoder = Recurrent(config.model, config.hidden_size, config.layers, config.bidirectional)
    return NeuralClassifier(encoder, words, SPELLING_IDS, size, len(classes), config.pooling)


def _encode(
    config: NeuralClassifierConfig, vocabulary: Vocabulary, texts: Sequence[str], kind: str
) -> list[Tokens]:
    sequences, cut = [], 0
    for text in texts:
        tokens = tokenize(text, config.lowercase)
        cut += len(tokens) > config.max_length
        tokens = tokens[: config.max_length]
        cues = np.array(list(map(spelling_ids, tokens)), np.int32).reshape(-1, CUES)
        sequences.append(np.column_stack([vocabulary.lookup(tokens), cues]))
    if cut:
        message = "%d of %d %s texts were cut to their first %d tokens (--max-length)."
        log.warning(message, cut, len(texts), kind, config.max_length)
    return sequences


def train_classifier(config: NeuralClassifierConfig, inputs: ClassifierInputs, run: Run) -> Outcome:
    data = inputs.labelled
    names = run.remember(
        "vocabulary.json", lambda: {"classes": data.classes, "words": inputs.words}
    )
    vocabulary = Vocabulary.of_words(names["words"])
    start = vocabulary.table(*inputs.vectors) if inputs.vectors else None
    size = (config.embedding_size or EMBEDDING_SIZE) if start is None else start.shape[1]
    network = _network(config, len(vocabulary), size, data.classes)
    train = _encode(config, vocabulary, data.train.texts, "training")
    validation = _encode(config, vocabulary, data.validation.texts, "validation")
    test = _encode(config, vocabulary, data.test.texts, "test")

    batches = Buckets(train, config.batch_size, config.data_seed)
    epoch = len(batches) * -(-SHORTEST_EPOCH // len(batches))
    settings = Settings(
        steps=config.epochs * epoch,
        evaluate_every=epoch,
        hyper={
            "learning_rate": config.learning_rate,
            "weight_decay": config.weight_decay,
            "dropout": config.dropout,
            "word_dropout": config.word_dropout,
        },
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


class ClassifierModel:
    """A trained classifier, as `load` gives it."""

    Request = TextRequest

    def __init__(self, stored: StoredRun[NeuralClassifierConfig]) -> None:
        names = stored.recall("vocabulary.json")
        self.classes: list[str] = names["classes"]
        self._config = stored.config
        self._vocabulary = Vocabulary.of_words(names["words"])
        self._weights = stored.weights()
        words, size = self._weights["embed"]["embedding"].shape
        self.module = _network(self._config, words, size, self.classes)
        self.variables = {"params": self._weights}

    def predict_proba(self, texts: Iterable[str]) -> pd.DataFrame:
        """A row for each text, a column for each class. An empty text's row is NaN."""
        sequences = _encode(self._config, self._vocabulary, as_texts(texts), "input")
        scores = probabilities(self.module, self._weights, sequences)
        empty = [not len(tokens) for tokens in sequences]
        unknown = sum(bool((tokens[:, 0] == UNKNOWN).all()) for tokens in sequences)
        if guessed := unknown - sum(empty):
            log.warning("%d text(s) have no known word, so their labels are guesses.", guessed)
        return score_frame(scores, self.classes, empty, texts)

    def predict(self, texts: Iterable[str]) -> pd.DataFrame:
        """`predicted_label` and `confidence` for each text, in order."""
        return label_frame(self.predict_proba(texts))

    def answer(self, request: TextRequest) -> None:
        request.label(self._config, self.predict)
