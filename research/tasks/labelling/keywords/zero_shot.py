"""A linear model that the classes' names and descriptions teach, with no label.

Each text starts from its similarity to each description. Then, in rounds, these guesses are
smoothed over the neighbour graph, and a ridge regression scores each text by the guesses of the
others, which moves a class from its name to its texts. The classes' shares are estimated on the
way. All scores are in standard deviations, so the constants suit any encoder.
"""

import numpy as np
from jaxtyping import Bool
from scipy import special
from scipy.sparse.linalg import LinearOperator, cg

from wordlab.research.algorithms.vectors import unit
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.encoder import SentenceEncoder
from wordlab.research.tasks.labelling.features.graph import KnnGraph, smooth
from wordlab.research.tasks.labelling.features.matrix import ClassScores, FeatureMatrix, Weights
from wordlab.research.tasks.labelling.features.ngrams import NgramVectorizer
from wordlab.research.tasks.labelling.keywords.descriptions import Descriptions
from wordlab.research.tasks.labelling.learning.methods import GivenLabels

_ROUNDS, _SHARPNESS, _POWER = 6, 5.0, 2.5
_MANY = 16
"""Many classes are small and alike, and some of their names are near everything. So they keep
closer to their names and neighbours, and their sizes are evened out. This many are halfway."""
_ALPHA, _NAMES = (0.88, 0.96), (0.2, 0.4)
"""With few classes and with many: the smoothing, and the similarity's weight in each round."""
_PRIOR = 1.1
"""The weight of a class's share. With much more, the largest class takes all."""
_HALF_LEARNT = 20
"""With this many texts a class, the result is half the similarity and half what was learnt."""
_VECTORS_RIDGE, _RIDGE, _STEPS = 15.0, 10.0, 6
_ALL_FEATURES = 0.4
"""With an encoder, the weight of the regression on n-grams too, beside that on vectors alone."""
_REST = 0.3
"""To start with, a class such as `other` wins the least similar texts: this share of them."""
_BY_WORDS = 0.8
"""Without an encoder, what was learnt counts this much less."""
_NGRAMS = 0.04, 0.4
"""Beside an encoder's cosine, the weights of a description's n-grams and of a keyword's."""
_SCALES = 1.5, 1.0
"""From scores to logits, with an encoder and without."""
_LABELS_A_TEXT = 1.5
"""What is expected, where a text may have several."""


def _spread(scores: ClassScores) -> float:
    return float((scores - scores.mean(axis=1, keepdims=True)).std()) + 1e-6


def _standardised(features: FeatureMatrix, weights: Weights) -> Weights:
    """Weights whose scores have mean 0 and the same deviation in every class."""
    weights = weights / (features.dot(weights).std(axis=0) + 1e-6)
    weights[-1] -= (scores := features.dot(weights)).mean(axis=0)
    return weights / _spread(scores - scores.mean(axis=0))


def _ridge(features: FeatureMatrix, targets: ClassScores) -> Weights:
    """A few steps of conjugate gradients on the dual problem."""

    def product(flat: np.ndarray) -> np.ndarray:
        dual = flat.reshape(targets.shape)
        return (features.dot(features.transpose_dot(dual)) + _RIDGE * dual).ravel()

    system = LinearOperator((targets.size,) * 2, product, dtype=np.float32)
    dual = cg(system, (targets - targets.mean(axis=0)).ravel(), maxiter=_STEPS)[0]
    return features.transpose_dot(dual.reshape(targets.shape))


def _guesses(
    similarity: ClassScores, findable: Bool[np.ndarray, "classes"], graph: KnnGraph
) -> tuple[ClassScores, Weights, np.ndarray]:
    """The texts' soft labels, the regression on their vectors, and each class's prior score."""
    scores, classes, vectors = similarity, len(findable), graph.vectors[graph.anchors]
    many = classes / (classes + _MANY)
    alpha, names = (low + many * (high - low) for low, high in (_ALPHA, _NAMES))
    ridge = _VECTORS_RIDGE * classes * np.eye(vectors.shape[1], dtype=np.float32)
    solution = np.linalg.solve(vectors.T @ vectors + ridge, vectors.T)
    leverage = np.einsum("ij,ji->i", vectors, solution)[:, None]
    for _ in range(_ROUNDS):
        logits = np.where(findable, scores * (_SHARPNESS / _spread(scores)), -np.inf)
        probs = smooth(graph.adjacency, special.softmax(logits, axis=1), alpha).clip(1e-9)
        guesses = (probs / probs.mean(axis=0) ** many) ** _POWER
        guesses = guesses * findable / (guesses @ findable)[:, None]
        weights = solution @ (centred := guesses - (shares := guesses.mean(axis=0)))
        left_out = (vectors @ weights - leverage * centred) / (1 - leverage)
        norms = np.linalg.norm(weights, axis=0) ** many * left_out.std(axis=0) ** (1 - many) + 1e-9
        left_out /= norms
        prior = _PRIOR * classes**0.5 * (shares - 1 / classes)
        scores = names * similarity + (1 - names) / _spread(left_out) * left_out + prior
    return guesses, weights / norms, prior


