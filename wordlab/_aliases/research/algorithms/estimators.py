"""Another name for `wordlab.estimators`, which released programs import."""

from wordlab.estimators import LabelPropagation, LabelSpreading, PoissonLearning

__all__ = ["LabelPropagation", "LabelSpreading", "PoissonLearning"]
