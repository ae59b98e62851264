"""Label texts from whatever you have: class names, keywords, a few labels, all labels, or a mix.

    python launch.py --experiment classifier --data tickets.csv --out runs/tickets

docs/classifier.md has the guide and the method.
"""

from dataclasses import dataclass

from wordlab.experiments.harness.check import run_check
from wordlab.research.runs.run import Result
from wordlab.research.tasks.labelling.config import ClassifierConfig
from wordlab.research.tasks.labelling.predictor import StoredClassifier


@dataclass(frozen=True, kw_only=True)
class Config(ClassifierConfig):
    pass


TINY = Config(folds=2, max_terms=40)
Model = StoredClassifier


def run(config: Config) -> Result:
    """Label the texts, or go on doing so, and write the run folder; or only check the keywords."""
    # Training is imported here, so that --predict starts without it.
    from wordlab.experiments.harness.launch import launch
    from wordlab.research.tasks.labelling.pipeline import check, read_inputs, train

    return run_check(config, check) if config.check else launch(config, read_inputs, train)
