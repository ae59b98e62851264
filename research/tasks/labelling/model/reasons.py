"""Why a text got a label: its keywords, its words, and the nearest text with that label."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int

from wordlab.research.tasks.labelling.features.lsa import Latent
from wordlab.research.tasks.labelling.learning.learner import Learned
from wordlab.research.tasks.labelling.model.featurizer import Described, Featurizer

_NAMED = 3
_ALIKE = 0.25
"""The lowest cosine at which a labelled text is shown as a likeness."""
_TELLING = 0.5
"""Beside a likeness, words are named if the n-grams add this much to the label's log odds."""


def _telling_words(
    described: Described, featurizer: Featurizer, learned: Learned, labels: Int[np.ndarray, "texts"]
) -> tuple[list[list[str]], Bool[np.ndarray, "texts"]]:
    """The words that raise each text's score for its label the most, and whether it matters."""
    bags = described.bags
    telling: list[list[str]] = [[] for _ in labels]
    if "svm" not in learned.weights:
        return telling, np.zeros(len(labels), bool)
    features, weights = described.inputs.features["svm"], learned.weights["svm"]
    terms, characters, _ = features.split(weights)
    columns = featurizer.ngrams.word_columns(bags)
    # A text's character n-grams are divided by about three times the length of its words and pairs.
    effects = columns @ terms[: columns.shape[1]] + features.spelling @ characters / 3
    if not featurizer.multi_label:
        effects -= effects.mean(axis=1, keepdims=True)
    asked = np.flatnonzero(labels >= 0)
    often = features.words[asked]
    starts, words = often.indptr, often.indices
    rows = np.repeat(np.arange(len(asked)), np.diff(starts))
    pulls = often.data * effects[words, labels[asked[rows]]]
    strong = 3 * np.bincount(asked[rows], pulls.clip(0), len(labels)) >= _TELLING
    rarity = np.where(np.diff(columns.indptr), columns.sum(axis=1), columns.data.max(initial=1))
    pulls *= rarity[words]  # a rare word says more to a reader
    order = np.lexsort((-pulls, rows))
    pulls, words = pulls[order], words[order]
    early = np.arange(len(rows)) - starts[rows] < _NAMED
    kept = early & (pulls > np.maximum(0.2 * pulls[starts[rows]], 1e-9))
    for row, word in zip(asked[rows[kept]].tolist(), words[kept].tolist(), strict=True):
        telling[row].append(bags.words[word])
    return telling, strong


def explain(
    described: Described,
    featurizer: Featurizer,
    learned: Learned,
    excerpts: Sequence[str],
    labels: Int[np.ndarray, "texts"],
) -> list[str]:
    """A reason for one class of each text; blank for -1. `excerpts` show the learned examples."""
    telling, strong = _telling_words(described, featurizer, learned, labels)
    by_meaning = not isinstance(featurizer.embedding, Latent) or featurizer.anchors is not None
    asking, alike = by_meaning | ~strong, np.full(len(labels), -1)
    for label in np.unique(labels[labels >= 0]):
        rows = np.flatnonzero((labels == label) & asking)
        nearest, cosines = learned.examples.nearest(described.vectors[rows], label)
        alike[rows] = np.where(cosines >= _ALIKE, nearest, -1)

    reasons, hints = [""] * len(labels), described.hints
    owners = {name: n for n, name in enumerate(hints.matches.keywords.classes)} if hints else {}
    for row in np.flatnonzero(labels >= 0).tolist():
        owner = owners.get(featurizer.classes[label := labels[row]])
        if (
            hints
            and owner == hints.labelling.labels[row]
            and learned.blend.weights[-1, label] > 0.5
        ):
            parts = [hints.labelling.reasons[row]]
        else:
            found = hints.matches.of(row) if hints else []
            agreeing = [keyword.typed for keyword in found if keyword.owner == owner]
            against = [keyword.typed for keyword in found if keyword.owner != owner]
            words = telling[row] if strong[row] or alike[row] < 0 else []
            listed = {
                "keyword": agreeing,
                "words": [word for word in words if word not in map(str.casefold, agreeing)],
                "outweighed": [] if featurizer.multi_label else against,
            }
            parts = [f"{title}: {', '.join(x[:_NAMED])}" for title, x in listed.items() if x]
        if alike[row] >= 0:
            parts.append(f'like "{excerpts[alike[row]]}"')
        reasons[row] = "; ".join(parts or ["no telling word: a guess"])
    return reasons
