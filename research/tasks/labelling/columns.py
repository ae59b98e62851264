"""The columns that a labelled table gains."""

import logging
from collections.abc import Iterable

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

log = logging.getLogger(__name__)

ADDED = ("predicted_label", "confidence", "reason")


def added_columns(
    labels: Iterable[str | None],
    confidence: Float[np.ndarray, "texts"],
    reasons: Iterable[str],
    text_of_row: Int[np.ndarray, "rows"],
) -> pd.DataFrame:
    """From a value for each distinct text to one for each row. -1 is an empty row."""
    if empty := int(np.sum(text_of_row < 0)):
        log.warning("%d empty text(s) got no label.", empty)
    columns = (
        np.array([*labels, None], object),
        np.append(confidence.astype(float).round(6), np.nan),
        np.array([*reasons, "empty text"], object),
    )
    return pd.DataFrame(
        {name: cells[text_of_row] for name, cells in zip(ADDED, columns, strict=True)}
    )
