"""The training loop, for your own models and algorithms. See docs/training.md."""

from wordlab.research.train.job import Fitted, Settings
from wordlab.research.train.standalone import fit, load_weights
from wordlab.research.train.state import Algorithm, TrainState
from wordlab.research.train.stopping import Stopping

__all__ = ["Algorithm", "Fitted", "Settings", "Stopping", "TrainState", "fit", "load_weights"]
