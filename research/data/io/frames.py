"""Texts from a Python caller, and predictions back to that caller as data frames."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from wordlab.research.data.io.tables import cell_text
from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

Scores = Float[np.ndarray, "texts classes"]


def as_texts(texts: Iterable[Any]) -> list[str]:
    """Texts from Python: any iterable, where a missing value is an empty text."""
    if isinstance(texts, str | bytes | pd.DataFrame):
        raise InputError("Give a list of texts, such as ['one text'] or frame['text'].")
    return ["" if text is pd.NA else cell_text(text) for text in texts]


def index_of(given: Any) -> pd.Index | None:
    """The index for a result with a row for each text: that of a pandas column."""
    return given.index if isinstance(given, pd.Series) else None


def score_frame(
    scores: Scores, classes: Sequence[str], empty: Sequence[bool], given: Any
) -> pd.DataFrame:
    """An empty text's row is NaN. The index is that of `given`, if it is a pandas column."""
    if any(empty):
        log.warning("%d empty text(s) got no label.", sum(empty))
    scores = np.where(np.array(empty, bool)[:, None], np.nan, scores.astype(float))
    return pd.DataFrame(scores, index_of(given), classes)


def label_frame(scores: pd.DataFrame) -> pd.DataFrame:
    labels = scores.fillna(0).idxmax(axis=1).where(scores.notna().all(axis=1))
    return pd.DataFrame({"predicted_label": labels, "confidence": scores.max(axis=1).round(6)})
