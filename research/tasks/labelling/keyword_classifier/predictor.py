"""A finished keyword run, opened for prediction.

The default recipe predicts with NumPy alone. JAX is imported only for a run that needs it, since
that takes longer than labelling thousands of texts.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np
import pandas as pd

from wordlab.research.data.io.frames import as_texts
from wordlab.research.data.text.boilerplate import Boilerplate, find_boilerplate
from wordlab.research.runs.requests import TextRequest
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.labelling.columns import added_columns
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.footers import warn_of_boilerplate
from wordlab.research.tasks.labelling.features.hashes import digests
from wordlab.research.tasks.labelling.features.terms import TermVectorizer
from wordlab.research.tasks.labelling.keyword_classifier.config import KeywordConfig
from wordlab.research.tasks.labelling.keyword_classifier.stored_names import (
    BOILERPLATE,
    CLASSES,
    OVERRULED,
    PIECES,
    REVIEWED,
    TERMS,
)
from wordlab.research.tasks.labelling.keywords.matching import Keywords, Matches
from wordlab.research.tasks.labelling.keywords.word_model import (
    SELF_TRAINING_STAGE,
    Known,
    Labelling,
    WordModel,
)


def _stored_labeller(
    stored: StoredRun[KeywordConfig],
) -> Callable[[BagOfWords, Matches], Labelling]:
    config, encode = stored.config, None
    if config.encoder:
        from wordlab.research.tasks.labelling.features.encoder import SentenceEncoder

        encode = SentenceEncoder.restore(stored)
    if config.recipe == "classic":
        from wordlab.research.tasks.labelling.keyword_classifier.stages import stored_classic

        return stored_classic(stored, encode)
    weights = stored.weights((REVIEWED if config.reviewed else "") + SELF_TRAINING_STAGE)
    label = WordModel(TermVectorizer(**stored.recall(TERMS)), weights).label
    return lambda bags, matches: label(
        bags, matches, encode(bags.texts).whitened() if encode else None
    )


def label_frame(classes: list[str], bags: BagOfWords, labelling: Labelling) -> pd.DataFrame:
    names = np.array(classes, object)[labelling.labels]
    return added_columns(names, labelling.confidence, labelling.reasons, bags.text_of_row)


def overruled(labelling: Labelling, known: Known) -> Labelling:
    """The labelling, with a person's label wherever there is one."""
    given = known >= 0
    return Labelling(
        np.where(given, known, labelling.labels),
        np.where(given, 1.0, labelling.confidence),
        ["reviewed" if flag else why for flag, why in zip(given, labelling.reasons, strict=True)],
    )


class StoredKeywordClassifier:
    """A trained keyword classifier, as `load` gives it."""

    Request = TextRequest

    def __init__(self, stored: StoredRun[KeywordConfig]) -> None:
        self._config = stored.config
        self._keywords = Keywords(stored.recall(CLASSES))
        self.classes: list[str] = self._keywords.classes
        self._reviewed: Mapping[str, int] = stored.recall(OVERRULED)
        self._costs = stored.recall(PIECES)
        strips = self._config.strip_boilerplate
        self._boilerplate = Boilerplate(stored.recall(BOILERPLATE) if strips else ())
        self._label = _stored_labeller(stored)

    def predict(self, texts: Iterable[str]) -> pd.DataFrame:
        """`predicted_label`, `confidence` and `reason` for each text, in order."""
        rows = as_texts(texts)
        bags = BagOfWords(rows, self._costs, self._config.spelling_version, self._boilerplate)
        self._warn_of_new_boilerplate(rows)
        known = np.array([self._reviewed.get(digest, -1) for digest in digests(bags.texts)], int)
        labelling = overruled(self._label(bags, self._keywords.match(bags)), known)
        frame = label_frame(self.classes, bags, labelling)
        return frame.set_axis(texts.index) if isinstance(texts, pd.Series) else frame

    def _warn_of_new_boilerplate(self, rows: list[str]) -> None:
        """It is not removed, since a text's label must not depend on the texts beside it."""
        classes_in = partial(self._keywords.classes_in, version=self._config.spelling_version)
        rows = list(map(self._boilerplate.strip, rows))
        passages = find_boilerplate(rows, classes_in).passages
        misleading = [
            p for p, found in zip(passages, classes_in(passages), strict=True) if found.any()
        ]
        outcome = "Its keyword sways their labels. Train a new run on these texts to ignore it."
        warn_of_boilerplate(Boilerplate(misleading), rows, outcome)

    def answer(self, request: TextRequest) -> None:
        request.label(self._config, self.predict)
