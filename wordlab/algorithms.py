"""Learning rules for `wordlab.train.fit`, and decoding. See docs/training.md."""

from wordlab.research.algorithms.decoding import beam_search
from wordlab.research.algorithms.gradient_descent import gradient_descent
from wordlab.research.algorithms.optimizers import scheduled
from wordlab.research.algorithms.sampling import sample
from wordlab.research.algorithms.supervised.algorithm import supervised
from wordlab.research.algorithms.transfer import (
    discriminative,
    gradual_unfreezing,
    slanted_triangular,
)
from wordlab.research.tasks.rl.dqn import DQN
from wordlab.research.tasks.rl.pqn import PQN

__all__ = [
    "DQN",
    "PQN",
    "beam_search",
    "discriminative",
    "gradient_descent",
    "gradual_unfreezing",
    "sample",
    "scheduled",
    "slanted_triangular",
    "supervised",
]
