"""A sample of each class's labelled texts, and the nearest of them to any text."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from wordlab.research.algorithms.vectors import Vectors
from wordlab.research.tasks.labelling.features.matrix import ClassScores

_MOST, _FEWEST_EACH, _MOST_EACH = 20_000, 20, 1000
_BLOCK = 10_000


class Exemplars(NamedTuple):
    """Labelled texts that new ones are compared with. Runs store them under the fields' names."""

    rows: Int[np.ndarray, "exemplars"]
    vectors: Float[np.ndarray, "exemplars size"]
    classes: Int[np.ndarray, "exemplars"]

    @classmethod
    def of(cls, vectors: Vectors, targets: Bool[np.ndarray, "texts classes"]) -> Self:
        most = int(np.clip(_MOST // targets.shape[1], _FEWEST_EACH, _MOST_EACH))
        order = np.random.default_rng(0).permutation(len(targets))
        chosen = [order[column][:most] for column in targets[order].T]
        rows = np.concatenate(chosen)
        classes = np.repeat(np.arange(len(chosen)), list(map(len, chosen)))
        return cls(rows, vectors[rows].astype(np.float16), classes)

    def nearest(
        self, vectors: Vectors, label: int, product: Callable[..., ClassScores] = np.matmul
    ) -> tuple[Int[np.ndarray, "texts"], Float[np.ndarray, "texts"]]:
        """Each text's nearest exemplar of one class, and their cosine; -1 and 0 if it has none."""
        found, cosines = np.full(len(vectors), -1), np.zeros(len(vectors), np.float32)
        if len(members := np.flatnonzero(self.classes == label)):
            exemplars = self.vectors[members].astype(np.float32).T
            for start in range(0, len(vectors), _BLOCK):
                products = product(vectors[block := slice(start, start + _BLOCK)], exemplars)
                found[block] = members[products.argmax(axis=1)]
                cosines[block] = products.max(axis=1)
        return found, cosines

    def scores(self, vectors: Vectors, classes: int) -> ClassScores:
        """How much less similar each class's nearest exemplar is than the nearest of all."""
        cosines = np.stack([self.nearest(vectors, label)[1] for label in range(classes)], axis=1)
        return cosines - cosines.max(axis=1, keepdims=True)
