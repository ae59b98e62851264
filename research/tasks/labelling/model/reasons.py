"""Why a text got a label: its keywords, its words, and the nearest text with that label."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from jaxtyping import Bool, Int

from wordlab.research.tasks.labelling.features.lsa import LSA
from wordlab.research.tasks.labelling.features.matrix import steady_product
from wordlab.research.tasks.labelling.learning.learner import StackedModel
from wordlab.research.tasks.labelling.model.featurizer import FeaturizedTexts, Featurizer

Reasons = Literal["examples", "words", "none"]
"""Whether reasons also quote training texts, name only a text's own words, or are left out."""

QUOTE = 'like "'
"""What stands before an excerpt."""

_NAMED = 3
_MIN_COSINE = 0.25
"""The lowest cosine at which a labelled text is quoted as similar."""
_MIN_CONTRIBUTION = 0.5
"""Beside a similar text, words are named if the n-grams add this much to the label's log odds."""


def _top_words(
    featurized: FeaturizedTexts,
    featurizer: Featurizer,
    model: StackedModel,
    labels: Int[np.ndarray, "texts"],
) -> tuple[list[list[str]], Bool[np.ndarray, "texts"]]:
    """The words that raise each text's score for its label the most, and whether by much."""
    bags = featurized.bags
    top_words: list[list[str]] = [[] for _ in labels]
    weights = model.weights.get("svm")
    if featurizer.described is not None:
        described = model.blend.weights[-1].astype(np.float32) * featurizer.described
        weights = described if weights is None else described + weights
    if weights is None:
        return top_words, np.zeros(len(labels), bool)
    features = featurized.inputs.features["svm"]
    terms, characters, _ = features.split(weights)
    columns = featurizer.ngrams.word_columns(bags)
    # A text's character n-grams are divided by about three times the length of its words and pairs.
    word_weights = columns @ terms[: columns.shape[1]] + features.char_ngrams @ characters / 3
    if not featurizer.multi_label:
        word_weights -= word_weights.mean(axis=1, keepdims=True)
    asked = np.flatnonzero(labels >= 0)
    tf = features.words[asked]
    starts, words = tf.indptr, tf.indices
    rows = np.repeat(np.arange(len(asked)), np.diff(starts))
    contributions = tf.data * word_weights[words, labels[asked[rows]]]
    strong = 3 * np.bincount(asked[rows], contributions.clip(0), len(labels)) >= _MIN_CONTRIBUTION
    rarest = featurizer.ngrams.words.idf.max(initial=1)
    idf = np.where(np.diff(columns.indptr), columns.sum(axis=1), rarest)
    contributions *= idf[words]  # a rare word says more to a reader
    order = np.lexsort((-contributions, rows))
    contributions, words = contributions[order], words[order]
    early = np.arange(len(rows)) - starts[rows] < _NAMED
    kept = early & (contributions > np.maximum(0.2 * contributions[starts[rows]], 1e-9))
    for row, word in zip(asked[rows[kept]].tolist(), words[kept].tolist(), strict=True):
        top_words[row].append(bags.words[word])
    return top_words, strong


def explain(
    featurized: FeaturizedTexts,
    featurizer: Featurizer,
    model: StackedModel,
    excerpts: Sequence[str],
    labels: Int[np.ndarray, "texts"],
) -> list[str]:
    """A reason for one class of each text; blank for -1. Without `excerpts`, it quotes none."""
    top_words, strong = _top_words(featurized, featurizer, model, labels)
    by_meaning = not isinstance(featurizer.embedding, LSA) or featurizer.anchors is not None
    asking, similar = by_meaning | ~strong, np.full(len(labels), -1)
    for label in np.unique(labels[labels >= 0]) if excerpts else ():
        rows = np.flatnonzero((labels == label) & asking)
        nearest, cosines = model.exemplars.nearest(featurized.vectors[rows], label, steady_product)
        similar[rows] = np.where(cosines >= _MIN_COSINE, nearest, -1)

    reasons, by_keywords = [""] * len(labels), featurized.by_keywords
    classes = by_keywords.matches.keywords.classes if by_keywords else []
    owners = {name: number for number, name in enumerate(classes)}
    for row in np.flatnonzero(labels >= 0).tolist():
        owner = owners.get(featurizer.classes[label := labels[row]])
        if (
            by_keywords
            and owner == by_keywords.labelling.labels[row]
            and model.blend.weights[-1, label] > 0.5
        ):
            parts = [by_keywords.labelling.reasons[row]]
        else:
            found = by_keywords.matches.of(row) if by_keywords else []
            agreeing = [keyword.typed for keyword in found if keyword.owner == owner]
            against = [keyword.typed for keyword in found if keyword.owner != owner]
            words = top_words[row] if strong[row] or similar[row] < 0 else []
            listed = {
                "keyword": agreeing,
                "words": [word for word in words if word not in map(str.casefold, agreeing)],
                "outweighed": [] if featurizer.multi_label else against,
            }
            parts = [f"{title}: {', '.join(x[:_NAMED])}" for title, x in listed.items() if x]
        if similar[row] >= 0:
            parts.append(f'{QUOTE}{excerpts[similar[row]]}"')
        reasons[row] = "; ".join(parts or ["no telling word: a guess"])
    return reasons
