"""The model that the keywords teach, as one of the classifier's methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from wordlab.research.algorithms.vectors import Vectors
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.matrix import ClassScores
from wordlab.research.tasks.labelling.features.terms import TermVectorizer
from wordlab.research.tasks.labelling.keywords.matching import Keywords, Matches
from wordlab.research.tasks.labelling.keywords.word_model import Labelling, WordModel
from wordlab.research.tasks.labelling.learning.fitting import FitOf

_NEIGHBORS, _ROUNDS = 20, 30
_TEMPERATURE = 3.0
"""The self-trained scores are overconfident."""
_MATCHED, _GUESSED = 0.85, 0.8
"""With several labels a text: the chance of a class whose keyword is there, and the trust in the
model where no keyword is."""
_OTHERWISE = 0.1


class KeywordPredictions(NamedTuple):
    """The keywords' model's output for some texts, with the classes in the keywords' order."""

    matches: Matches
    labelling: Labelling
    probabilities: ClassScores

    def scores(self, classes: Sequence[str], multi_label: bool) -> ClassScores:
        """For `MethodInputs.keywords`. A class without keywords gets a uniform probability."""
        own, keywords = self.probabilities, self.matches.keywords
        if multi_label:
            matched = self.matches.by_class > 0
            trust = np.where(matched.any(axis=1, keepdims=True), _OTHERWISE, _GUESSED)
            own = np.where(matched, _MATCHED + _OTHERWISE * own, trust * own)
        probs = np.full((len(own), len(classes)), 1 / len(classes) / (1 + multi_label), np.float32)
        probs[:, [classes.index(name) for name in keywords.classes]] = np.maximum(own, 1e-4)
        return special.logit(probs) if multi_label else np.log(probs)


@dataclass(frozen=True)
class KeywordMethod:
    """Keywords, and the model that self-training made from their matches."""

    keywords: Keywords
    words: WordModel

    @classmethod
    def train(
        cls,
        bags: BagOfWords,
        matches: Matches,
        terms: TermVectorizer,
        vectors: Vectors,
        features: Vectors | None,
        fit_of: FitOf,
    ) -> Self:
        """It sees no label, so labels can measure it. `features` are whitened vectors."""
        from wordlab.research.tasks.labelling.keywords import recipe  # it imports JAX

        unknown = np.full(len(bags.texts), -1)
        graph = recipe.neighbor_graph(vectors, _NEIGHBORS)
        _, words = recipe.train_word_model(
            bags, matches, terms, graph, features, unknown, _ROUNDS, fit_of
        )
        return cls(matches.keywords, words)

    def predict(self, bags: BagOfWords, features: Vectors | None) -> KeywordPredictions:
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
        return KeywordPredictions(matches, labelling, np.where(chosen, confidence, others))
