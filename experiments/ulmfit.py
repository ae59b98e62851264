"""Classify from few labels: pretrain a language model, tune it on your texts, then fine-tune.

    python launch.py --experiment ulmfit --data reviews.csv --out runs/reviews

docs/language_model.md has the method and the benchmark figures.
"""

import hashlib
import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import PyTree
from tyro.conf import Suppress

from wordlab.experiments.harness.launch import launch
from wordlab.experiments.harness.predict import stored_run
from wordlab.research.algorithms.gradient_descent import gradient_descent
from wordlab.research.algorithms.optimizers import scheduled
from wordlab.research.algorithms.transfer import LAYER_FACTOR, fine_tuning
from wordlab.research.data.datasets.documents import Document
from wordlab.research.data.datasets.splits import Labelled, training_texts, with_few_labels
from wordlab.research.data.io.frames import as_texts, label_frame, score_frame
from wordlab.research.data.text.batching import Buckets, with_labels
from wordlab.research.data.text.vocabulary import UNKNOWN
from wordlab.research.errors import DivergedError, InputError
from wordlab.research.reporting.page import Picture, Section
from wordlab.research.runs.classifiers import (
    HeldOut,
    LabelledConfig,
    Scores,
    classifier_outcome,
    warn_if_trained_on_data,
)
from wordlab.research.runs.config import Count, NonNegative, Positive, Share, flag
from wordlab.research.runs.presets import traits_of
from wordlab.research.runs.requests import TextRequest
from wordlab.research.runs.run import Outcome, Result, Run
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.language.classifier import PoolingClassifier
from wordlab.research.tasks.language.classifier_training import (
    encode,
    initial_weights,
    layer_depth,
    pooling_loss,
    probabilities,
)
from wordlab.research.tasks.language.stages import (
    WORDS,
    LanguageConfig,
    fit_language_model,
    loss_curve,
)
from wordlab.research.tasks.language.streams import END, Stream, Streams, Words
from wordlab.research.tasks.language.training import unigram_start, with_new_words
from wordlab.research.train.checkpoint import digest
from wordlab.research.train.job import Fitted, Settings
from wordlab.research.train.precision import compute_dtype
from wordlab.research.train.stopping import Stopping, best_accuracy

log = logging.getLogger(__name__)

PRETRAINING, TUNING, CLASSIFIER, SCRATCH = "pretraining", "tuning", "classifier", "scratch"
SHAPE = "shape.json"
TUNED: dict[str, dict[str, Any]] = {
    "wikipedia_topics": {"width": 48, "layers": 1, "max_vocabulary": 5000, "candidates": 512}
    | {"pretrain_epochs": 0.5, "tune_epochs": 4, "language_rate": 2e-2}
    | {"epochs": 6, "learning_rate": 3e-2, "classifier_dropout": 0.1, "scratch_rate": 5e-3},
    "imdb": {"width": 256, "layers": 1, "tune_epochs": 1.5, "candidates": 1024, "batch_size": 64}
    | {"dropout": 0.05, "weight_dropout": 0.1, "embedding_dropout": 0.02},
}
_INHERITED = ("width", "hidden_size", "layers", "tokenizer", "lowercase")
_TEXTS_A_STEP = 16
_SHORTEST_EPOCH = 20


