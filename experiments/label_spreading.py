"""Label every row of a numeric table from a few labelled ones, over a neighbour graph.

    python launch.py --experiment label_spreading --data points.csv --out runs/points

docs/label_spreading.md has the guide and the methods.
"""

from dataclasses import dataclass

from wordlab.experiments.harness.launch import launch
from wordlab.research.runs.run import Result
from wordlab.research.tasks.spreading.config import SpreadingConfig
from wordlab.research.tasks.spreading.pipeline import SpreadingModel, read_points, spread_labels


@dataclass(frozen=True, kw_only=True)
class Config(SpreadingConfig):
    pass


TINY = Config(data="moons", save_every=20)

Model = SpreadingModel


def run(config: Config) -> Result:
    """Label the rows, or go on doing so, and write the run folder."""
    return launch(config, read_points, spread_labels)
