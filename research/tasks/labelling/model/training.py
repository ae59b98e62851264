"""Training a classifier on a dataset, in a run folder or without one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool

from wordlab.research.data.text.copies import copy_groups, in_large_group
from wordlab.research.data.text.passages import related_groups
from wordlab.research.reporting.page import excerpt
from wordlab.research.tasks.labelling.config import MAX_TERMS
from wordlab.research.tasks.labelling.features.encoder import EncodedTexts, SentenceEncoder
from wordlab.research.tasks.labelling.features.graph import KnnGraph
from wordlab.research.tasks.labelling.features.hashes import digests
from wordlab.research.tasks.labelling.features.lsa import LSA
from wordlab.research.tasks.labelling.features.ngrams import NgramVectorizer
from wordlab.research.tasks.labelling.features.terms import TermVectorizer
from wordlab.research.tasks.labelling.inputs.dataset import Dataset
from wordlab.research.tasks.labelling.keywords.method import KeywordMethod
from wordlab.research.tasks.labelling.keywords.vetting import usable_matches
from wordlab.research.tasks.labelling.keywords.zero_shot import train_on_descriptions
from wordlab.research.tasks.labelling.learning.blend import Blend
from wordlab.research.tasks.labelling.learning.empty_rule import EmptyEvidence
from wordlab.research.tasks.labelling.learning.fitting import FitOf, in_memory
from wordlab.research.tasks.labelling.learning.learner import Learner
from wordlab.research.tasks.labelling.learning.methods import GivenLabels
from wordlab.research.tasks.labelling.learning.validation import Validation
from wordlab.research.tasks.labelling.model.classifier import Classifier
from wordlab.research.tasks.labelling.model.featurizer import FeaturizedTexts, Featurizer

_EXCERPT = 80
_MOST_STEMS = 50_000
"""The largest vocabulary of the document vectors and of the keywords' model."""

ChosenBlend = tuple[Blend, Validation | None]


class EmbeddedCorpus(NamedTuple):
    """A dataset's document vectors, and the model that gives new texts theirs."""

    graph: KnnGraph
    embedding: LSA | SentenceEncoder
    encoded: EncodedTexts | None
    max_terms: int

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        encoding: tuple[SentenceEncoder, EncodedTexts] | None,
        seed: int,
        max_terms: int = MAX_TERMS,
    ) -> Self:
        if encoding:
            return cls(KnnGraph.of(encoding[1].centred(), seed), *encoding, max_terms)
        terms = TermVectorizer.fit(dataset.bags, min(max_terms, _MOST_STEMS))
        lsa = LSA.fit(dataset.bags, terms, seed)
        return cls(KnnGraph.of(lsa.transform(dataset.bags), seed), lsa, None, max_terms)


@dataclass(frozen=True)
class ClassifierTrainer:
    """A dataset's features. `cross_validate` weighs the methods, and `train` trains them."""

    dataset: Dataset
    labels: GivenLabels
    featurizer: Featurizer
    featurized: FeaturizedTexts
    learner: Learner
    fit_of: FitOf
    empty: EmptyEvidence | None

    @classmethod
    def prepare(
        cls,
        dataset: Dataset,
        labels: GivenLabels,
        embedded: EmbeddedCorpus,
        fit_of: FitOf = in_memory,
        always_smooth: bool = False,
        empty_apart: bool = True,
    ) -> Self:
        """`fit_of` gives the loop for a stage. The models that need no label are trained here.

        Without `empty_apart`, empty answers are texts like any other.
        """
        (graph, embedding, encoded, max_terms), bags, keywords = embedded, dataset.bags, None
        if dataset.matches and (matches := usable_matches(bags, dataset.matches)):
            terms = (
                embedding.terms
                if isinstance(embedding, LSA)
                else TermVectorizer.fit(bags, min(max_terms, _MOST_STEMS))
            )
            features = encoded.whitened() if encoded else None
            keywords = KeywordMethod.train(bags, matches, terms, graph.vectors, features, fit_of)
        ngrams = NgramVectorizer.fit(bags, len(labels.classes), max_terms)
        featurizer, featurized = Featurizer.fit(
            bags, labels, ngrams, embedding, graph, encoded, keywords, always_smooth
        )
        if dataset.descriptions:
            encoder = None if isinstance(embedding, LSA) else embedding
            seen = bags, ngrams, encoder, featurized.inputs.features["svm"], graph
            described = train_on_descriptions(dataset.descriptions, labels, *seen)
            featurizer = replace(featurizer, described=described)
            featurized = featurizer.with_described(featurized)
        learner = Learner(featurized.inputs, labels, featurized.vectors)
        lists = dataset.matches.keywords.lists() if dataset.matches else {}
        empty = EmptyEvidence.of(bags.texts, labels, lists) if empty_apart else None
        return cls(dataset, labels, featurizer, featurized, learner, fit_of, empty)

    def cross_validate(
        self,
        seed: int,
        folds: int | None = None,
        on_progress: Callable[[float], None] = lambda share: None,
    ) -> ChosenBlend:
        """Fit the blend. Related texts are held out together, so the estimate is for new ones."""
        dataset, rows = self.dataset, np.flatnonzero(self.labels.known)
        texts = [dataset.texts[row] for row in rows]
        if dataset.split_version < 3:
            groups = copy_groups(texts, dataset.split_version) if dataset.fully_labelled else None
            return self.learner.validate(seed, groups, on_progress, folds, empty=self.empty)
        labels = [targets.tobytes() for targets in np.packbits(self.labels.targets[rows], axis=1)]
        groups = related_groups(dataset.copy_group[rows], texts, labels)
        crowded = in_large_group(groups)
        return self.learner.validate(
            seed, groups, on_progress, folds, crowded, self.empty, any_member=True
        )

    def train(
        self,
        blend: Blend,
        memorize: bool = True,
        exemplars: Bool[np.ndarray, "texts"] | None = None,
    ) -> Classifier:
        """With `memorize`, a labelled text keeps its label whatever the model says.

        `exemplars` narrows the labelled texts that new ones are compared with.
        """
        bags, labels = self.dataset.bags, self.labels
        rows = np.flatnonzero(labels.known & memorize)
        model = self.learner.train(blend, self.fit_of, exemplars)
        return Classifier(
            self.featurizer,
            model,
            [excerpt(self.dataset.texts[row], _EXCERPT) for row in model.exemplars.rows],
            bags.costs,
            bags.boilerplate,
            np.array(digests(bags.texts[row] for row in rows), bytes),
            labels.targets[rows],
            empty_rule=self.empty.rule() if self.empty else None,
            given_votes=self.dataset.votes[rows],
        )
