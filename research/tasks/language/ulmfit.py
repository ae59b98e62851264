"""ULMFiT's stages (Howard and Ruder 2018), and the classifier that they leave."""

import logging
import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pandas as pd

from wordlab.research.algorithms.gradient_descent import gradient_descent
from wordlab.research.algorithms.optimizers import scheduled
from wordlab.research.algorithms.transfer import LAYER_FACTOR, fine_tuning
from wordlab.research.data.datasets.splits import Labelled, with_few_labels
from wordlab.research.data.io.frames import as_texts, label_frame, score_frame
from wordlab.research.data.text.batching import Buckets, with_labels
from wordlab.research.data.text.vocabulary import Vocabulary
from wordlab.research.errors import DivergedError
from wordlab.research.reporting.page import Picture, Section
from wordlab.research.runs.requests import TextRequest
from wordlab.research.runs.run import Outcome, Run
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.classification.outcome import Scores, classifier_outcome
from wordlab.research.tasks.language.classifier import PoolingClassifier
from wordlab.research.tasks.language.classifier_training import (
    encode,
    initial_weights,
    layer_depth,
    pooling_loss,
    probabilities,
)
from wordlab.research.tasks.language.config import UlmfitConfig
from wordlab.research.tasks.language.stages import (
    WORDS,
    fit_language_model,
    loss_curve,
)
from wordlab.research.tasks.language.streams import END, Stream, Streams
from wordlab.research.tasks.language.training import unigram_start, with_new_words
from wordlab.research.tasks.language.ulmfit_inputs import (
    CLASSIFIER,
    PRETRAINING,
    SCRATCH,
    SHAPE,
    TUNING,
    PretrainedLM,
    UlmfitInputs,
)
from wordlab.research.train.job import Fitted, Settings
from wordlab.research.train.precision import compute_dtype
from wordlab.research.train.stopping import Stopping, best_accuracy

log = logging.getLogger(__name__)

_TEXTS_A_STEP = 16
_SHORTEST_EPOCH = 20


def _fit_language_model(
    config: UlmfitConfig, data: UlmfitInputs, run: Run
) -> tuple[PretrainedLM, list[Picture]]:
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
        general = PretrainedLM(general.words, fitted.weights[0])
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
    return PretrainedLM(target.words, fitted.weights[0]), [
        *pictures,
        loss_curve(fitted.history, caption),
    ]


def _fit_classifier(
    config: UlmfitConfig,
    run: Run,
    data: Labelled,
    start: PretrainedLM,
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


def train_ulmfit(config: UlmfitConfig, given: UlmfitInputs, run: Run) -> Outcome:
    config = replace(config, **run.remember(SHAPE, lambda: given.shape))
    start, pictures = _fit_language_model(config, given, run)
    run.remember(WORDS, start.words.stored)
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
                _fit_classifier(config, run, data, start, test, seed, stage) for stage in stages
            )
        except DivergedError as error:
            if seed == config.seed:  # the one that predicts
                raise
            run.fail(error.failures)
            continue
        scratch += [scratch_scores for _, scratch_scores in plain]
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


class UlmfitModel:
    """A trained classifier, as `load` gives it."""

    Request = TextRequest

    def __init__(self, stored: StoredRun[UlmfitConfig]) -> None:
        self._config = replace(stored.config, **stored.recall(SHAPE))
        self.classes: list[str] = stored.recall("classes.json")
        self._words = Vocabulary.restore(stored.recall(WORDS))
        self.module = PoolingClassifier(self._config.lstm(len(self._words)), len(self.classes))
        self.variables = {"params": jax.device_put(stored.weights(CLASSIFIER))}

    def predict_proba(self, texts: Iterable[str]) -> pd.DataFrame:
        """A row for each text, a column for each class. An empty text's row is NaN."""
        encoded = encode(self._words, as_texts(texts))
        if strange := sum(len(ids) > 1 and bool((ids <= END).all()) for ids in encoded):
            log.warning("%d text(s) have no known word, so their labels are guesses.", strange)
        scores = probabilities(self.module, self.variables["params"], encoded)
        return score_frame(scores, self.classes, [len(ids) == 1 for ids in encoded], texts)

    def predict(self, texts: Iterable[str]) -> pd.DataFrame:
        """`predicted_label` and `confidence` for each text, in order."""
        return label_frame(self.predict_proba(texts))

    def answer(self, request: TextRequest) -> None:
        request.label(self._config, self.predict)
