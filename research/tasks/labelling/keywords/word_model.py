"""The linear model that keywords teach, and the label, confidence and reason that it gives."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse, special

from wordlab.research.algorithms.labels import Labels, one_hot
from wordlab.research.algorithms.vectors import Vectors
from wordlab.research.data.text.spelling import plain
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords, words_of
from wordlab.research.tasks.labelling.features.terms import TermVectorizer
from wordlab.research.tasks.labelling.keywords.matching import Keyword, Matches

Known = Int[np.ndarray, "texts"]
"""The class that a person gave each text, or -1."""

SELF_TRAINING_STAGE = "self_training"
"""The stage of a run that holds the weights of a `WordModel`."""
NAMED = 3
"""How many keywords, words or rows a reason names."""


class Labelling(NamedTuple):
    """For each distinct text: its class's number, a confidence and a reason."""

    labels: Int[np.ndarray, "texts"]
    confidence: Float[np.ndarray, "texts"]
    reasons: list[str]


def keyword_density(bags: BagOfWords, matches: Matches) -> Labels:
    """Roughly the share of a text's words that are each class's keywords."""
    return np.log2(1 + matches.by_class) / (np.diff(bags.counts.indptr)[:, None] + 2)


def listed(title: str, names: Iterable[str]) -> list[str]:
    return [f"{title}: {joined}"] if (joined := ", ".join(list(names)[:NAMED])) else []


def outweighed(matches: Matches, row: int, label: int) -> list[str]:
    """The part of a reason that names the text's keywords of other classes."""

    def named(keyword: Keyword) -> str:
        return f"{keyword.typed} ({matches.keywords.classes[keyword.owner]})"

    return listed("outweighed", (named(k) for k in matches.of(row) if k.owner != label))


def fallback(matches: Matches, shares: Float[np.ndarray, "classes"]) -> tuple[int, float, str]:
    """The label, confidence and reason of a text that gives no evidence at all."""
    other = matches.keywords.other
    if other is None:
        return int(shares.argmax()), shares.max(), "no known word: a guess of the largest class"
    return other, shares[other], "fits no class: no known word"


def _confidence(
    log_odds: Float[np.ndarray, "texts"],
    terms: Float[np.ndarray, "texts"],
    share: Float[np.ndarray, "texts"],
    voted: Bool[np.ndarray, "texts"],
    classes: int,
) -> Float[np.ndarray, "texts"]:
    """The chance that a label is right. A self-trained model's own probabilities are far too high.

    The coefficients are a maximum-likelihood fit, on the tuning third of every benchmark case.
    """
    logit = (
        1.53 * np.log1p(log_odds.clip(0))
        + 0.70 * np.log1p(terms)
        + 1.06 * np.log(np.minimum(share * classes, 4))
        + 0.73 * voted
    )
    return 1 / classes + (1 - 1 / classes) * special.expit(logit - 4.63)


@dataclass(frozen=True)
class WordModel:
    """The result of self-training. It is linear, so a reason can name what raised the score."""

    terms: TermVectorizer
    weights: Mapping[str, Any]

    def scores(self, bags: BagOfWords, matches: Matches, features: Vectors | None = None) -> Labels:
        return self._scores(self.terms.transform(bags), bags, matches, features)

    def _scores(
        self, tfidf: sparse.csr_array, bags: BagOfWords, matches: Matches, features: Vectors | None
    ) -> Labels:
        scores = tfidf @ self.weights["terms"] + self.weights["bias"]
        if features is not None:
            scores += features @ self.weights["features"]
        scores += self.weights["bonus"] * keyword_density(bags, matches)
        return scores

    def label(
        self, bags: BagOfWords, matches: Matches, features: Vectors | None = None
    ) -> Labelling:
        tfidf, weights = self.terms.transform(bags), self.weights
        scores = self._scores(tfidf, bags, matches, features)
        by_encoder = np.zeros_like(scores) if features is None else features @ weights["features"]
        labels = scores.argmax(axis=1)
        chosen = one_hot(labels, scores.shape[1])
        rivals = np.where(chosen, -np.inf, scores)
        confidence = _confidence(
            scores.max(axis=1) - special.logsumexp(rivals, axis=1),
            np.minimum(np.diff(tfidf.indptr), self.terms.usual_length),
            weights["shares"][labels],
            matches.votes == labels,
            scores.shape[1],
        )
        gradients = chosen - special.softmax(rivals, axis=1)  # of the chosen class's log odds
        tf, idf = self.terms.factors(bags)
        by_word, is_known = idf @ weights["terms"], np.diff(idf.indptr) > 0
        reasons = []
        for row, label in enumerate(labels):
            span = slice(*tf.indptr[row : row + 2])
            words = tf.indices[span]
            if features is None and not (is_known[words].any() or matches.of(row)):
                labels[row], confidence[row], reason = fallback(matches, weights["shares"])
                reasons.append(reason)
                continue
            contributions = tf.data[span] * (by_word[words] @ gradients[row])
            strongest = np.argsort(-contributions, kind="stable")[: 3 * NAMED]
            least = max(0.1 * contributions.max(initial=0), 1e-6)
            top_words = [bags.words[words[i]] for i in strongest if contributions[i] > least]
            similar = by_encoder[row] @ gradients[row] > least
            reasons.append(_word_reason(matches, row, label, top_words, similar))
        return Labelling(labels, confidence, reasons)


def _word_reason(
    matches: Matches, row: int, label: int, top_words: list[str], similar: bool
) -> str:
    typed_keywords = [keyword.typed for keyword in matches.of(row, label)]
    keyword_words = {
        word for typed in typed_keywords for word in (plain(typed), *words_of(plain(typed), {}))
    }
    parts = listed("keyword", typed_keywords) + listed(
        "words", (w for w in top_words if w not in keyword_words)
    )
    parts += ["similar meaning"] * int(similar)
    if label == matches.keywords.other:
        parts.insert(0, "fits no class")
    parts = parts or ["no telling word: the larger class"]
    return "; ".join(parts + outweighed(matches, row, label))
