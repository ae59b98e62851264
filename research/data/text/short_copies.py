"""Copies of texts that are too short to tell from texts that merely resemble each other.

Alone, such a pair proves nothing. Among texts of which many are plainly copies, it is likely one.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Int
from scipy import sparse
from scipy.sparse import csgraph

from wordlab.research.data.text.copies import significant_words

_MANY_COPIES = 0.12
"""A share of the texts. Requests that people wrote on their own stay below it."""
_MOST_WORDS = 24
_MOST_JOINED = 8
"""More groups than this that are a word apart share a common phrase."""


def with_short_copies(
    groups: Int[np.ndarray, "texts"], texts: Sequence[str]
) -> Int[np.ndarray, "texts"]:
    """Where many texts are copies, also join the groups whose texts are equal but for a word."""
    group = np.unique(groups, return_inverse=True)[1]
    if (count := group.max(initial=-1) + 1) >= (1 - _MANY_COPIES) * len(groups):
        return groups
    owners, remains = list[int](), list[int]()
    for owner, text in zip(group.tolist(), texts, strict=True):
        if 1 < len(words := tuple(significant_words(text).split())) <= _MOST_WORDS:
            places = range(0 if len(words) > 2 else 2, len(words) + 1)  # the last leaves out none
            remains += [hash(words[:at] + words[at + 1 :]) for at in places]
            owners += [owner] * len(places)
    if not owners:
        return groups
    places_of = pd.factorize(np.array(remains))[0], owners
    holders = sparse.csr_array((np.ones(len(owners), bool), places_of), (len(owners), count))
    holders = holders[np.diff(holders.indptr) <= _MOST_JOINED]
    joined = csgraph.connected_components(holders.T @ holders, directed=False)[1]
    small = np.bincount(joined)[joined] <= _MOST_JOINED
    return np.where(small, joined, count + np.arange(count))[group]
