"""Fine-tune a BERT on texts or pairs, after loading it, pretraining it, or both.

    python launch.py --experiment bert --checkpoint google-bert/bert-base-uncased --data sst2

docs/bert.md has the guide and the benchmark figures.
"""

import hashlib
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field
from tyro.conf import Suppress

from wordlab.experiments.harness.launch import launch
from wordlab.research.algorithms.gradient_descent import Loss, gradient_descent
from wordlab.research.algorithms.optimizers import scheduled
from wordlab.research.data.datasets.splits import Labelled, training_texts
from wordlab.research.data.io.hub import EXPORT
from wordlab.research.data.text.packing import Marked, PackedBatches, in_order
from wordlab.research.errors import InputError
from wordlab.research.models.encoders.bert import BertConfig
from wordlab.research.reporting.page import Grid, Section
from wordlab.research.runs.classifiers import LabelledConfig, classifier_outcome
from wordlab.research.runs.config import Count, NonNegative, OptimizerName, Positive, Share, Whole
from wordlab.research.runs.run import Outcome, Result, Run
from wordlab.research.tasks.pretrained.checkpoints import Pretrained
from wordlab.research.tasks.pretrained.inference import Reader, warn_of_cuts
from wordlab.research.tasks.pretrained.losses import (
    class_loss,
    initial_weights,
    labelled,
    pretraining_loss,
    usual_rate,
)
from wordlab.research.tasks.pretrained.model import (
    DESCRIPTION,
    FINE_TUNING,
    PRETRAINING,
    Encoder,
    Model,
)
from wordlab.research.tasks.pretrained.pairs import columns, legible, pair_documents, training_sides
from wordlab.research.tasks.pretrained.pooling import Pooling
from wordlab.research.tasks.pretrained.pretraining import ClozeBatches, passages
from wordlab.research.tasks.pretrained.report import pretraining_section
from wordlab.research.tasks.pretrained.tokenizers import learn_wordpieces
from wordlab.research.train.job import BatchAt, Fitted, Settings
from wordlab.research.train.precision import compute_dtype
from wordlab.research.train.stopping import Stopping, best_accuracy

__all__ = ["TINY", "Config", "Model", "load_checkpoint", "run"]

log = logging.getLogger(__name__)

_PRETRAINING_STEPS = 300
_FEWEST_STEPS = 100
_SCRATCH_RATE = 3.3
"""Random weights bear this many times the rate of trained ones."""
_VALIDATION_BATCHES = 8
_HEAD_WIDTH = 32


@dataclass(frozen=True, kw_only=True)
class Config(LabelledConfig):
    SOURCES: ClassVar[tuple[str, ...]] = ("data", "corpus", "checkpoint")
    WHEN_ABSENT: ClassVar[Mapping[str, Any]] = {"corpus_version": 1}

    preset: Literal["sst2", "wikipedia_topics"] | None = None
    """The defaults that --data of that name brings, for any data."""
    checkpoint: str | None = None
    """A BERT to start from: a name on the Hugging Face hub, a folder, or a bert run."""
    pair_column: str | None = None
    """For pairs of texts, the column that holds the second."""
    corpus: str | None = None
    """Text to pretrain on; by default the training and unlabelled rows of --data."""
    corpus_version: Annotated[Literal[1, 2], Suppress] = 2
    """No flag. Version 1 kept a held-out pair from pretraining, but not its two texts."""
    pretrain_steps: Whole | None = None
    """By default 300, or none where there is a --checkpoint and no --corpus."""
    pretrain_rate: Positive | None = None
    """The peak rate of pretraining; by default it follows from the model's width."""
    pretrain_length: Annotated[int, Field(ge=16)] = 64
    """Tokens in each row of a pretraining batch."""
    epochs: Whole | None = None
    """Passes of fine-tuning; by default 3, or more to make 100 steps. 0 needs no labels."""
    learning_rate: Positive | None = None
    """The peak rate of fine-tuning; by default 3e-5 at width 768, and more for narrower models."""
    batch_size: Count = 32
    """Texts in a step of fine-tuning, on average, and rows in a step of pretraining."""
    accumulate: Count = 1
    """Take each batch in this many parts, which gives the same step in less memory."""
    warmup: Share = 0.1
    """The share of the steps in which the rate climbs. It then falls in a line to zero."""
    optimizer: OptimizerName = "adamw"
    """One of optax's by name, such as adamw, lion, muon, adafactor or sgd."""
    weight_decay: NonNegative = 0.01
    """For an optimiser that has one. AdamW spares biases and norms."""
    dropout: Share = 0.1
    """The share of features and of attention dropped in training."""
    max_length: Annotated[int, Field(ge=16)] | None = None
    """A longer text is cut to this many tokens, and counted; by default the model's limit."""
    width: Count = 64
    """Without --checkpoint: the model's width, with a head for every 32."""
    layers: Count = 2
    """Without --checkpoint: its layers."""
    vocabulary_size: Count = 2000
    """Without --checkpoint: the word pieces to learn from the corpus."""

    def tuned(self) -> Mapping[str, Any]:
        if self.data == LabelledConfig.data and self.corpus:
            return {"epochs": 0}
        name = self.preset or self.data
        if self.checkpoint:
            return {"epochs": 2} if name == "sst2" else {}
        built_in = {"learning_rate": 2e-3} if name == LabelledConfig.data else {}
        return {"max_length": 128, **built_in}

    @property
    def pretrains(self) -> int:
        """For how many steps."""
        if self.pretrain_steps is not None:
            return self.pretrain_steps
        return _PRETRAINING_STEPS if self.corpus or not self.checkpoint else 0

    def longest(self, bert: Pretrained) -> int:
        return self.max_length or bert.shape.max_length