@dataclass(frozen=True, kw_only=True)
class Config(LabelledConfig, LanguageConfig):
    SOURCES: ClassVar[tuple[str, ...]] = ("data", "corpus", "language_model")
    WHEN_ABSENT: ClassVar[Mapping[str, Any]] = {"corpus_version": 1}

    preset: Literal["wikipedia_topics", "imdb", "none"] | None = None
    """The defaults that --data of that name brings. A file gets the one that suits it, if any."""
    corpus: str = "wikipedia"
    """General text to pretrain on, in the language of --data."""
    corpus_version: Annotated[Literal[1, 2], Suppress] = 2
    """No flag. In version 1 the language model read the classifier's validation texts."""
    language_model: str | None = None
    """A finished language_model or ulmfit run to start from, in place of pretraining."""
    labels: Count | None = None
    """Keep this many labels, those of validation included. Each seed draws its own."""
    validation_share: HeldOut = 0.2
    """The share of each class held out for early stopping, where the data has no such split."""
    pretrain_epochs: Positive = 2
    """Passes over --corpus; it may be a fraction."""
    tune_epochs: NonNegative = 4
    """Passes of the language model over the texts of --data, unlabelled ones included."""
    language_rate: Positive = 6e-3
    """The language model's peak rate."""
    epochs: Count = 8
    """The classifier's passes over the labelled texts; an epoch has at least 20 steps."""
    learning_rate: Positive = 2e-2
    """The classifier's peak rate, in its top layer."""
    classifier_dropout: Share = 0.3
    """--dropout, for the classifier."""
    discriminative: bool = True
    """Whether each layer's rate is that of the layer above, over 2.6."""
    slanted: bool = True
    """Whether the rate climbs briefly and then falls, or stays at its peak."""
    unfreezing: bool = True
    """Whether the classifier trains only its head at first, and one more layer each epoch."""
    scratch: bool = True
    """Whether the same classifier is also trained from random weights, for comparison."""
    scratch_rate: Positive = 1e-3
    """The peak rate of that comparison, in every layer."""

    def suited_preset(self) -> str | None:
        data = traits_of(self.source().streamed())
        return "imdb" if data.words >= 5_000_000 else None

    def tuned(self) -> Mapping[str, Any]:
        return {**super().tuned(), **TUNED.get(self.preset or self.data, {})}


TINY = Config(
    width=4, max_vocabulary=100, candidates=32, pretrain_epochs=0.1, tune_epochs=0.1, epochs=2,
    corpus="wikipedia_topics", labels=14, scratch=False,
)  # fmt: skip


def run(config: Config) -> Result:
    """Train, or go on training, and write the run folder."""
    return launch(config, _read, _train)


class _LanguageModel(NamedTuple):
    words: Words
    weights: PyTree


@dataclass(frozen=True)
class _Data:
    labelled: Labelled
    shape: dict[str, Any]
    """The settings that a starting run decides."""
    general: Streams | _LanguageModel
    target: Streams

    @property
    def fingerprint(self) -> str:
        general = self.general
        start = general.fingerprint if isinstance(general, Streams) else digest(general.weights)
        parts = self.labelled.fingerprint, self.target.fingerprint, start
        return hashlib.sha256("".join(parts).encode()).hexdigest()


def _starting_run(config: Config) -> tuple[dict[str, Any], _LanguageModel]:
    stored = stored_run(str(config.language_model))
    kind = stored.config.experiment
    if kind == "ulmfit":
        shape, weights = stored.recall(SHAPE), stored.weights(TUNING)
    elif kind == "language_model" and stored.config.model == "lstm":
        shape = {name: getattr(stored.config, name) for name in _INHERITED}
        weights = stored.weights()
    else:
        kind = "Transformer" if kind == "language_model" else kind
        raise InputError(
            f"{config.language_model} is a {kind} run. --language-model takes a language_model run"
            " with --model lstm, or a ulmfit run."
        )
    warn_if_trained_on_data(config, stored.config.settings(), "--language-model")
    for name, value in config.chosen().items():
        if shape.get(name, value) != value:
            raise InputError(
                f"{config.language_model} has {flag(name)} {shape[name]}. Leave it out."
            )
    return shape, _LanguageModel(Words(**stored.recall(WORDS)), weights)


