"""Learning rules for `wordlab.train.fit`, and decoding. See docs/training.md."""

from wordlab.research.algorithms.decoding import beam_search
from wordlab.research.algorithms.gradient_descent import gradient_descent
from wordlab.research.algorithms.supervised import supervised
from wordlab.research.algorithms.transfer import (
    discriminative,
    gradual_unfreezing,
    slanted_triangular,
)

__all__ = [
    "beam_search",
    "discriminative",
    "gradient_descent",
    "gradual_unfreezing",
    "slanted_triangular",
    "supervised",
]
