"""Self-training in which no text teaches itself.

Each round counts the terms of every class under the present soft labels, and then labels each
text by the counts of all the *other* texts. This is naive Bayes with EM (Nigam 2000), left one
out: a model that saw a text's own label would only repeat it.

    lift[t, k]  = term t's share of class k / its share of the corpus
    score[d, k] = scale · Σ_t tfidf[d, t] log(1 + lift[t, k])
                  + prior · log share[k] + bonus · density[d, k]

`density` is the part of a text that a class's keywords make up, so a keyword decides a short text
and only nudges a long one. Given an encoder's features, a ridge regression on the same labels is
added to the terms' score; it too leaves each text out, which has a closed form.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import sparse

from wordlab.research import shards
from wordlab.research.tasks.labelling.learning.blocks import BlockedMatrix
from wordlab.research.train.job import Settings
from wordlab.research.train.state import Algorithm, Metrics, TrainState

HYPER = {
    "spread": 4.0,  # the standard deviation that `scale` gives the terms' scores
    "prior": 1.5,
    "bonus": 60.0,
    "sharpness": 3.0,  # a text's target is its probabilities to this power
    "anchor": 0.1,  # plus at least this much of its keywords' vote
}
WITH_FEATURES = HYPER | {"features_share": 0.5, "bonus": 10.0, "anchor": 0.03}
"""An encoder knows what a keyword means in its text, so the bare match counts less."""
_LARGEST_SCALE = 30.0
"""Where the terms say next to nothing, their noise must not be blown up."""
_KNOWN_WEIGHT = 3.0
_BLOCK = 2**17
"""How many entries times classes are handled together."""

SoftLabels = Float[Array, "texts classes"]
TermWeights = Float[Array, "terms classes"]


class SelfTrainingProblem(NamedTuple):
    """The arrays that stay the same in every round."""

    tfidf: BlockedMatrix
    lengths: Float[Array, "texts 1"]
    background: Float[Array, "terms 1"]
    """Each term's share of the corpus."""
    start: SoftLabels
    votes: SoftLabels
    """One-hot where the keywords choose a class."""
    density: SoftLabels
    known: SoftLabels
    """One-hot where a person gave the label."""
    features: Float[Array, "texts size"] | None
    """Scaled so that features · featuresᵀ is the ridge regression's hat matrix."""