TINY = Config(
    width=8, layers=1, vocabulary_size=200, max_length=16, pretrain_length=16, pretrain_steps=8,
    epochs=2, batch_size=32, learning_rate=0.03,
)  # fmt: skip


def run(config: Config) -> Result:
    """Train, or go on training, and write the run folder."""
    return launch(config, _read, _train)


def load_checkpoint(name: str | os.PathLike[str]) -> Encoder:
    """A BERT from the Hugging Face hub or from a folder, to embed texts and fill masks."""
    return Encoder(Pretrained.read(os.fspath(name)))


@dataclass(frozen=True)
class _Data:
    labelled: Labelled | None
    corpus: list[str]
    start: Pretrained | None

    @property
    def fingerprint(self) -> str:
        parts = [part and part.fingerprint for part in (self.labelled, self.start)]
        sha = hashlib.sha256()
        for text in (*parts, *self.corpus):
            sha.update(ascii(text).encode())
        return sha.hexdigest()


def _check(config: Config) -> None:
    if config.batch_size % config.accumulate:
        raise InputError("--accumulate must divide --batch-size.")
    if config.corpus and not config.pretrains:
        raise InputError("--corpus is for pretraining, but --pretrain-steps is 0.")
    if config.checkpoint:
        if {"width", "layers", "vocabulary_size"} & config.chosen().keys():
            raise InputError("--checkpoint sets --width, --layers and --vocabulary-size itself.")
    elif config.width % max(config.width // _HEAD_WIDTH, 1):
        raise InputError(f"--width should be a multiple of {_HEAD_WIDTH}.")
    elif config.epochs == 0 and not config.pretrains:
        raise InputError("There is nothing to do. Give --checkpoint, --pretrain-steps or --epochs.")


def _read(config: Config) -> _Data:
    _check(config)
    source, data, documents = config.source(), None, []
    if config.epochs != 0:
        pair = config.pair_column
        documents = list(pair_documents(source, pair) if pair else source.documents(labelled=True))
        data = config.split(
            documents, reads_unlabelled=bool(config.pretrains and not config.corpus)
        )
    corpus = []
    if config.pretrains or not config.checkpoint:
        if config.corpus or not data:
            documents = list(replace(source, name=config.corpus or config.data).documents())
        by_side = config.pair_column and config.corpus_version > 1
        held_out = [*data.validation.texts, *data.test.texts] if data else []
        corpus = (training_sides if by_side else training_texts)(documents, held_out)
    start = Pretrained.read(config.checkpoint) if config.checkpoint else None
    if start:
        limit = start.shape.max_length
        if max(config.longest(start), config.pretrain_length * bool(config.pretrains)) > limit:
            raise InputError(
                f"{config.checkpoint} reads at most {limit} tokens. Lower --max-length or"
                " --pretrain-length."
            )
        if config.pretrains and start.pieces.mask is None:
            raise InputError(f"{config.checkpoint} has no mask token, so it cannot be pretrained.")
    return _Data(data, corpus, start)


def _from_scratch(config: Config, corpus: list[str], classes: list[str], run: Run) -> Pretrained:
    def describe() -> dict[str, Any]:
        pieces, width = learn_wordpieces(corpus, config.vocabulary_size), config.width
        sizes = width, max(width // _HEAD_WIDTH, 1), config.layers, 4 * width
        positions = max(config.max_length or 0, config.pretrain_length)
        shape = BertConfig(len(pieces.names), *sizes, positions)
        return Pretrained(shape, pieces, Pooling(), {}, classes).stored()

    return replace(Pretrained.restore(run.remember(DESCRIPTION, describe), {}), classes=())


def _train(config: Config, given: _Data, run: Run) -> Outcome:
    data = given.labelled
    classes = data.classes if data else []
    bert = given.start or _from_scratch(config, given.corpus, classes, run)
    run.remember(DESCRIPTION, replace(bert, classes=classes).stored)
    encoded = _encode(config, bert, data) if data else []

    outcome = Outcome([{} for _ in run.seeds], [])
    if config.pretrains:
        bert, outcome = _pretrain(config, bert, given, run)
    if data:
        if config.pretrains:
            bert.export(run.folder / PRETRAINING / EXPORT)
        bert, outcome = _fine_tune(config, bert, data, encoded, run, outcome)
    elif not config.pretrains:
        run.keep_weights(bert.weights, PRETRAINING)
        sizes = bert.shape
        row = config.checkpoint, sizes.layers, sizes.width, bert.shape.vocabulary
        grid = Grid(["Checkpoint", "Layers", "Width", "Word pieces"], [row], "Nothing was trained.")
        outcome = replace(outcome, sections=[Section("Result", [grid])])
    bert.export(run.folder / EXPORT)
    return outcome


def _encode(config: Config, bert: Pretrained, data: Labelled) -> list[list[Marked]]:
    splits, limit = [], config.longest(bert)
    remedy = " (--max-length)" if config.max_length else ", the model's limit"
    for kind, part in {
        "training": data.train,
        "validation": data.validation,
        "test": data.test,
    }.items():
        texts, cut = bert.pieces.encode(columns(part.texts, bool(config.pair_column)), limit)
        warn_of_cuts(cut, len(texts), limit, kind, remedy)
        splits.append(texts)
    return splits


def _fit(
    config: Config,
    run: Run,
    bert: Pretrained,
    loss: Loss,
    rate: float,
    batch_at: BatchAt,
    settings: Settings,
    **stage: Any,
) -> Fitted:
    hyper = {"learning_rate": rate, "weight_decay": config.weight_decay, "dropout": config.dropout}
    optimizer = scheduled(settings.steps, config.warmup, matrices_only=True, name=config.optimizer)
    algorithm = gradient_descent(
        partial(initial_weights, bert.network), loss, optimizer, config.accumulate
    )
    return run.fit(algorithm, batch_at, bert.weights, replace(settings, hyper=hyper), **stage)


def _pretrain(
    config: Config, bert: Pretrained, given: _Data, run: Run
) -> tuple[Pretrained, Outcome]:
    """Before fine-tuning, one model is pretrained for all the seeds, from the data seed."""
    if given.start and "words" not in bert.weights:
        log.warning("%s has no head for masked words, so that starts at random.", config.checkpoint)
    train, held_out = passages(list(bert.pieces.cut(given.corpus)), config.data_seed)
    batches, checks = (
        ClozeBatches(part, bert.pieces, config.batch_size, config.pretrain_length)
        for part in (train, held_out)
    )
    steps = config.pretrains
    settings = Settings(
        steps=steps,
        evaluate_every=min(max(steps // 6, 4), 1000),
        validation=[checks.at(config.data_seed, n) for n in range(_VALIDATION_BATCHES)],
    )
    usual = usual_rate(bert.shape.width) * (1 if given.start else _SCRATCH_RATE)
    seeds = [config.data_seed] if given.labelled else None
    fitted = _fit(
        config, run, bert, pretraining_loss(bert.network, compute_dtype(config.precision)),
        config.pretrain_rate or usual,
        batches.at, settings, stage=PRETRAINING, seeds=seeds,
    )  # fmt: skip
    bert = replace(bert, weights=fitted.weights[0])
    members = [
        {
            "masked_word_loss": kept["validation_loss"],
            "masked_word_accuracy": kept["validation_accuracy"],
            "next_sentence_accuracy": kept["validation_next_sentence_accuracy"],
        }
        | ({"validation_loss": kept["validation_loss"]} if run.swept and not given.labelled else {})
        for kept in fitted.kept_records()
    ]
    about = (
        f"{steps:,} steps on {sum(map(len, train)):,} tokens of {config.corpus or config.data},"
        f" from {config.checkpoint or 'random weights'}. On held-out text, the model then finds"
        f" {members[0]['masked_word_accuracy']:.1%} of the hidden words."
    )
    section = pretraining_section(about, fitted.history, Reader(bert), held_out)
    return bert, Outcome(members, [section])


def _fine_tune(
    config: Config,
    bert: Pretrained,
    data: Labelled,
    encoded: list[list[Marked]],
    run: Run,
    before: Outcome,
) -> tuple[Pretrained, Outcome]:
    train, validation, test = encoded
    bert = replace(bert, classes=data.classes)
    batches = PackedBatches(train, config.batch_size, config.data_seed, config.accumulate)
    epochs = config.epochs or max(3, -(-_FEWEST_STEPS // len(batches)))
    settings = Settings(
        steps=epochs * len(batches),
        evaluate_every=len(batches) * -(-epochs // 10),
        validation=[labelled(rows, data.validation.labels) for rows in in_order(validation)],
        stopping=Stopping(best_accuracy),
    )
    fitted = _fit(
        config, run, bert, class_loss(bert.network, compute_dtype(config.precision)),
        config.learning_rate or usual_rate(bert.shape.width),
        lambda seed, step: labelled(batches.at(seed, step), data.train.labels),
        settings, stage=FINE_TUNING,
    )  # fmt: skip
    tested = [Reader(replace(bert, weights=own)).probabilities(test) for own in fitted.weights]
    shown = replace(data, test=data.test._replace(texts=legible(data.test.texts)))
    name = config.checkpoint or f"BERT of {config.layers} × {config.width}"
    outcome = classifier_outcome(name, config, [shown], [fitted], tested, before.sections)
    members = [{**member, **before.members[0]} for member in outcome.members]
    return replace(bert, weights=fitted.weights[0]), replace(outcome, members=members)
