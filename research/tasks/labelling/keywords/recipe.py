"""From keyword matches to a model: label spreading over the texts' graph, then self-training."""

import numpy as np
from scipy import sparse

from wordlab.research.algorithms.labels import Labels, one_hot
from wordlab.research.algorithms.propagation import Propagation
from wordlab.research.algorithms.vectors import Vectors
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.graph import kernel_for
from wordlab.research.tasks.labelling.features.terms import TermVectorizer
from wordlab.research.tasks.labelling.keywords.matching import Matches
from wordlab.research.tasks.labelling.keywords.self_training import (
    SELF_TRAINING,
    make_problem,
    schedule,
)
from wordlab.research.tasks.labelling.keywords.word_model import (
    SELF_TRAINING_STAGE,
    Known,
    WordModel,
    keyword_density,
)
from wordlab.research.tasks.labelling.learning.fitting import FitOf

_ALPHA = 0.8
_OTHER_MASS = 3.0
"""To start with, a class must be this many times denser near a text than it is overall."""


def neighbor_graph(vectors: Vectors, neighbors: int) -> sparse.csr_array:
    """A text whose vector is zero has no known word, and gets no links."""
    rows, size = np.flatnonzero(vectors.any(axis=1)), len(vectors)
    if len(rows) < 2:
        return sparse.csr_array((size, size), dtype=np.float32)
    links = kernel_for(neighbors, len(rows)).graph(vectors[rows]).tocoo()
    return sparse.csr_array((links.data, (rows[links.row], rows[links.col])), (size, size))


def spread(
    graph: sparse.csr_array, matches: Matches, known: Known, balanced: bool, fit_of: FitOf
) -> Labels:
    """Spread the votes. The texts without a match are faint seeds of the class without keywords.

    If `balanced`, each class's seeds have the same total weight.
    """
    classes, other = len(matches.keywords.classes), matches.keywords.other
    seeds = one_hot(np.where(known >= 0, known, matches.votes), classes)
    if other is not None:
        usual = seeds.sum() / (classes - 1)
        unmatched = ~matches.by_class.any(axis=1) & (known < 0)
        seeds[unmatched, other] = usual / max(unmatched.sum(), 1)
    if balanced:
        seeds /= np.maximum(seeds.sum(axis=0), 1e-9)
        if other is not None:
            seeds[:, other] *= _OTHER_MASS
    method = Propagation("spreading", alpha=_ALPHA, tolerance=1e-4)
    return method.solve(graph, seeds, fit_of("spreading")).distributions


def train_word_model(
    bags: BagOfWords,
    matches: Matches,
    terms: TermVectorizer,
    graph: sparse.csr_array,
    features: Vectors | None,
    known: Known,
    rounds: int,
    fit_of: FitOf,
) -> tuple[Labels, WordModel]:
    """The labels after spreading, and the model that self-training makes from them.

    `features` are an encoder's whitened vectors.
    """
    classes = len(matches.keywords.classes)
    distributions = spread(graph, matches, known, True, fit_of)
    start = distributions.astype(float) + 1e-12
    problem = make_problem(
        terms.transform(bags),
        start / start.sum(axis=1, keepdims=True),
        one_hot(np.where(known >= 0, -1, matches.votes), classes),
        keyword_density(bags, matches),
        one_hot(known, classes),
        features,
    )
    settings = schedule(rounds, features is not None)
    fitted = fit_of(SELF_TRAINING_STAGE)(SELF_TRAINING, None, problem, settings)
    return distributions, WordModel(terms, fitted.weights[0])
