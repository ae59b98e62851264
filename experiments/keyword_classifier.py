"""Label unlabelled texts from a few keywords a class, each with a confidence and a reason.

    python launch.py --experiment keyword_classifier --data tickets.csv --keywords keywords.json

docs/keyword_classifier.md has the guide, the method and the benchmark figures.
"""

import itertools
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from wordlab.experiments.harness import terminal
from wordlab.experiments.harness.folder import SUGGESTED, RunFolder, default_folder
from wordlab.experiments.harness.launch import launch
from wordlab.research.data.io.frames import as_texts
from wordlab.research.data.io.outputs import check_addable, with_columns, write_table
from wordlab.research.errors import InputError
from wordlab.research.files import user_path, write_text
from wordlab.research.runs.config import Count, TextConfig
from wordlab.research.runs.requests import TextRequest
from wordlab.research.runs.run import Outcome, Result, Run
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.labelling.advice import coverage, suggestions, unmatched, without_vague
from wordlab.research.tasks.labelling.bags import Bags, Vectors
from wordlab.research.tasks.labelling.builtin_keywords import TASKS
from wordlab.research.tasks.labelling.check import (
    check_text,
    concerns,
    keyword_file,
    silent_classes,
)
from wordlab.research.tasks.labelling.corpus import KeywordCorpus, read_corpus
from wordlab.research.tasks.labelling.encoder import Encoded, encode_corpus, read_encoder
from wordlab.research.tasks.labelling.keyword_files import read_keywords
from wordlab.research.tasks.labelling.labellers import Labelling, digests, overruled
from wordlab.research.tasks.labelling.matching import Keywords, Matches
from wordlab.research.tasks.labelling.report import (
    confidence_section,
    keyword_sections,
    result_section,
)
from wordlab.research.tasks.labelling.review_files import write_review
from wordlab.research.tasks.labelling.reviews import read_review, review_table, warn_if_chosen
from wordlab.research.tasks.labelling.stages import RecipeName, Stages, stored_labeller
from wordlab.research.tasks.pretrained.checkpoints import Pretrained

log = logging.getLogger(__name__)

ADDED = ("predicted_label", "confidence", "reason")
_STAGES = {
    "keywords_accuracy": "Keywords alone",
    "spreading_accuracy": "Label spreading",
    "self_training_accuracy": "Self-training",
    "reviewed_accuracy": "With the reviewed labels",
}


@dataclass(frozen=True, kw_only=True)
class Config(TextConfig):
    SOURCES: ClassVar[tuple[str, ...]] = ("data", "keywords", "reviewed", "encoder")

    label_column: str = "label"
    """A column of true labels, if there is one. It serves only for scoring."""
    keywords: str | None = None
    """Each class's keywords, in JSON, YAML, TOML or a table. The built-in data, ag_news, bbc and
    20newsgroups bring their own."""
    check: bool = False
    """Do not train: count the matches, suggest further keywords, and write a file of them."""
    recipe: RecipeName = "default"
    """`classic` is keywords, doc2vec and label spreading; the default is more accurate."""
    encoder: str | None = None
    """A BERT for the document vectors, such as sentence-transformers/all-MiniLM-L6-v2: a name on
    the Hugging Face hub, or a folder. Its vectors are cached."""
    encoder_length: Annotated[int, Field(ge=8)] = 128
    """The encoder reads this many tokens of a text; keywords and words count in all of it."""
    reviewed: str | None = None
    """An earlier run's review.xlsx or review.csv, with its label column filled in."""
    review_size: Count = 100
    """How many rows review.csv has."""
    max_terms: Count = 50_000
    """The default recipe knows this many of the commonest words and stems."""
    vector_size: Count = 100
    """The width of the document vectors."""
    neighbors: Count = 20
    """How many nearest texts each text links to."""
    rounds: Count = 30
    """Rounds of self-training."""

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().settings().items() if name != "check"}


TINY = Config(max_terms=400, vector_size=8, rounds=4)


def run(config: Config) -> Result:
    """Label the texts, or go on doing so, and write the run folder; or only check the keywords."""
    return _check(config) if config.check else launch(config, _read, _train)


def _matched(config: Config) -> KeywordCorpus:
    if config.keywords:
        keywords = read_keywords(user_path(config.keywords))
    elif config.data in TASKS:
        keywords = Keywords(TASKS[config.data])
    else:
        raise InputError(
            'Name a keyword file with --keywords. It may be as short as {"billing": ["refund"],'
            ' "login": ["password"]}.'
        )
    return read_corpus(config.source(), keywords, config.label_column != Config.label_column)


def _check(config: Config) -> Result:
    folder = RunFolder(config.out or default_folder(config))
    folder.require_free_or_run()
    with terminal.notes():
        corpus = _matched(config)
    bags, matches = corpus.bags, corpus.matches
    suggested = suggestions(bags, without_vague(bags, matches))
    content = keyword_file(matches, suggested)
    for number in itertools.count(1):  # an earlier one may have been edited
        path = folder.path / f"{SUGGESTED}keywords{f'_{number}' * (number > 1)}.yaml"
        if not path.exists() or path.read_bytes() == content.encode():
            break
    write_text(path, content)
    text = check_text(bags, matches, suggested)
    return {
        "status": "checked",
        "metrics": {"coverage": coverage(bags, matches)},
        "text": f"{text}\n\nEdit {path}, and give it as --keywords.",
        "out": str(folder.path),
    }


