"""Training a classifier on a dataset, in a run folder or without one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool

from wordlab.research.data.text.copies import copy_groups
from wordlab.research.reporting.page import excerpt
from wordlab.research.tasks.labelling.config import MAX_TERMS
from wordlab.research.tasks.labelling.features.encoder import Encoded, Encoder
from wordlab.research.tasks.labelling.features.hashes import digests
from wordlab.research.tasks.labelling.features.lsa import Latent
from wordlab.research.tasks.labelling.features.ngrams import NGrams
from wordlab.research.tasks.labelling.features.space import Space
from wordlab.research.tasks.labelling.features.terms import Terms
from wordlab.research.tasks.labelling.inputs.dataset import Dataset
from wordlab.research.tasks.labelling.keywords.method import KeywordMethod
from wordlab.research.tasks.labelling.keywords.vetting import usable_matches
from wordlab.research.tasks.labelling.learning.blend import Blend
from wordlab.research.tasks.labelling.learning.fitting import FitOf, in_memory
from wordlab.research.tasks.labelling.learning.learner import Learner
from wordlab.research.tasks.labelling.learning.methods import Labels
from wordlab.research.tasks.labelling.learning.validation import Validation
from wordlab.research.tasks.labelling.model.classifier import Classifier
from wordlab.research.tasks.labelling.model.featurizer import Described, Featurizer

_EXCERPT = 80
_MOST_STEMS = 50_000
"""The words and stems of the document vectors and of the keywords' model."""

Choice = tuple[Blend, Validation | None]


class Embedded(NamedTuple):
    """A dataset's texts as vectors, and what gives new texts theirs."""

    space: Space
    embedding: Latent | Encoder
    encoded: Encoded | None
    max_terms: int

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        encoding: tuple[Encoder, Encoded] | None,
        seed: int,
        max_terms: int = MAX_TERMS,
    ) -> Self:
        if encoding:
            return cls(Space.of(encoding[1].centred(), seed), *encoding, max_terms)
        latent = Latent.of(dataset.bags, Terms.of(dataset.bags, min(max_terms, _MOST_STEMS)), seed)
        return cls(Space.of(latent.vectors(dataset.bags), seed), latent, None, max_terms)


@dataclass(frozen=True)
class Training:
    """A dataset's features, from which `choose` picks the methods and `finish` trains them."""

    dataset: Dataset
    labels: Labels
    featurizer: Featurizer
    described: Described
    learner: Learner
    fit_of: FitOf

    @classmethod
    def start(
        cls,
        dataset: Dataset,
        labels: Labels,
        embedded: Embedded,
        fit_of: FitOf = in_memory,
        always_smooth: bool = False,
    ) -> Self:
        """`fit_of` gives the loop for a stage. The keywords' model is trained here."""
        (space, embedding, encoded, max_terms), bags, keywords = embedded, dataset.bags, None
        if dataset.matches and (matches := usable_matches(bags, dataset.matches)):
            terms = (
                embedding.terms
                if isinstance(embedding, Latent)
                else Terms.of(bags, min(max_terms, _MOST_STEMS))
            )
            features = encoded.features() if encoded else None
            keywords = KeywordMethod.train(bags, matches, terms, space.vectors, features, fit_of)
        ngrams = NGrams.of(bags, len(labels.classes), max_terms)
        featurizer, described = Featurizer.fit(
            bags, labels, ngrams, embedding, space, encoded, keywords, always_smooth
        )
        return cls(
            dataset,
            labels,
            featurizer,
            described,
            Learner(described.inputs, labels, described.vectors),
            fit_of,
        )

    def choose(
        self,
        seed: int,
        folds: int | None = None,
        on_progress: Callable[[float], None] = lambda share: None,
    ) -> Choice:
        """Cross-validate. Where every row has a label, near copies are held out together.

        The estimate is then one for new texts. Otherwise it is for the unlabelled rows, which have
        near copies among the labelled ones as often as those have among each other.
        """
        rows, groups = np.flatnonzero(self.labels.known), None
        if self.dataset.wholly_labelled:
            groups = copy_groups(self.dataset.texts[row] for row in rows)
        return self.learner.validate(seed, groups, on_progress, folds)

    def finish(
        self, blend: Blend, recall: bool = True, examples: Bool[np.ndarray, "texts"] | None = None
    ) -> Classifier:
        """With `recall`, a labelled text keeps its label whatever the model says.

        `examples` narrows the labelled texts that new ones are compared with.
        """
        bags, labels = self.dataset.bags, self.labels
        rows = np.flatnonzero(labels.known & recall)
        learned = self.learner.train(blend, self.fit_of, examples)
        return Classifier(
            self.featurizer,
            learned,
            [excerpt(self.dataset.texts[row], _EXCERPT) for row in learned.examples.rows],
            bags.costs,
            bags.boilerplate,
            np.array(digests(bags.texts[row] for row in rows), bytes),
            labels.targets[rows],
        )
