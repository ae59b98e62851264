"""Learning classes from keyword matches.

    default   keywords → label spreading with equal seed mass → a self-trained word model
    classic   keywords → label spreading

Both spread over whatever document vectors they are given.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from wordlab.research.algorithms.graphs import Kernel
from wordlab.research.algorithms.labels import Labels, one_hot
from wordlab.research.algorithms.propagation import Propagation
from wordlab.research.tasks.labelling.features.bags import Bags, Vectors
from wordlab.research.tasks.labelling.keywords.labellers import Known, keyword_density
from wordlab.research.tasks.labelling.keywords.matching import Matches
from wordlab.research.tasks.labelling.keywords.self_training import (
    SELF_TRAINING,
    make_problem,
    schedule,
)
from wordlab.research.train.job import Fitted

Fit = Callable[..., Fitted]
"""The loop, with its folder given."""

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


def kernel_for(neighbors: int, texts: int) -> Kernel:
    """In a small corpus, many neighbours would reach across the classes."""
    return Kernel(neighbors=max(1, min(neighbors, int(texts**0.5), texts - 1)))


def spread(
    graph: sparse.csr_array, matches: Matches, known: Known, balanced: bool, fit: Fit
) -> Labels:
    """Spread the votes. The texts without a match are faint seeds of the class without keywords."""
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
    return method.solve(graph, seeds, fit).distributions


def self_train(
    bags: Bags,
    tfidf: sparse.csr_array,
    matches: Matches,
    known: Known,
    start: Labels,
    rounds: int,
    fit: Fit,
    features: Vectors | None = None,
) -> Fitted:
    classes = start.shape[1]
    start = start.astype(float) + 1e-12
    fixed = make_problem(
        tfidf,
        start / start.sum(axis=1, keepdims=True),
        one_hot(np.where(known >= 0, -1, matches.votes), classes),
        keyword_density(bags, matches),
        one_hot(known, classes),
        features,
    )
    return fit(SELF_TRAINING, None, fixed, schedule(rounds, features is not None))
