"""A linear support vector machine for each class, trained by conjugate gradients.

    minimise over w:   penalty/2 · |w|²  +  1/2 · Σ_i max(0, 1 - y_i w·x_i)²

This is the problem of scikit-learn's `LinearSVC`, whose C is 1 / (2 penalty). The solution is a
weighted sum of the texts, w = Xᵀ · dual_coef, so the state is a number for each text and class,
however many features there are (Chapelle 2007). A direction costs one product with the Gram matrix
K = X Xᵀ, and the line search along it needs no other.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float
from scipy import sparse

from wordlab.research.tasks.labelling.features.matrix import ClassScores, FeatureMatrix
from wordlab.research.tasks.labelling.learning.blocks import BlockedMatrix
from wordlab.research.tasks.labelling.learning.fitting import Fit
from wordlab.research.train.job import Settings
from wordlab.research.train.state import Algorithm, Metrics, TrainState
from wordlab.research.train.stopping import Stopping

ByClass = Float[Array, "rows classes"]

_DUAL_COEF = "amounts"
"""Its name in a run's checkpoints."""
_DIRECTIONS = 6
"""Conjugate directions in a step. Each step restarts from the gradient, so none is stored."""
_NEWTON_STEPS = 2
_MOST_STEPS = 30
_TOLERANCE = 0.005
"""Training ends when a step's last direction lowers the objective by less than this share."""
_SMALL = 2**19
_BLOCK = 2**16
"""Entries times classes that are handled together."""


class SVMProblem(NamedTuple):
    """The parts of a `FeatureMatrix`, and the labels, as a compiled step takes them."""

    terms: BlockedMatrix
    words: BlockedMatrix
    char_ngrams: BlockedMatrix
    dense: Float[ArrayLike, "texts size"]
    signs: Float[ArrayLike, "texts classes"]
    """1 for a text of the class, -1 for another, and 0 for one that is left out."""
    class_weight: Float[ArrayLike, "classes"]
    """How many times a text of the class counts."""


def _padded(count: int, classes: int) -> int:
    """Small sizes are rounded up, so that similar problems share one compiled program."""
    return 2 ** (count - 1).bit_length() if 0 < count * classes <= _SMALL else count


def _blocked(matrix: sparse.csr_array, classes: int, height: int) -> BlockedMatrix:
    count, width = _padded(matrix.nnz, classes), _padded(matrix.shape[1], classes)
    blocked = BlockedMatrix.of(matrix, _BLOCK // classes, count, (height, width))
    return blocked.map_entries(jax.device_put)  # once, for all the fits


def _gram(problem: SVMProblem, dual_coef: ByClass) -> ByClass:
    """K · dual_coef."""
    terms, words, char_ngrams, dense, *_ = problem
    characters = char_ngrams.T.dot(words.T.dot(dual_coef))
    vectors = jnp.matmul(dense, jnp.matmul(jnp.transpose(dense), dual_coef))
    return terms.dot(terms.T.dot(dual_coef)) + words.dot(char_ngrams.dot(characters)) + vectors


def _dot(a: ByClass, b: ByClass) -> Float[Array, "classes"]:
    return jnp.sum(a * b, axis=0)


def _ratio(a: Array, b: Array) -> Array:
    return jnp.where(b > 0, a / b, 0)


def _init(state: TrainState, problem: SVMProblem) -> TrainState:
    blank = jnp.zeros_like(problem.signs)
    return state._replace(params={_DUAL_COEF: blank}, extra={"scores": blank})


def _step(state: TrainState, batch: None, problem: SVMProblem) -> tuple[TrainState, Metrics]:
    penalty, signs = state.hyper["penalty"], jnp.asarray(problem.signs)
    sample_weight = jnp.where(signs > 0, problem.class_weight, 1)

    def residuals(scores: ByClass) -> ByClass:
        return sample_weight * signs * jnp.maximum(1 - signs * scores, 0)

    def descend(turn: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        """Move along a direction chosen by Polak and Ribière's rule. `k_x` is K · x."""
        dual_coef, scores, direction, k_direction, last_descent, last_norm = carry[:-1]
        descent = residuals(scores) - penalty * dual_coef
        norm = _dot(descent, k_descent := _gram(problem, descent))
        beta = jnp.maximum(_ratio(norm - _dot(last_descent, k_descent), last_norm), 0)
        direction, k_direction = descent + beta * direction, k_descent + beta * k_direction
        penalty_slope = penalty * _dot(direction, scores)
        curvature = penalty * _dot(direction, k_direction)
        step_size = jnp.zeros_like(norm)
        for _ in range(_NEWTON_STEPS):
            residual = residuals(scores + step_size * k_direction)
            slope = _dot(residual, k_direction) - penalty_slope - step_size * curvature
            loss_curvature = _dot(sample_weight * k_direction * (residual != 0), k_direction)
            step_size += _ratio(slope, curvature + loss_curvature)
        dual_coef, scores = dual_coef + step_size * direction, scores + step_size * k_direction
        decrease = jnp.sum(step_size * _dot(descent, k_direction)) / 2
        return dual_coef, scores, direction, k_direction, descent, norm, decrease

    zeros = jnp.zeros_like(signs)
    carry = state.params[_DUAL_COEF], state.extra["scores"], *[zeros] * 3, zeros[0], zeros[0, 0]
    dual_coef, scores, *_, decrease = jax.lax.fori_loop(0, _DIRECTIONS, descend, carry)
    regulariser = penalty * jnp.sum(dual_coef * scores)
    objective = (regulariser + jnp.sum(residuals(scores) ** 2 / sample_weight)) / 2
    metrics: Metrics = {
        "loss": (objective, jnp.maximum(jnp.sum(signs[:, 0] != 0), 1)),
        "progress": (_ratio(decrease, objective), 1),
    }
    return state._replace(params={_DUAL_COEF: dual_coef}, extra={"scores": scores}), metrics


SVM = Algorithm(_init, _step, splits="members", exact=True)


class LinearSVM:
    """One-vs-rest SVMs that train on any subset of some labelled texts, and compile once."""

    def __init__(
        self,
        features: FeatureMatrix,
        targets: Bool[np.ndarray, "texts classes"],
        balanced: bool = False,
    ) -> None:
        """If `balanced`, a class's weight is the square root of its negatives / its positives."""
        sizes = targets.sum(axis=0) + 1
        class_weight = np.maximum(len(targets) / sizes - 1, 1, dtype=np.float32) ** (0.5 * balanced)
        self.features, self._signs = features.compact(), np.where(targets, 1, -1).astype(np.float32)
        texts, classes = targets.shape
        terms = _blocked(self.features.terms, classes, texts)
        words = _blocked(self.features.words, classes, texts)
        char_ngrams = _blocked(self.features.char_ngrams, classes, np.shape(words.blank)[1])
        self._problem = SVMProblem(
            terms, words, char_ngrams, features.dense, self._signs, class_weight
        )

    def train(
        self,
        train_mask: Bool[np.ndarray, "texts"],
        penalty: float,
        fit: Fit,
        tolerance: float = _TOLERANCE,
    ) -> ClassScores:
        """The dual coefficients, of which `FeatureMatrix.transpose_dot` makes the weights."""
        settings = Settings(
            steps=_MOST_STEPS,
            evaluate_every=1,
            save_every=1,
            hyper={"penalty": penalty},
            stopping=Stopping(converged=lambda record: record["progress"] < tolerance),
        )
        problem = self._problem._replace(signs=self._signs * train_mask[:, None])
        return np.asarray(fit(SVM, None, problem, settings).weights[0][_DUAL_COEF])
