"""The keywords as one of the classifier's methods: `keyword_classifier`'s default recipe."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.features.bags import Bags, Terms, Vectors
from wordlab.research.tasks.labelling.features.matrix import Scores
from wordlab.research.tasks.labelling.keywords.advice import without_vague
from wordlab.research.tasks.labelling.keywords.check import concerns, silent_cause, silent_classes
from wordlab.research.tasks.labelling.keywords.labellers import Labelling, WordModel
from wordlab.research.tasks.labelling.keywords.matching import Keywords, Matches
from wordlab.research.tasks.labelling.keywords.recipes import (
    Fit,
    neighbor_graph,
    self_train,
    spread,
)
from wordlab.research.tasks.labelling.learning.methods import Labels

log = logging.getLogger(__name__)

STAGE = "self_training"

_NEIGHBORS, _ROUNDS = 20, 30
_TEMPERATURE = 3.0
"""The self-trained scores are far too sure of themselves."""
_MATCHED, _GUESSED = 0.85, 0.8
"""With several labels a text: the chance of a class whose keyword is there, and the trust in the
model where no keyword is."""
_OTHERWISE = 0.1


def usable_matches(bags: Bags, matches: Matches) -> Matches | None:
    """Without the keywords that are too common, and without the classes that then get no text."""
    matches = without_vague(bags, matches)
    if not (silent := silent_classes(matches)):
        return matches
    kept = {name: words for name, words in matches.keywords.lists().items() if name not in silent}
    return Keywords(kept).match(bags) if len(kept) > 1 else None


def vet_keywords(bags: Bags, matches: Matches, labels: Labels) -> None:
    """Warn of weak keywords, and refuse a class that neither they nor a label give a text."""
    taught = without_vague(bags, matches)
    for name in silent_classes(taught):
        cause = silent_cause(bags, matches, name)
        problem = f"The class {name!r} gets no text from its keywords: {cause}."
        if labels.targets.any(axis=0).sum() < 2:
            raise InputError(
                f"{problem} Give it words that its texts use; --check tries keywords without"
                " training."
            )
        log.warning("%s", problem)
    for concern in concerns(bags, matches, taught):
        log.warning("%s", concern)


class Hints(NamedTuple):
    """What the keywords say of some texts, in the order of their own classes."""

    matches: Matches
    labelling: Labelling
    probabilities: Scores

    def scores(self, classes: Sequence[str], multi_label: bool) -> Scores:
        """For `Inputs.keywords`. Of a class without keywords they say nothing."""
        said, keywords = self.probabilities, self.matches.keywords
        if multi_label:
            matched = self.matches.by_class > 0
            trust = np.where(matched.any(axis=1, keepdims=True), _OTHERWISE, _GUESSED)
            said = np.where(matched, _MATCHED + _OTHERWISE * said, trust * said)
        chances = np.full(
            (len(said), len(classes)), 1 / len(classes) / (1 + multi_label), np.float32
        )
        chances[:, [classes.index(name) for name in keywords.classes]] = np.maximum(said, 1e-4)
        return special.logit(chances) if multi_label else np.log(chances)


@dataclass(frozen=True)
class KeywordMethod:
    keywords: Keywords
    words: WordModel

    @classmethod
    def train(
        cls,
        bags: Bags,
        matches: Matches,
        terms: Terms,
        vectors: Vectors,
        features: Vectors | None,
        fit_of: Callable[[str], Fit],
    ) -> Self:
        """It sees no label, so labels can measure it. `features` come from an encoder."""
        unknown = np.full(len(bags.texts), -1)
        graph = neighbor_graph(vectors, _NEIGHBORS)
        shares = spread(graph, matches, unknown, True, fit_of("spreading"))
        tfidf, fit = terms.tfidf(bags), fit_of(STAGE)
        fitted = self_train(bags, tfidf, matches, unknown, shares, _ROUNDS, fit, features)
        return cls(matches.keywords, WordModel(terms, fitted.weights[0]))

    def hints(self, bags: Bags, features: Vectors | None) -> Hints:
        """The model's label gets its confidence, and the other classes share the rest."""
        matches = self.keywords.match(bags)
        labelling = self.words.label(bags, matches, features)
        scores = self.words.scores(bags, matches, features)
        chosen = labelling.labels[:, None] == np.arange(scores.shape[1])
        rivals = special.softmax(np.where(chosen, -np.inf, scores / _TEMPERATURE), axis=1)
        confidence = np.maximum(labelling.confidence[:, None], 1 / scores.shape[1] + 1e-4)
        # So that no rival overtakes a doubtful label, the rivals are evened out as far as needed.
        even, rest = 1 / (scores.shape[1] - 1), 1 - confidence
        excess = np.maximum(rivals.max(axis=1, keepdims=True) - even, 1e-9)
        kept = np.minimum(0.9 * (confidence / np.maximum(rest, 1e-9) - even) / excess, 1)
        others = rest * (even + kept * (rivals - even))
        return Hints(matches, labelling, np.where(chosen, confidence, others))
