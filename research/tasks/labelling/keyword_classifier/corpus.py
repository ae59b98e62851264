"""All that a keyword run is given: the rows, the keywords, and any true or reviewed labels."""

import hashlib
import logging
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from jaxtyping import Int

from wordlab.research.data.datasets.exports import label_column
from wordlab.research.data.datasets.labels import label_key
from wordlab.research.data.datasets.sources import TextSource
from wordlab.research.data.io.tables import Table
from wordlab.research.data.text.boilerplate import NO_BOILERPLATE
from wordlab.research.data.text.spelling import SpellingVersion
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.footers import boilerplate_to_ignore
from wordlab.research.tasks.labelling.inputs.dataset import require_few_scores
from wordlab.research.tasks.labelling.keyword_classifier.builtin import TASKS, five_newsgroups
from wordlab.research.tasks.labelling.keyword_classifier.reviews import Review
from wordlab.research.tasks.labelling.keywords.matching import Keywords, Matches

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class KeywordCorpus:
    table: Table
    texts: list[str]
    truth: Int[np.ndarray, "rows"]
    """For scoring alone: -1 where it is unknown, and past the last class where it is none."""
    bags: BagOfWords
    matches: Matches
    review: Review | None = None

    @property
    def classes(self) -> list[str]:
        return self.matches.keywords.classes

    @cached_property
    def fingerprint(self) -> str:
        reviewed = [part.tolist() for part in self.review or ()]
        sha = hashlib.sha256(ascii((self.matches.keywords.lists(), reviewed)).encode())
        for row in (self.table.columns, *self.table.rows):
            sha.update(ascii(row).encode())
        return sha.hexdigest()

    def accuracy(self, labels: Int[np.ndarray, "texts"]) -> float:
        """Over the rows with a text and a true label."""
        return float(np.mean((self.bags.by_row(labels, -1) == self.truth)[self.truth >= 0]))


def read_corpus(
    source: TextSource,
    keywords: Keywords,
    labelled: bool,
    version: SpellingVersion = 2,
    strip_boilerplate: bool = True,
) -> KeywordCorpus:
    """With `labelled`, a missing label column is an error."""
    if source.name == "20newsgroups" and {*keywords.classes} == TASKS[source.name].keys():
        log.info("With these classes, the newsgroups are merged into five, without misc.forsale.")
        rows = [[post.text, post.label] for post in five_newsgroups(source.documents())]
        table = Table(source.name, [source.text_column, source.label_column], rows)
    else:
        table = source.table()
    texts = table.texts(source.text_column, "--text-column")
    require_few_scores(len(texts), "rows", len(keywords.classes))
    boilerplate = NO_BOILERPLATE
    if strip_boilerplate:
        boilerplate = boilerplate_to_ignore(texts, partial(keywords.classes_in, version=version))
    if not (bags := BagOfWords(texts, None, version, boilerplate)).texts:
        raise InputError(f"Every text in {source.name} is empty. Check --text-column.")
    truth = _truth(_labels(source, table, labelled) or [""] * len(texts), keywords)
    return KeywordCorpus(
        table, texts, np.where(bags.text_of_row >= 0, truth, -1), bags, keywords.match(bags)
    )


def _labels(source: TextSource, table: Table, labelled: bool) -> list[str]:
    """Each row's true label. Unless `labelled`, there are none if they cannot be read."""
    if source.version == 1:
        has_labels = labelled or table.has(source.label_column)
        return table.texts(source.label_column, "--label-column") if has_labels else []
    if not (labelled or table.has(label_column(table, source.label_column))):
        return []
    try:
        return [cell[0] if cell else "" for cell in source.labels_in(table)]
    except InputError as error:
        if labelled:
            raise
        log.warning("Nothing is scored. %s", error)
        return []


def _truth(labels: list[str], keywords: Keywords) -> Int[np.ndarray, "rows"]:
    ids = {label_key(name): index for index, name in enumerate(keywords.classes)} | {"": -1}
    found = {label: ids.get(label_key(label)) for label in set(labels)}
    unknown = Counter(label for label in labels if found[label] is None)
    named = ", ".join(repr(label[:40]) for label, _ in unknown.most_common(5))
    if unknown and not set(found.values()) - {-1, None}:
        log.warning("No label of the data (%s) names a class, so nothing is scored.", named)
        return np.full(len(labels), -1)
    none = len(keywords.classes) if keywords.other is None else keywords.other
    if unknown:
        fate = "wrong" if keywords.other is None else repr(keywords.classes[none])
        message = "%d row(s) have a label that names no class (%s). They are scored as %s."
        log.warning(message, unknown.total(), named, fate)
    return np.array([none if found[label] is None else found[label] for label in labels])
