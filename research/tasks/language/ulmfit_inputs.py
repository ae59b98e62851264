"""What ULMFiT reads: the labels, the texts of its language model, and any run to start from."""

import hashlib
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PyTree

from wordlab.research.data.datasets.documents import Document
from wordlab.research.data.datasets.splits import Labelled, training_texts
from wordlab.research.data.text.vocabulary import UNKNOWN, Vocabulary
from wordlab.research.errors import InputError
from wordlab.research.runs.config import RunConfig, flag
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.classification.outcome import warn_if_trained_on_data
from wordlab.research.tasks.language.config import LanguageConfig, LanguageModelConfig, UlmfitConfig
from wordlab.research.tasks.language.stages import WORDS
from wordlab.research.tasks.language.streams import END, Streams
from wordlab.research.train.checkpoint import digest

log = logging.getLogger(__name__)

PRETRAINING, TUNING, CLASSIFIER, SCRATCH = "pretraining", "tuning", "classifier", "scratch"
SHAPE = "shape.json"


class PretrainedLM(NamedTuple):
    """A language model to start from."""

    words: Vocabulary
    weights: PyTree


@dataclass(frozen=True)
class UlmfitInputs:
    """All that a run reads."""

    labelled: Labelled
    shape: dict[str, Any]
    """The settings that a starting run decides."""
    general: Streams | PretrainedLM
    """The corpus to pretrain on, or the model that takes its place."""
    target: Streams

    @property
    def fingerprint(self) -> str:
        general = self.general
        start = general.fingerprint if isinstance(general, Streams) else digest(general.weights)
        parts = self.labelled.fingerprint, self.target.fingerprint, start
        return hashlib.sha256("".join(parts).encode()).hexdigest()


def _shape(config: LanguageConfig) -> dict[str, Any]:
    """The settings that every stage shares with the one before it."""
    return {
        "width": config.width,
        "hidden_size": config.hidden_size,
        "layers": config.layers,
        "tokenizer": config.tokenizer,
        "lowercase": config.lowercase,
    }


def _starting_run(
    config: UlmfitConfig, stored: StoredRun[RunConfig]
) -> tuple[dict[str, Any], PretrainedLM]:
    earlier = stored.config
    from_scratch = not getattr(earlier, "checkpoint", None)
    if isinstance(earlier, UlmfitConfig):
        shape, weights = stored.recall(SHAPE), stored.weights(TUNING)
    elif isinstance(earlier, LanguageModelConfig) and earlier.model == "lstm" and from_scratch:
        shape, weights = _shape(earlier), stored.weights()
    else:
        kind = "Transformer" if isinstance(earlier, LanguageModelConfig) else earlier.experiment
        raise InputError(
            f"{config.language_model} is a {kind} run. --language-model takes a language_model run"
            " with --model lstm, or a ulmfit run."
        )
    warn_if_trained_on_data(config, earlier.settings(), "--language-model")
    for name, value in config.chosen().items():
        if shape.get(name, value) != value:
            raise InputError(
                f"{config.language_model} has {flag(name)} {shape[name]}. Leave it out."
            )
    return shape, PretrainedLM(Vocabulary.restore(stored.recall(WORDS)), weights)


def read_inputs(
    config: UlmfitConfig, open_run: Callable[[str], StoredRun[RunConfig]]
) -> UlmfitInputs:
    """`open_run` opens the run that --language-model names."""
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

    def streams(settings: LanguageConfig, documents: Iterable[Document], name: str) -> Streams:
        texts = training_texts(documents, held_out, config.split_version)
        return settings.streams(map(Document, texts), ["validation"], name)

    general: Streams | PretrainedLM
    if config.language_model:
        shape, general = _starting_run(config, open_run(config.language_model))
    else:
        shape = _shape(config)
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
    return UlmfitInputs(data, shape, general, target)
