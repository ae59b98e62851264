"""The names in the pickles of `TextClassifier` that version 0.2 made, which held its objects.

Unpickling imports each class by its module's path, and gives a named tuple its fields by position
and any other object its attributes by name. So the classes below keep their fields' order and
names, or `rename_fields` says what changed.
"""

import importlib
import sys
from functools import partial
from types import ModuleType
from typing import Any

_MOVED = {
    "bags": {"Terms": "features.terms.TermVectorizer"},
    "basis": {"Basis": "features.whitening.Whitening"},
    "blend": {"Blend": "learning.blend.Blend"},
    "classifier": {"Classifier": "model.classifier.Classifier"},
    "encoder": {"Encoder": "features.encoder.SentenceEncoder"},
    "estimates": {"Estimate": "learning.estimates.AccuracyEstimate"},
    "examples": {"Examples": "learning.exemplars.Exemplars"},
    "featurizer": {"Featurizer": "model.featurizer.Featurizer", "Latent": "features.lsa.LSA"},
    "keyword_model": {"KeywordMethod": "keywords.method.KeywordMethod"},
    "labellers": {"WordModel": "keywords.word_model.WordModel"},
    "learner": {"Learned": "learning.learner.StackedModel"},
    "matching": {"Keyword": "keywords.matching.Keyword", "Keywords": "keywords.matching.Keywords"},
    "ngrams": {
        "NGrams": "features.ngrams.NgramVectorizer",
        "Vocabulary": "features.ngrams.IdfTable",
    },
    "space": {"Anchors": "features.graph.Anchors"},
}
"""For each old module of this package, where its classes are now."""


def _find(classes: dict[str, str], name: str) -> type:
    if name not in classes:
        raise AttributeError(name)
    module, _, name = classes[name].rpartition(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), name)


def register() -> None:
    """Let the old modules be imported. Each imports a class only when it is asked for it."""
    for name, classes in _MOVED.items():
        module = ModuleType(f"{__package__}.{name}")
        vars(module)["__getattr__"] = partial(_find, classes)
        sys.modules[module.__name__] = module


def rename_fields(classifier: Any) -> None:
    """Give an unpickled `Classifier` today's attributes."""
    vars(classifier)["model"] = vars(classifier).pop("learned")