def _read(config: Config) -> _Data:
    documents = list(config.source().documents(labelled=True))
    data = config.split(documents, reads_unlabelled=True)
    known = len(data.train.texts) + len(data.validation.texts)
    if config.labels and not len(data.classes) <= config.labels <= known:
        raise InputError(
            f"--labels {config.labels} must be at least the number of classes, {len(data.classes)},"
            f" and at most that of the labels outside the test set, {known:,}."
        )
    if config.labels == len(data.classes):
        log.warning("With one label a class, the training texts also serve for validation.")

    held_out = data.test.texts
    if config.corpus_version > 1 and not config.labels:
        held_out = [*held_out, *data.validation.texts]

    def streams(own: Config, documents: Iterable[Document], name: str) -> Streams:
        texts = training_texts(documents, held_out, config.split_version)
        return own.streams(map(Document, texts), ["validation"], name)

    general: Streams | _LanguageModel
    if config.language_model:
        shape, general = _starting_run(config)
    else:
        shape = {name: getattr(config, name) for name in _INHERITED}
        source = replace(config.source(), name=config.corpus)
        general = streams(config, source.documents(), config.corpus)
    target = streams(replace(config, **shape), documents, config.data)

    tokens = target.splits["train"]
    strange = (target.words.ids_in(general.words) < 0) | (np.arange(len(target.words)) == UNKNOWN)
    if (share := strange[tokens[tokens != END]].mean()) > 0.5:
        log.warning(
            "%.0f%% of the tokens of %s are unknown to the pretrained model, so pretraining helps"
            " little. Give --corpus some text in the same language.", 100 * share, config.data,
        )  # fmt: skip
    return _Data(data, shape, general, target)


def _language_model(config: Config, data: _Data, run: Run) -> tuple[_LanguageModel, list[Picture]]:
    """All seeds share it, so it follows the data seed."""
    general, target, pictures = data.general, data.target, []
    factor = LAYER_FACTOR if config.discriminative else 1
    hyper = {"learning_rate": config.language_rate, "layer_factor": factor, "thaw_every": 0}
    fit = partial(fit_language_model, config, run, hyper=hyper, seeds=[config.data_seed])
    if isinstance(general, Streams):
        size = len(general.words)
        fitted = fit(
            config.lstm(size), general, unigram_start(general.splits["train"], size),
            config.pretrain_epochs, optimizer=partial(scheduled, name=config.optimizer, b2=0.99),
            stage=PRETRAINING,
        )  # fmt: skip
        pictures.append(loss_curve(fitted.history, f"Pretraining on {config.corpus}."))
        general = _LanguageModel(general.words, fitted.weights[0])
    if not config.tune_epochs:
        run.keep_weights(general.weights, TUNING)
        return general, pictures

    depth = layer_depth(config.layers, under_head=False)
    optimizer = partial(fine_tuning, depth=depth, slanted=config.slanted, name=config.optimizer)
    start = with_new_words(general.weights, target.words.ids_in(general.words))
    network = config.lstm(len(target.words))
    fitted = fit(network, target, start, config.tune_epochs, optimizer=optimizer, stage=TUNING)
    perplexity = math.exp(fitted.kept_records()[0]["validation_loss"])
    caption = f"Tuning on {config.data}, to a perplexity of {perplexity:.1f}."
    return _LanguageModel(target.words, fitted.weights[0]), [
        *pictures,
        loss_curve(fitted.history, caption),
    ]


