"""The keyword classifier from its inputs to its outputs: reading, checking and training."""

import itertools
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from wordlab.research.data.io.outputs import check_addable, with_columns, write_table
from wordlab.research.errors import InputError
from wordlab.research.files import user_path, write_text
from wordlab.research.reporting.classification import warn_of_unpredicted
from wordlab.research.runs.config import TextConfig
from wordlab.research.runs.run import Outcome, Run
from wordlab.research.tasks.labelling.features.bags import Vectors
from wordlab.research.tasks.labelling.features.encoder import Encoded, encode_corpus, encoder_of
from wordlab.research.tasks.labelling.inputs.review_files import write_review
from wordlab.research.tasks.labelling.keyword_classifier.corpus import KeywordCorpus, read_corpus
from wordlab.research.tasks.labelling.keyword_classifier.predictor import (
    ADDED,
    BOILERPLATE,
    label_frame,
)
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
from wordlab.research.tasks.labelling.keywords.advice import coverage, suggestions, without_vague
from wordlab.research.tasks.labelling.keywords.builtin import TASKS
from wordlab.research.tasks.labelling.keywords.check import (
    check_text,
    concerns,
    keyword_file,
    silent_cause,
    silent_classes,
)
from wordlab.research.tasks.labelling.keywords.files import read_keywords
from wordlab.research.tasks.labelling.keywords.labellers import Labelling, digests, overruled
from wordlab.research.tasks.labelling.keywords.matching import Keywords, Matches
from wordlab.research.tasks.pretrained.checkpoints import Pretrained

log = logging.getLogger(__name__)

_STAGES = {
    "keywords_accuracy": "Keywords alone",
    "spreading_accuracy": "Label spreading",
    "self_training_accuracy": "Self-training",
    "reviewed_accuracy": "With the reviewed labels",
}


def read_matches(config: Any) -> KeywordCorpus:
    if config.keywords:
        keywords = read_keywords(user_path(config.keywords))
    elif config.data in TASKS:
        keywords = Keywords(TASKS[config.data])
        log.info(
            "--data %s brings its keywords. --check writes them as a --keywords file.", config.data
        )
    else:
        raise InputError(
            'Name a keyword file with --keywords. It may be as short as {"billing": ["refund"],'
            ' "login": ["password"]}.'
        )
    labelled = config.label_column != TextConfig.label_column
    rules = config.spelling_version, config.strip_boilerplate
    return read_corpus(config.source(), keywords, labelled, *rules)


def check_keywords(corpus: KeywordCorpus, stem: Path) -> tuple[dict[str, float], str]:
    """The metrics and the text of --check. The suggestions go to a new YAML file at `stem`."""
    bags, matches = corpus.bags, corpus.matches
    suggested = suggestions(bags, without_vague(bags, matches))
    content = keyword_file(matches, suggested)
    for number in itertools.count(1):  # an earlier one may have been edited
        path = Path(f"{stem}{f'_{number}' * (number > 1)}.yaml")
        if not path.exists() or path.read_bytes() == content.encode():
            break
    write_text(path, content)
    text = f"{check_text(bags, matches, suggested)}\n\nEdit {path}, and give it as --keywords."
    return {"coverage": coverage(bags, matches)}, text


@dataclass(frozen=True)
class KeywordInputs:
    corpus: KeywordCorpus
    training_matches: Matches
    """Without the keywords that are too common to learn from."""
    encoder: Pretrained | None

    @property
    def fingerprint(self) -> str:
        return self.corpus.fingerprint + (self.encoder.fingerprint if self.encoder else "")


def read_inputs(config: Any) -> KeywordInputs:
    corpus = read_matches(config)
    check_addable(corpus.table, ADDED)
    bags, matches = corpus.bags, corpus.matches
    taught = without_vague(bags, matches)
    for name in silent_classes(taught)[:1]:
        cause = silent_cause(bags, matches, name)
        raise InputError(
            f"The class {name!r} gets no text: {cause}. Give it words that its texts use; --check"
            " tries keywords without training."
        )
    for concern in concerns(bags, matches, taught):
        log.warning("%s", concern)
    if config.reviewed:
        path = user_path(config.reviewed)
        review = read_review(path, corpus.texts, bags, corpus.classes, config.text_column)
        warn_if_chosen(review, bags, config.review_size, config.data_seed)
        corpus = replace(corpus, review=review)
    encoder = encoder_of(config)
    return KeywordInputs(corpus, taught, encoder)


class _SeedResult(NamedTuple):
    metrics: dict[str, float]
    from_keywords: Labelling
    """Without the reviewed labels."""
    final: Labelling
    vectors: Vectors


def _train_seed(
    config: Any, inputs: KeywordInputs, run: Run, seed: int, encoded: Encoded | None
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
        names = ("estimated_accuracy", "estimated_accuracy_low", "estimated_accuracy_high")
        metrics.update(zip(names, corpus.review.estimate(from_keywords.labels), strict=False))
        if run.swept and "estimated_accuracy" in metrics:
            metrics["validation_accuracy"] = metrics["estimated_accuracy"]
        known = corpus.review.known(len(votes))
        final = overruled(stages.label(known)[1], known)
        labels["reviewed_accuracy"] = final.labels
    if (corpus.truth >= 0).any():
        scores = {name: corpus.accuracy(guess) for name, guess in labels.items()}
        metrics = {"accuracy": corpus.accuracy(final.labels), **metrics, **scores}
    return _SeedResult(metrics, from_keywords, final, stages.vectors)


def train_from_keywords(config: Any, inputs: KeywordInputs, run: Run) -> Outcome:
    corpus, bags, review = inputs.corpus, inputs.corpus.bags, inputs.corpus.review
    run.remember("classes.json", inputs.training_matches.keywords.lists)
    run.remember("pieces.json", lambda: bags.costs)
    run.remember(BOILERPLATE, lambda: list(bags.boilerplate.passages))
    run.remember("overruled.json", lambda: _reviewed_digests(corpus))
    encoded = encode_corpus(inputs.encoder, bags.texts, run) if inputs.encoder else None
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
        right = labels[review.texts] == review.labels
        sections.append(confidence_section(confidence[review.texts], right, "reviewed rows"))
    return Outcome(members, sections + keyword_sections(corpus, first.final, first.vectors))


def _reviewed_digests(corpus: KeywordCorpus) -> dict[str, int]:
    if not corpus.review:
        return {}
    known = corpus.review.known(len(corpus.bags.texts))
    texts = np.flatnonzero(known >= 0)
    marks = digests(corpus.bags.texts[text] for text in texts)
    return dict(zip(marks, known[texts].tolist(), strict=True))
