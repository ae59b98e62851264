"""A doc2vec run: reading the documents, training, and the probe."""

import hashlib
import itertools
import logging
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from wordlab.research.data.datasets.documents import Document, Split
from wordlab.research.data.datasets.labels import unify_labels
from wordlab.research.data.io.outputs import write_array
from wordlab.research.data.text.copies import SplitVersion, copy_groups
from wordlab.research.data.text.corpus import Corpus
from wordlab.research.errors import InputError
from wordlab.research.reporting.intervals import INTERVAL, binomial
from wordlab.research.reporting.page import Grid, Section, excerpt
from wordlab.research.runs.run import Outcome, Run
from wordlab.research.tasks.embeddings.config import LEXICON
from wordlab.research.tasks.embeddings.doc2vec.config import Doc2VecConfig
from wordlab.research.tasks.embeddings.doc2vec.model import count_zeros
from wordlab.research.tasks.embeddings.doc2vec.probe import plan_probe
from wordlab.research.tasks.embeddings.doc2vec.sections import document_sections
from wordlab.research.tasks.embeddings.doc2vec.vectors import Inference, Vectors, trained_vectors
from wordlab.research.tasks.embeddings.report import phrase_section, training_section
from wordlab.research.tasks.embeddings.training.fit import corpus_summary, fit_embeddings

log = logging.getLogger(__name__)


@dataclass
class _Catalogue:
    """What is kept of every document, in input order, and the whole texts of those held out."""

    split_version: SplitVersion
    labels: list[str] = field(default_factory=list)
    splits: list[Split] = field(default_factory=list)
    openings: list[str] = field(default_factory=list)
    checksums: list[int] = field(default_factory=list)
    groups: list[int] = field(default_factory=list)
    """The checksum of the first labelled text that each is a near copy of."""
    held_out: list[str] = field(default_factory=list)

    def training_texts(self, documents: Iterable[Document]) -> Iterator[str]:
        """Note each document as it streams by."""
        labelled: dict[int, str] = {}
        for text, label, split in documents:
            self.labels.append(label)
            self.splits.append(split)
            self.openings.append(excerpt(text[:400], 200))
            self.checksums.append(zlib.crc32(text.encode(errors="replace")))
            if label and self.split_version > 1:
                labelled[len(self.labels) - 1] = text
            if split == "train":
                yield text
            else:
                self.held_out.append(text)
        self.groups = list(self.checksums)
        firsts: dict[int, int] = {}
        copies = copy_groups(labelled.values(), self.split_version)
        for row, group in zip(labelled, copies, strict=True):
            self.groups[row] = firsts.setdefault(group, self.checksums[row])


@dataclass(frozen=True)
class Doc2VecInputs:
    corpus: Corpus
    catalogue: _Catalogue
    fingerprint: str


def _documents(config: Doc2VecConfig) -> Iterator[Document]:
    """A named column of labels must be readable. The usual one serves the probe if it is."""
    source, named = config.source(), config.label_column != Doc2VecConfig.label_column
    if named or source.version == 1 or not source.has_labels():
        return source.streamed(named)
    unread = source.streamed()
    try:
        return source.streamed(labelled=True)
    except InputError as error:
        log.warning("No probe is scored. %s", error)
        return (document._replace(label="") for document in unread)


def read(config: Doc2VecConfig) -> Doc2VecInputs:
    seen = _Catalogue(config.split_version)
    corpus = config.corpus(seen.training_texts(_documents(config)))
    content = ascii((corpus.fingerprint, seen.labels, seen.splits, seen.checksums))
    return Doc2VecInputs(corpus, seen, hashlib.sha256(content.encode()).hexdigest())


def _vectors(config: Doc2VecConfig, data: Doc2VecInputs, weights: dict[str, Any]) -> Vectors:
    """In input order: trained for the training documents, and inferred for the others."""
    trained = np.array([split == "train" for split in data.catalogue.splits])
    vectors = np.zeros((len(trained), config.vector_size), np.float32)
    vectors[trained] = trained_vectors(data.corpus, weights)
    if held_out := data.catalogue.held_out:
        log.info("Inferring the vectors of %d validation and test documents.", len(held_out))
        inference = Inference(config.recipe(), data.corpus.lexicon, weights)
        vectors[~trained] = inference.vectors(held_out)
    return vectors


def train(config: Doc2VecConfig, data: Doc2VecInputs, run: Run) -> Outcome:
    seen = data.catalogue
    labels = unify_labels(seen.labels)
    probe = plan_probe(labels, seen.splits, seen.groups, config.test_share, config.data_seed)
    run.remember(LEXICON, lambda: asdict(data.corpus.lexicon))
    fitted, speed = fit_embeddings(run, config.seeds, data.corpus, config.recipe())
    first = _vectors(config, data, fitted.weights[0])
    write_array(run.folder / "doc_vectors.npy", first)

    shared = {"zero_vectors": count_zeros(first), "words_per_second": speed}
    members = [shared] * len(run.seeds)
    inferred = f" The vectors of {len(seen.held_out):,} held-out documents were then inferred."
    blocks: list[Grid | str] = [
        f"{config.data}, with {config.model}, at {speed:,.0f} words a second."
        f" {corpus_summary(data.corpus, config.recipe())}{inferred if len(seen.held_out) else ''}"
        f" doc_vectors.npy, --predict and the pictures use seed {run.seeds[0]}."
    ]
    if probe:
        others = (_vectors(config, data, weights) for weights in fitted.weights[1:])
        majority = probe.majority_accuracy()
        members = [
            {"test_accuracy": probe.accuracy(vectors), "majority_test_accuracy": majority, **shared}
            | ({"validation_accuracy": probe.validation_accuracy(vectors)} if run.swept else {})
            for vectors in itertools.chain([first], others)
        ]
        accuracies = [member["test_accuracy"] for member in members]
        rows = [("Linear probe on the vectors", np.mean(accuracies)), ("Majority class", majority)]
        unseen = seen.splits[probe.test[0]] == "test"
        caption = (
            f"The probe learns from {len(probe.train):,} labels, and is tested on"
            f" {len(probe.test):,} documents, whose texts doc2vec"
            f" {'never saw in training' if unseen else 'saw in training, without their labels'}."
        )
        measured = binomial(float(np.mean(accuracies)), len(probe.test))
        caption += f" Its {INTERVAL} is {measured.interval()}."
        if not unseen and (copies := probe.repeated_rows()):
            caption += f" {copies:,} copies and near copies were kept on one side of the split."
        blocks.insert(0, Grid(["Model", "Test accuracy"], rows, caption))
    sections = document_sections(seen.openings, labels, first) + phrase_section(data.corpus.lexicon)
    return Outcome(members, [Section("Result", blocks), *sections, training_section(fitted)])
