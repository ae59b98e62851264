"""The training loop, for your own models and algorithms. See docs/training.md."""

from wordlab.research.data.text.batching import Buckets
from wordlab.research.shards import all_gather, pmean, psum
from wordlab.research.tasks.embeddings.formats.vectors import read_vectors
from wordlab.research.train.fit import fit, load_weights
from wordlab.research.train.job import Fitted, Settings
from wordlab.research.train.state import Algorithm, TrainState
from wordlab.research.train.stopping import Stopping

__all__ = [
    "Algorithm",
    "Buckets",
    "Fitted",
    "Settings",
    "Stopping",
    "TrainState",
    "all_gather",
    "fit",
    "load_weights",
    "pmean",
    "psum",
    "read_vectors",
]
