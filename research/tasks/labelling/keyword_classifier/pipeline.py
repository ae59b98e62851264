"""The keyword classifier from its inputs to its outputs: reading, checking and training."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from wordlab.research.algorithms.vectors import Vectors
from wordlab.research.data.io.outputs import check_addable, with_columns, write_table
from wordlab.research.errors import InputError
from wordlab.research.files import user_path
from wordlab.research.reporting.classification import warn_of_unpredicted
from wordlab.research.runs.run import Outcome, Run
from wordlab.research.tasks.labelling.columns import ADDED
from wordlab.research.tasks.labelling.features.encoder import (
    EncodedTexts,
    encode_corpus,
    encoder_of,
)
from wordlab.research.tasks.labelling.features.hashes import digests
from wordlab.research.tasks.labelling.inputs.review_files import write_review
from wordlab.research.tasks.labelling.keyword_classifier.builtin import TASKS
from wordlab.research.tasks.labelling.keyword_classifier.config import KeywordConfig
from wordlab.research.tasks.labelling.keyword_classifier.corpus import KeywordCorpus, read_corpus
from wordlab.research.tasks.labelling.keyword_classifier.predictor import label_frame, overruled
from wordlab.research.tasks.labelling.keyword_classifier.report import (
    confidence_section,
    keyword_sections,
    result_section,
)
from wordlab.research.tasks.labelling.keyword_classifier.reviews import (
    read_review,
    review_table,
    warn_if_chosen,
)
from wordlab.research.tasks.labelling.keyword_classifier.stages import Stages
from wordlab.research.tasks.labelling.keyword_classifier.stored_names import (
    BOILERPLATE,
    CLASSES,
    OVERRULED,
    PIECES,
)
from wordlab.research.tasks.labelling.keywords.advice import coverage
from wordlab.research.tasks.labelling.keywords.check import check_keywords
from wordlab.research.tasks.labelling.keywords.files import keywords_of
from wordlab.research.tasks.labelling.keywords.matching import Keywords, Matches
from wordlab.research.tasks.labelling.keywords.vetting import vet_keywords
from wordlab.research.tasks.labelling.keywords.word_model import Labelling
from wordlab.research.tasks.labelling.learning.estimates import estimate_metrics
from wordlab.research.tasks.pretrained.checkpoints import Pretrained

log = logging.getLogger(__name__)

_STAGES = {
    "keywords_accuracy": "Keywords alone",
    "spreading_accuracy": "Label spreading",
    "self_training_accuracy": "Self-training",
    "reviewed_accuracy": "With the reviewed labels",
}


def _keywords(config: KeywordConfig) -> Keywords:
    if keywords := keywords_of(config):
        return keywords
    if config.data not in TASKS:
        raise InputError(
            'Name a keyword file with --keywords. It may be as short as {"billing": ["refund"],'
            ' "login": ["password"]}.'
        )
    log.info(
        "--data %s brings its keywords. --check writes them as a --keywords file.", config.data
    )
    return Keywords(TASKS[config.data])


def _read_corpus(config: KeywordConfig) -> KeywordCorpus:
    labelled = config.label_column != KeywordConfig.label_column
    rules = config.spelling_version, config.strip_boilerplate
    return read_corpus(config.source(), _keywords(config), labelled, *rules)


def check(config: KeywordConfig, prefix: Path) -> tuple[dict[str, float], str]:
    corpus = _read_corpus(config)
    return check_keywords(corpus.bags, corpus.matches, prefix)


@dataclass(frozen=True)
class KeywordInputs:
    corpus: KeywordCorpus
    training_matches: Matches
    """Without the keywords that are too common to learn from."""
    encoder: Pretrained | None

    @property
    def fingerprint(self) -> str:
        return self.corpus.fingerprint + (self.encoder.fingerprint if self.encoder else "")


def read_inputs(config: KeywordConfig) -> KeywordInputs:
    corpus = _read_corpus(config)
    check_addable(corpus.table, ADDED)
    usable = vet_keywords(bags := corpus.bags, corpus.matches)
    if config.reviewed:
        path = user_path(config.reviewed)
        review = read_review(path, corpus.texts, bags, corpus.classes, config.text_column)
        warn_if_chosen(review, bags, config.review_size, config.data_seed)
        corpus = replace(corpus, review=review)
    return KeywordInputs(corpus, usable, encoder_of(config))


class _SeedResult(NamedTuple):
    metrics: dict[str, float]
    from_keywords: Labelling
    """Without the reviewed labels."""
    final: Labelling
    vectors: Vectors


def _train_seed(
    config: KeywordConfig, inputs: KeywordInputs, run: Run, seed: int, encoded: EncodedTexts | None
) -> _SeedResult:
    corpus = inputs.corpus
    stages = Stages(config, corpus.bags, inputs.training_matches, run, seed, encoded)
    spread, from_keywords = stages.label(None)
    votes, other = corpus.matches.votes, corpus.matches.keywords.other
    labels = {
        "keywords_accuracy": np.where(votes >= 0, votes, -1 if other is None else other),
        "spreading_accuracy": spread,
    }
    if config.recipe == "default":
        labels["self_training_accuracy"] = from_keywords.labels
    final, metrics = from_keywords, {"coverage": coverage(corpus.bags, corpus.matches)}
    if corpus.review:
        metrics |= estimate_metrics(corpus.review.estimate(from_keywords.labels))
        if run.swept:
            metrics["validation_accuracy"] = metrics["estimated_accuracy"]
        known = corpus.review.known(len(votes))
        final = overruled(stages.label(known)[1], known)
        labels["reviewed_accuracy"] = final.labels
    if (corpus.truth >= 0).any():
        scores = {name: corpus.accuracy(predicted) for name, predicted in labels.items()}
        metrics = {"accuracy": corpus.accuracy(final.labels), **metrics, **scores}
    return _SeedResult(metrics, from_keywords, final, stages.vectors)


def train(config: KeywordConfig, inputs: KeywordInputs, run: Run) -> Outcome:
    corpus, bags, review = inputs.corpus, inputs.corpus.bags, inputs.corpus.review
    run.remember(CLASSES, inputs.training_matches.keywords.lists)
    run.remember(PIECES, lambda: bags.costs)
    run.remember(BOILERPLATE, lambda: list(bags.boilerplate.passages))
    run.remember(OVERRULED, lambda: _reviewed_digests(corpus))
    encoded = encode_corpus(inputs.encoder, bags.texts, run)[1] if inputs.encoder else None
    first = _train_seed(config, inputs, run, config.seed, encoded)
    members = [
        first.metrics,
        *(_train_seed(config, inputs, run, s, encoded).metrics for s in run.seeds[1:]),
    ]

    named = np.unique(corpus.matches.keywords.owners)
    remedy = "Give it more keywords, or ones that other classes' texts do not use."
    warn_of_unpredicted(corpus.classes, bags.by_row(first.final.labels, -1), remedy, expected=named)
    columns = dict(label_frame(corpus.classes, bags, first.final).items())
    write_table(run.folder / "predictions.csv", with_columns(corpus.table, columns))
    sample = review_table(corpus.texts, bags, review, config.review_size, config.data_seed)
    write_review(run.folder / "review.csv", sample, corpus.classes)
    log.info("The labels are in %s", run.folder / "predictions.csv")

    scored = [name for name in _STAGES if name in first.metrics]
    stages = {_STAGES[name]: fmean(member[name] for member in members) for name in scored}
    estimate = review.estimate(first.from_keywords.labels) if review else None
    sections = [result_section(corpus, stages, estimate)]
    if review and not stages:
        labels, confidence, _ = first.from_keywords
        correct = labels[review.texts] == review.labels
        sections.append(confidence_section(confidence[review.texts], correct, "reviewed rows"))
    return Outcome(members, sections + keyword_sections(corpus, first.final, first.vectors))


def _reviewed_digests(corpus: KeywordCorpus) -> dict[str, int]:
    if not corpus.review:
        return {}
    known = corpus.review.known(len(corpus.bags.texts))
    texts = np.flatnonzero(known >= 0)
    hashes = digests(corpus.bags.texts[text] for text in texts)
    return dict(zip(hashes, known[texts].tolist(), strict=True))