def make_problem(
    tfidf: sparse.csr_array,
    start: np.ndarray,
    votes: np.ndarray,
    density: np.ndarray,
    known: np.ndarray,
    features: np.ndarray | None = None,
) -> SelfTrainingProblem:
    blocked = BlockedMatrix.of(tfidf, _BLOCK // start.shape[1])
    totals = tfidf.sum(axis=0, dtype=float)[:, None] + 1e-9
    arrays = (tfidf.sum(axis=1)[:, None], totals / totals.sum(), start, votes, density, known)
    return SelfTrainingProblem(blocked, *jax.tree.map(jnp.float32, (*arrays, features)))


def _local(tfidf: BlockedMatrix) -> BlockedMatrix:
    """This device's share of every block."""
    return tfidf.map_entries(partial(shards.local, axis=1))


def _count(problem: SelfTrainingProblem, targets: SoftLabels) -> TermWeights:
    """tfidfᵀ · targets."""
    return shards.psum(_local(problem.tfidf).T.dot(targets))


def _left_out(
    problem: SelfTrainingProblem, lift: TermWeights, membership: SoftLabels
) -> SoftLabels:
    """Each text's scores, had an average text stood in its place.

    `membership` is each text's target over its class's total, so `lift` is linear in it.
    """
    average = membership * problem.lengths

    def score(texts: Array, terms: Array, weights: Array) -> Array:
        contribution = weights[:, None] * membership[texts] / problem.background[terms]
        others = jnp.maximum(lift[terms] - contribution, 0) + average[texts]
        return weights[:, None] * jnp.log1p(others)

    return shards.psum(_local(problem.tfidf).row_sums(score, membership.shape[1]))


def _regression(
    features: Float[Array, "texts size"], targets: SoftLabels
) -> tuple[Array, SoftLabels]:
    """The weights, and each text's scores had it been left out."""
    targets = targets - targets.mean(axis=0)
    weights, leverage = features.T @ targets, jnp.sum(features**2, axis=1, keepdims=True)
    scores = (features @ weights - leverage * targets) / (1 - leverage)
    return weights, scores - scores.mean(axis=1, keepdims=True)


def _agreement(labels: SoftLabels, votes: SoftLabels) -> Float[Array, ""]:
    """How far the labels follow the keywords' votes: 0 by chance, 1 always (Cohen's kappa)."""
    votes = votes / jnp.maximum(votes.sum(), 1)
    chance = jnp.sum(votes.sum(axis=0) * labels.mean(axis=0))
    return (jnp.sum(votes * labels) - chance) / jnp.maximum(1 - chance, 1e-6)


def _init(state: TrainState, problem: SelfTrainingProblem) -> TrainState:
    classes = problem.start.shape[1]
    params = {
        "terms": jnp.zeros((len(problem.background), classes)),
        "shares": jnp.zeros(classes),
        "bias": jnp.zeros(classes),
        "bonus": jnp.float32(0),
    }
    if problem.features is not None:
        params["features"] = jnp.zeros((problem.features.shape[1], classes))
    return state._replace(params=params, extra={"labels": problem.start, "anchor": jnp.float32(0)})


def _step(
    state: TrainState, batch: None, problem: SelfTrainingProblem
) -> tuple[TrainState, Metrics]:
    hyper, labels = state.hyper, state.extra["labels"]
    anchored = (hyper["anchor"] + state.extra["anchor"]) * problem.votes
    reviewed = problem.known.any(axis=1, keepdims=True)
    targets = labels ** hyper["sharpness"] + anchored
    targets = jnp.where(reviewed, _KNOWN_WEIGHT * problem.known, targets)
    membership = targets / (jnp.sum(targets * problem.lengths, axis=0) + 1e-9)
    lift = _count(problem, membership) / problem.background

    scores = _left_out(problem, lift, membership)
    scores -= scores.mean(axis=1, keepdims=True)
    scale = jnp.minimum(hyper["spread"] / (scores.std() + 1e-9), _LARGEST_SCALE)
    shares = (labels.sum(axis=0) + 1) / sum(labels.shape)
    bias = hyper["prior"] * jnp.log(shares)
    params, fitted = {}, jnp.float32(0)
    if problem.features is not None:
        weights, fitted = _regression(problem.features, targets)
        feature_scale = hyper["features_share"] * hyper["spread"] / (fitted.std() + 1e-9)
        params["features"], fitted = feature_scale * weights, feature_scale * fitted
        scale *= 1 - hyper["features_share"]
    scores = scale * scores + fitted + bias

    # Left alone, EM drifts to the corpus's strongest topics. The less its words follow the
    # keywords, the more the next round listens to the keywords.
    agreement = _agreement(jax.nn.softmax(scores), problem.votes)
    anchor = (1 / jnp.clip(agreement, 0.1, 1) - 1) ** 2
    bonus = hyper["bonus"] * (1 + anchor)
    after = jax.nn.softmax(scores + bonus * problem.density)

    params |= {"terms": scale * jnp.log1p(lift), "shares": shares, "bias": bias, "bonus": bonus}
    changed = jnp.sum(after.argmax(axis=1) != labels.argmax(axis=1))
    metrics: Metrics = {"changed": (changed, len(labels)), "agreement": (agreement, 1)}
    return state._replace(params=params, extra={"labels": after, "anchor": anchor}), metrics


SELF_TRAINING = Algorithm(_init, _step, exact=True)


def schedule(rounds: int, with_features: bool = False) -> Settings:
    hyper = WITH_FEATURES if with_features else HYPER
    return Settings(steps=rounds, evaluate_every=1, save_every=-(-rounds // 2), hyper=hyper)