def _agreement(ours: ClassScores, theirs: ClassScores) -> float:
    """Cohen's kappa of their best classes: 0 by chance, and 1 if they are always the same."""
    labels = ours.argmax(axis=1), theirs.argmax(axis=1)
    first, second = (np.bincount(one, minlength=ours.shape[1]) / len(one) for one in labels)
    return float((np.mean(np.equal(*labels)) - first @ second) / (1 - first @ second + 1e-6))


def train_on_similarity(
    features: FeatureMatrix,
    likeness: Weights,
    rest: Bool[np.ndarray, "classes"],
    findable: Bool[np.ndarray, "classes"],
    graph: KnnGraph,
    multi_label: bool,
) -> Weights:
    """The weights of each class's logit. The last of the `features` is constant.

    `likeness` gives a text's similarity to each class, and `rest` marks those such as `other`.
    Only the `findable` ones move towards their texts.
    """
    if len(graph.anchors) < 2 or not findable.any():
        return likeness
    features, classes = features.rows(graph.anchors), len(rest)
    likeness, encoded = likeness.copy(), features.dense.shape[1] > 1
    likeness[-1] -= features.dot(likeness).mean(axis=0)
    if not rest.all():
        likeness[-1, rest] += np.quantile(features.dot(likeness)[:, ~rest].max(axis=1), _REST)
    likeness /= _spread(features.dot(likeness))
    start = similarity = features.dot(likeness)
    if not encoded:  # a few shared letters mean nothing, and a shared word much
        start = (squared := similarity.clip(0) ** 2) / _spread(squared)
    guesses, on_vectors, prior = _guesses(start, findable, graph)
    learnt = _standardised(features, _ridge(features, guesses))
    if encoded:
        dense = np.zeros_like(learnt)
        dense[features.sparse_size : -1] = on_vectors
        dense[-1] = -(scores := features.dot(dense)).mean(axis=0)
        dense /= _spread(scores + dense[-1])
        learnt = _ALL_FEATURES * learnt + (1 - _ALL_FEATURES) * dense
    share = len(features) / (len(features) + _HALF_LEARNT * classes)
    share *= (1 if encoded else _BY_WORDS) / (1 + multi_label)
    weights = (1 - share) * likeness + share * learnt
    weights[-1] += prior
    # The less the texts bear the names out, the less sure the model is.
    scale = _SCALES[not encoded] * max(_agreement(features.dot(weights), similarity), 0.01) ** 0.5
    if multi_label:
        weights[-1] += special.ndtri(_LABELS_A_TEXT / (classes + 2))
    return (scale * weights).astype(np.float32)


def train_on_descriptions(
    descriptions: Descriptions,
    labels: GivenLabels,
    bags: BagOfWords,
    ngrams: NgramVectorizer,
    encoder: SentenceEncoder | None,
    features: FeatureMatrix,
    graph: KnnGraph,
) -> Weights:
    """Of the `labels`, it sees only the classes' names, so they can measure it."""
    classes = labels.classes
    texts = list(map(descriptions.text, classes))
    weight, of_keyword = _NGRAMS if encoder else (1, 1)
    phrases = [(text, label, weight) for label, text in enumerate(texts)]
    for label, name in enumerate(classes):
        phrases += [(word, label, of_keyword) for word in descriptions.keywords.get(name, ())]
    said = BagOfWords([phrase for phrase, _, _ in phrases], bags.costs)
    owners = np.zeros((len(said.texts) + 1, len(classes)), np.float32)  # the last is for blanks
    for row, (_, label, weight) in zip(said.text_of_row, phrases, strict=True):
        owners[row, label] += weight
    likeness = np.zeros((features.sparse_size + features.dense.shape[1], len(classes)), np.float32)
    if said.texts:
        likeness[: features.sparse_size] = ngrams.transform(said).transpose_dot(owners[:-1])
    if encoder and len(named := np.flatnonzero(list(map(bool, texts)))):
        vectors = unit(encoder([texts[label] for label in named]).vectors)
        centred = unit(vectors - vectors.sum(axis=0) / (len(named) + 1))
        likeness[features.sparse_size : -1, named] = centred.T
    rest = np.array(list(map(descriptions.takes_rest, classes)))
    findable = descriptions.findable(classes, bags, bool(encoder))
    return train_on_similarity(features, likeness, rest, findable, graph, labels.multi_label)
