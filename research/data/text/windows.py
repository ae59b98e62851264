"""Overlapping windows over a text that is too long for a model, so that every word is read."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np


class Window(NamedTuple):
    read: slice
    """The words that the model is given."""
    kept: slice
    """The part of the window's results to keep. These parts, end to end, cover the text once."""


def windows(sizes: Sequence[int], limit: int) -> Iterator[Window]:
    """`sizes` has each word's number of tokens, none above `limit`, which no window exceeds.

    A kept word has about an eighth of the limit as context on either side, or more.
    """
    before = np.concatenate([[0], np.cumsum(sizes, dtype=int)])
    margin, done = limit // 8, 0
    while done < len(sizes):
        earliest = max(before[done] - margin, before[done + 1] - limit)
        start = int(np.searchsorted(before, earliest))
        stop = end = int(np.searchsorted(before, before[start] + limit, "right")) - 1
        if stop < len(sizes):
            end = max(int(np.searchsorted(before, before[stop] - margin, "right")) - 1, done + 1)
        yield Window(slice(start, stop), slice(done - start, end - start))
        done = end