@dataclass(frozen=True)
class _Task:
    corpus: KeywordCorpus
    taught: Matches
    """The matches that training learns from."""
    encoder: Pretrained | None

    @property
    def fingerprint(self) -> str:
        return self.corpus.fingerprint + (self.encoder.fingerprint if self.encoder else "")


def _read(config: Config) -> _Task:
    corpus = _matched(config)
    check_addable(corpus.table, ADDED)
    bags, matches = corpus.bags, corpus.matches
    taught = without_vague(bags, matches)
    for name in silent_classes(taught)[:1]:
        owner = corpus.classes.index(name)
        missing = [named for keyword, named in unmatched(bags, matches) if keyword.owner == owner]
        cause = f"no text matches {', '.join(missing)}"
        if matches.by_class[:, owner].any():
            cause = "wherever its keywords match, another class's match as often or more"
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
    encoder = read_encoder(config.encoder, config.encoder_length) if config.encoder else None
    return _Task(corpus, taught, encoder)


class _Member(NamedTuple):
    metrics: dict[str, float]
    unaided: Labelling
    """From the keywords alone."""
    final: Labelling
    vectors: Vectors


def _member(config: Config, task: _Task, run: Run, seed: int, encoded: Encoded | None) -> _Member:
    corpus = task.corpus
    stages = Stages(config, corpus.bags, task.taught, run, seed, encoded)
    spread, unaided = stages.label(None)
    votes, other = corpus.matches.votes, corpus.matches.keywords.other
    labels = {
        "keywords_accuracy": np.where(votes >= 0, votes, -1 if other is None else other),
        "spreading_accuracy": spread,
    }
    if config.recipe == "default":
        labels["self_training_accuracy"] = unaided.labels
    final, metrics = unaided, {"coverage": coverage(corpus.bags, corpus.matches)}
    if corpus.review:
        names = ("estimated_accuracy", "estimated_accuracy_low", "estimated_accuracy_high")
        metrics.update(zip(names, corpus.review.estimate(unaided.labels), strict=False))
        if run.swept and "estimated_accuracy" in metrics:
            metrics["validation_accuracy"] = metrics["estimated_accuracy"]
        known = corpus.review.known(len(votes))
        final = overruled(stages.label(known)[1], known)
        labels["reviewed_accuracy"] = final.labels
    if (corpus.truth >= 0).any():
        scores = {name: corpus.accuracy(own) for name, own in labels.items()}
        metrics = {"accuracy": corpus.accuracy(final.labels), **metrics, **scores}
    return _Member(metrics, unaided, final, stages.vectors)


def _train(config: Config, task: _Task, run: Run) -> Outcome:
    corpus, bags, review = task.corpus, task.corpus.bags, task.corpus.review
    run.remember("classes.json", task.taught.keywords.lists)
    run.remember("pieces.json", lambda: bags.costs)
    run.remember("overruled.json", lambda: _reviewed_digests(corpus))
    encoded = encode_corpus(task.encoder, bags.texts, run) if task.encoder else None
    first = _member(config, task, run, config.seed, encoded)
    members = [
        first.metrics,
        *(_member(config, task, run, s, encoded).metrics for s in run.seeds[1:]),
    ]

    columns = dict(_frame(corpus.classes, bags, first.final).items())
    write_table(run.folder / "predictions.csv", with_columns(corpus.table, columns))
    sample = review_table(corpus.texts, bags, review, config.review_size, config.data_seed)
    write_review(run.folder / "review.csv", sample, corpus.classes)
    log.info("The labels are in %s", run.folder / "predictions.csv")

    scored = [name for name in _STAGES if name in first.metrics]
    stages = {_STAGES[name]: fmean(member[name] for member in members) for name in scored}
    estimate = review.estimate(first.unaided.labels) if review else None
    sections = [result_section(corpus, stages, estimate)]
    if review and not stages:
        labels, confidence, _ = first.unaided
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


def _frame(classes: list[str], bags: Bags, labelling: Labelling) -> pd.DataFrame:
    if empty := int(np.sum(bags.of_row < 0)):
        log.warning("%d empty text(s) got no label.", empty)
    columns = (
        bags.by_row(np.array(classes, object)[labelling.labels], None),
        bags.by_row(labelling.confidence.astype(float).round(6), np.nan),
        bags.by_row(np.array(labelling.reasons, object), "empty text"),
    )
    return pd.DataFrame(dict(zip(ADDED, columns, strict=True)))


class Model:
    """A trained keyword classifier, as `load` gives it."""

    Request = TextRequest

    def __init__(self, stored: StoredRun) -> None:
        self._config: Config = stored.config
        self._keywords = Keywords(stored.recall("classes.json"))
        self.classes: list[str] = self._keywords.classes
        self._reviewed: Mapping[str, int] = stored.recall("overruled.json")
        self._costs = stored.recall("pieces.json")
        self._label = stored_labeller(stored)

    def predict(self, texts: Iterable[str]) -> pd.DataFrame:
        """`predicted_label`, `confidence` and `reason` for each text, in order."""
        bags = Bags(as_texts(texts), self._costs)
        known = np.array([self._reviewed.get(mark, -1) for mark in digests(bags.texts)], int)
        labelling = overruled(self._label(bags, self._keywords.match(bags)), known)
        frame = _frame(self.classes, bags, labelling)
        return frame.set_axis(texts.index) if isinstance(texts, pd.Series) else frame

    def answer(self, request: TextRequest) -> None:
        request.label(self._config, self.predict)
