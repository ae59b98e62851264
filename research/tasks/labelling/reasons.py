"""Why a text got a label: its keywords, its words, and the nearest text with that label."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from wordlab.research.reporting.page import excerpt
from wordlab.research.tasks.labelling.bags import Bags, Vectors
from wordlab.research.tasks.labelling.featurizer import Described, Featurizer, Latent
from wordlab.research.tasks.labelling.learner import Learned
from wordlab.research.tasks.labelling.methods import Labels

_NAMED = 3
_MOST_EXAMPLES, _FEWEST_EACH, _MOST_EACH = 10_000, 20, 500
_EXCERPT = 80
_ALIKE = 0.25
"""The lowest cosine at which a labelled text is shown as a likeness."""
_BLOCK = 10_000


class Examples(NamedTuple):
    """A sample of each class's labelled texts."""

    texts: list[str]
    vectors: Float[np.ndarray, "examples size"]
    classes: Int[np.ndarray, "examples"]

    @classmethod
    def of(cls, texts: Sequence[str], vectors: Vectors, labels: Labels) -> Self:
        most = int(np.clip(_MOST_EXAMPLES // len(labels.classes), _FEWEST_EACH, _MOST_EACH))
        order = np.random.default_rng(0).permutation(np.flatnonzero(labels.known))
        chosen = [order[column][:most] for column in labels.targets[order].T]
        rows, classes = (
            np.concatenate(chosen),
            np.repeat(range(len(chosen)), list(map(len, chosen))),
        )
        shown = [excerpt(texts[row], _EXCERPT) for row in rows]
        return cls(shown, vectors[rows].astype(np.float16), classes)

    def nearest(self, vectors: Vectors, label: int) -> list[str | None]:
        """For each vector, the most similar text of a class, unless none is similar."""
        if not len(own := np.flatnonzero(self.classes == label)):
            return [None] * len(vectors)
        cosines = vectors @ self.vectors[own].astype(np.float32).T
        best = zip(own[cosines.argmax(axis=1)], cosines.max(axis=1), strict=True)
        return [self.texts[example] if cosine >= _ALIKE else None for example, cosine in best]


def _telling_words(
    described: Described, featurizer: Featurizer, learned: Learned, labels: Int[np.ndarray, "texts"]
) -> list[list[str]]:
    """The words that raise each text's score for its label the most, with their n-grams."""
    bags: Bags = described.bags
    if "svm" not in learned.weights:
        return [[] for _ in labels]
    features = described.inputs.features["svm"]
    terms, characters, _ = features.split(learned.weights["svm"])
    columns = featurizer.ngrams.word_columns(bags)
    # A text's n-grams are divided by a length about three times that of its words and pairs.
    effects = columns @ terms[: columns.shape[1]] + features.spelling @ characters / 3
    if not featurizer.multi_label:
        effects -= effects.mean(axis=1, keepdims=True)
    starts, words = bags.counts.indptr, bags.counts.indices
    rows = np.repeat(np.arange(len(labels)), np.diff(starts))
    pulls = (1 + np.log(bags.counts.data)) * effects[words, labels[rows]]
    order = np.lexsort((-pulls, rows))
    pulls, words = pulls[order], words[order]
    early = np.arange(len(rows)) - starts[rows] < _NAMED
    kept = early & (pulls > np.maximum(0.2 * pulls[starts[rows]], 1e-6)) & (labels[rows] >= 0)
    telling: list[list[str]] = [[] for _ in labels]
    for row, word in zip(rows[kept].tolist(), words[kept].tolist(), strict=True):
        telling[row].append(bags.words[word])
    return telling


def explain(
    described: Described,
    featurizer: Featurizer,
    learned: Learned,
    examples: Examples,
    labels: Int[np.ndarray, "texts"],
) -> list[str]:
    """A reason for one class of each text; blank where the class is -1."""
    telling = _telling_words(described, featurizer, learned, labels)
    by_meaning = not isinstance(featurizer.embedding, Latent) or featurizer.anchors is not None
    alike: dict[int, str | None] = {}
    asking = np.array([by_meaning or not words for words in telling])
    for label in np.unique(labels[labels >= 0]):
        rows = np.flatnonzero((labels == label) & asking)
        for part in np.array_split(rows, 1 + len(rows) // _BLOCK):
            alike.update(
                zip(part.tolist(), examples.nearest(described.vectors[part], label), strict=True)
            )

    reasons, hints = [], described.hints
    owners = {name: n for n, name in enumerate(hints.matches.keywords.classes)} if hints else {}
    for row, label in enumerate(labels.tolist()):
        owner = owners.get(featurizer.classes[label])
        words, parts = telling[row], []
        if hints and owner == hints.labelling.labels[row] and learned.blend.weights[-1, label] > 0.5:
            parts.append(hints.labelling.reasons[row])
        else:
            found = hints.matches.of(row) if hints else []
            own = [keyword.typed for keyword in found if keyword.owner == owner]
            others = [keyword.typed for keyword in found if keyword.owner != owner]
            words = [word for word in words if word not in map(str.casefold, own)]
            listed = {
                "keyword": own,
                "words": words,
                "outweighed": others * (not featurizer.multi_label),
            }
            parts += [f"{title}: {', '.join(x[:_NAMED])}" for title, x in listed.items() if x]
        if example := alike.get(row):
            parts.append(f'like "{example}"')
        reasons.append("; ".join(parts or ["no telling word: a guess"]) if label >= 0 else "")
    return reasons
