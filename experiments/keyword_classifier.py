"""Label unlabelled texts from a few keywords a class, each with a confidence and a reason.

    python launch.py --experiment keyword_classifier --data tickets.csv --keywords keywords.json

docs/keyword_classifier.md has the guide and the method.
"""

from dataclasses import dataclass

from wordlab.experiments.harness.check import run_check
from wordlab.research.runs.run import Result
from wordlab.research.tasks.labelling.keyword_classifier.config import KeywordConfig
from wordlab.research.tasks.labelling.keyword_classifier.predictor import StoredKeywordClassifier


@dataclass(frozen=True, kw_only=True)
class Config(KeywordConfig):
    pass


TINY = Config(max_terms=400, vector_size=8, rounds=4)
Model = StoredKeywordClassifier


def run(config: Config) -> Result:
    """Label the texts, or go on doing so, and write the run folder; or only check the keywords."""
    # Training is imported here, so that --predict starts without it.
    from wordlab.experiments.harness.launch import launch
    from wordlab.research.tasks.labelling.keyword_classifier.pipeline import (
        check,
        read_inputs,
        train,
    )

    return run_check(config, check) if config.check else launch(config, read_inputs, train)
