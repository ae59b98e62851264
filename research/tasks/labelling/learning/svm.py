"""A linear support vector machine for each class, trained by conjugate gradients.

    minimise over w:   penalty/2 · |w|²  +  1/2 · Σ_i max(0, 1 - y_i w·x_i)²

This is the problem of scikit-learn's `LinearSVC`, whose C is 1 / (2 penalty). The solution is a
sum of the texts, w = Xᵀa, so the state is `a`: a number for each text and class, however many
features there are (Chapelle 2007). A direction costs one product with X Xᵀ, and the best distance
along it needs no other.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float
from scipy import sparse

from wordlab.research.tasks.labelling.features.matrix import Features, Scores
from wordlab.research.tasks.labelling.learning.blocks import BlockedMatrix
from wordlab.research.tasks.labelling.learning.fitting import Fit
from wordlab.research.train.job import Settings
from wordlab.research.train.state import Algorithm, Metrics, TrainState
from wordlab.research.train.stopping import Stopping

Table = Float[Array, "rows classes"]

_DIRECTIONS = 6
"""In one step. The next starts again from the gradient, so nothing else has to be stored."""
_NEWTON_STEPS = 2
_MOST_STEPS = 30
_TOLERANCE = 0.005
"""Training ends when a step's last direction lowers the objective by less than this share."""
_SMALL = 2**19
_BLOCK = 2**16
"""Entries times classes that are handled together."""


class Problem(NamedTuple):
    terms: BlockedMatrix
    words: BlockedMatrix
    spelling: BlockedMatrix
    dense: Float[ArrayLike, "texts size"]
    signs: Float[ArrayLike, "texts classes"]
    """1 for a text of the class, -1 for another, and 0 for one that is left out."""
    emphasis: Float[ArrayLike, "classes"]
    """How many times a text of the class counts."""


def _padded(count: int, classes: int) -> int:
    """Small sizes are rounded up, so that similar problems share one compiled program."""
    return 2 ** (count - 1).bit_length() if 0 < count * classes <= _SMALL else count


def _blocked(matrix: sparse.csr_array, classes: int, height: int) -> BlockedMatrix:
    count, width = _padded(matrix.nnz, classes), _padded(matrix.shape[1], classes)
    blocked = BlockedMatrix.of(matrix, _BLOCK // classes, count, (height, width))
    return blocked.map_entries(jax.device_put)  # once, for all the fits


def _gram(problem: Problem, amounts: Table) -> Table:
    """X Xᵀ · amounts."""
    terms, words, spelling, dense, *_ = problem
    characters = spelling.T.dot(words.T.dot(amounts))
    with jax.default_matmul_precision("highest"):
        vectors = jnp.matmul(dense, jnp.matmul(jnp.transpose(dense), amounts))
    return terms.dot(terms.T.dot(amounts)) + words.dot(spelling.dot(characters)) + vectors


def _dot(a: Table, b: Table) -> Float[Array, "classes"]:
    return jnp.sum(a * b, axis=0)


def _ratio(a: Array, b: Array) -> Array:
    return jnp.where(b > 0, a / b, 0)


def _init(state: TrainState, problem: Problem) -> TrainState:
    blank = jnp.zeros_like(problem.signs)
    return state._replace(params={"amounts": blank}, extra={"scores": blank})


def _step(state: TrainState, batch: None, problem: Problem) -> tuple[TrainState, Metrics]:
    penalty, signs = state.hyper["penalty"], jnp.asarray(problem.signs)
    counts = jnp.where(signs > 0, problem.emphasis, 1)

    def shortfall(scores: Table) -> Table:
        return counts * signs * jnp.maximum(1 - signs * scores, 0)

    def descend(turn: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        """Along a direction by Polak and Ribière's rule. An `image` is a product with X Xᵀ."""
        amounts, scores, direction, image, last_downhill, last_size = carry[:-1]
        downhill = shortfall(scores) - penalty * amounts
        size = _dot(downhill, downhill_image := _gram(problem, downhill))
        kept = jnp.maximum(_ratio(size - _dot(last_downhill, downhill_image), last_size), 0)
        direction, image = downhill + kept * direction, downhill_image + kept * image
        pull, stiffness = penalty * _dot(direction, scores), penalty * _dot(direction, image)
        distance = jnp.zeros_like(size)
        for _ in range(_NEWTON_STEPS):
            short = shortfall(scores + distance * image)
            slope = _dot(short, image) - pull - distance * stiffness
            distance += _ratio(slope, stiffness + _dot(counts * image * (short != 0), image))
        amounts, scores = amounts + distance * direction, scores + distance * image
        gain = jnp.sum(distance * _dot(downhill, image)) / 2
        return amounts, scores, direction, image, downhill, size, gain

    zeros = jnp.zeros_like(signs)
    carry = state.params["amounts"], state.extra["scores"], *[zeros] * 3, zeros[0], zeros[0, 0]
    amounts, scores, *_, gain = jax.lax.fori_loop(0, _DIRECTIONS, descend, carry)
    objective = (penalty * jnp.sum(amounts * scores) + jnp.sum(shortfall(scores) ** 2 / counts)) / 2
    metrics: Metrics = {
        "loss": (objective, jnp.maximum(jnp.sum(signs[:, 0] != 0), 1)),
        "progress": (_ratio(gain, objective), 1),
    }
    return state._replace(params={"amounts": amounts}, extra={"scores": scores}), metrics


SVM = Algorithm(_init, _step, splits="members", exact=True)


class Machine:
    """The labelled texts, ready for training on any part of them. It compiles once."""

    def __init__(
        self, features: Features, targets: Bool[np.ndarray, "texts classes"], balanced: bool = False
    ) -> None:
        """If `balanced`, a class's texts count the root of how many times they are outnumbered."""
        sizes = targets.sum(axis=0) + 1
        emphasis = np.maximum(len(targets) / sizes - 1, 1, dtype=np.float32) ** (0.5 * balanced)
        self.features, self._signs = features.compact(), np.where(targets, 1, -1).astype(np.float32)
        texts, classes = targets.shape
        terms = _blocked(self.features.terms, classes, texts)
        words = _blocked(self.features.words, classes, texts)
        spelling = _blocked(self.features.spelling, classes, np.shape(words.blank)[1])
        self._problem = Problem(terms, words, spelling, features.dense, self._signs, emphasis)

    def train(
        self,
        used: Bool[np.ndarray, "texts"],
        penalty: float,
        fit: Fit,
        tolerance: float = _TOLERANCE,
    ) -> Scores:
        """How much of each text is in each class's weights: see `Features.totals`."""
        settings = Settings(
            steps=_MOST_STEPS,
            evaluate_every=1,
            save_every=1,
            hyper={"penalty": penalty},
            stopping=Stopping(converged=lambda record: record["progress"] < tolerance),
        )
        problem = self._problem._replace(signs=self._signs * used[:, None])
        return np.asarray(fit(SVM, None, problem, settings).weights[0]["amounts"])