def _classifier(
    config: Config,
    run: Run,
    data: Labelled,
    start: _LanguageModel,
    test: list[Stream],
    seed: int,
    stage: str,
) -> tuple[Fitted, Scores]:
    """From scratch, nothing is there to be forgotten, so every layer trains at the full rate."""
    network = PoolingClassifier(config.lstm(len(start.words)), len(data.classes))
    train, validation = (encode(start.words, part.texts) for part in (data.train, data.validation))
    batches = Buckets(train, _TEXTS_A_STEP, config.data_seed, one_shape=True)
    epoch = len(batches) * -(-_SHORTEST_EPOCH // len(batches))
    pretrained = stage == CLASSIFIER
    hyper = {
        "learning_rate": config.learning_rate if pretrained else config.scratch_rate,
        "dropout": config.classifier_dropout,
        "layer_factor": LAYER_FACTOR if pretrained and config.discriminative else 1,
        "thaw_every": epoch if pretrained and config.unfreezing else 0,
    }
    settings = Settings(
        steps=config.epochs * epoch,
        evaluate_every=epoch,
        hyper=config.hyper() | hyper,
        validation=[
            with_labels(batch, data.validation.labels)
            for batch in Buckets(validation, _TEXTS_A_STEP, one_shape=True).in_order()
        ],
        stopping=Stopping(best_accuracy),
    )
    depth = layer_depth(config.layers, under_head=True)
    optimizer = fine_tuning(
        settings.steps, depth, config.slanted or not pretrained, config.optimizer
    )
    fitted = run.fit(
        gradient_descent(
            partial(initial_weights, network),
            pooling_loss(network, compute_dtype(config.precision)),
            optimizer,
        ),
        lambda seed, step: with_labels(batches.at(seed, step), data.train.labels),
        start.weights if pretrained else None,
        settings,
        stage if seed == config.seed else f"seed_{seed}/{stage}",
        [seed],
    )
    return fitted, probabilities(network, fitted.weights[0], test)


def _train(config: Config, given: _Data, run: Run) -> Outcome:
    config = replace(config, **run.remember(SHAPE, lambda: given.shape))
    start, pictures = _language_model(config, given, run)
    run.remember(WORDS, lambda: asdict(start.words))
    test = encode(start.words, given.labelled.test.texts)
    samples, fits, tested, scratch = [], [], [], []
    for seed in run.seeds:
        data = given.labelled
        if config.labels:
            rng = np.random.default_rng([config.data_seed, seed])
            data = with_few_labels(
                data, config.labels, config.validation_share, rng, config.split_version
            )
        try:
            stages = [SCRATCH] * config.scratch + [CLASSIFIER]
            *plain, (fitted, scores) = (
                _classifier(config, run, data, start, test, seed, stage) for stage in stages
            )
        except DivergedError as error:
            if seed == config.seed:  # the one that predicts
                raise
            run.fail(error.failures)
            continue
        scratch += [own for _, own in plain]
        samples.append(data)
        fits.append(fitted)
        tested.append(scores)
    run.remember("classes.json", lambda: given.labelled.classes)
    read = "no test text of --data, and no validation text."
    if config.labels or config.corpus_version == 1:
        read = (
            "no test text of --data. It did read the validation texts, without their labels, so"
            " the validation accuracy may be a little high."
        )
    about = f"In this run, the language model read {read}"
    earlier = [Section("Language model", [about, *pictures])] if pictures else []
    few_labels = bool(config.labels)
    distinct = samples if few_labels else [given.labelled]
    return classifier_outcome(
        "ULMFiT", config, distinct, fits, tested, earlier, scratch, few_labels
    )


class Model:
    """A trained classifier, as `load` gives it."""

    Request = TextRequest

    def __init__(self, stored: StoredRun) -> None:
        self._config: Config = replace(stored.config, **stored.recall(SHAPE))
        self.classes: list[str] = stored.recall("classes.json")
        self._words, self._weights = Words(**stored.recall(WORDS)), stored.weights(CLASSIFIER)

    def predict_proba(self, texts: Iterable[str]) -> pd.DataFrame:
        """A row for each text, a column for each class. An empty text's row is NaN."""
        encoded = encode(self._words, as_texts(texts))
        if strange := sum(len(ids) > 1 and bool((ids <= END).all()) for ids in encoded):
            log.warning("%d text(s) have no known word, so their labels are guesses.", strange)
        network = PoolingClassifier(self._config.lstm(len(self._words)), len(self.classes))
        scores = probabilities(network, self._weights, encoded)
        return score_frame(scores, self.classes, [len(ids) == 1 for ids in encoded], texts)

    def predict(self, texts: Iterable[str]) -> pd.DataFrame:
        """`predicted_label` and `confidence` for each text, in order."""
        return label_frame(self.predict_proba(texts))

    def answer(self, request: TextRequest) -> None:
        request.label(self._config, self.predict)
