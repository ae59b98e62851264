"""The scikit-learn estimators."""

from wordlab.research.tasks.labelling.estimator import TextClassifier
from wordlab.research.tasks.spreading.estimators import (
    LabelPropagation,
    LabelSpreading,
    PoissonLearning,
)

__all__ = ["LabelPropagation", "LabelSpreading", "PoissonLearning", "TextClassifier"]
