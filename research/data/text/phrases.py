"""Collocations: pairs of words, such as `new york`, that are joined into one (Mikolov et al. 2013).

A pair is scored by its normalised pointwise mutual information (Bouma 2009): 0 for words that meet
by chance, and 1 for words that never part, whatever the size of the corpus.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

Pairs = Int[np.ndarray, "pairs"]
"""Two word ids in one number, the first in the upper half."""

_SKETCH_BITS = 22
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class PhraseSettings(NamedTuple):
    """How phrases are found. Each pass joins pairs, of which a phrase may be one half."""

    passes: int = 1
    threshold: float = 0.5
    min_count: int = 5


def pairs_of(first: Int[np.ndarray, "pairs"], second: Int[np.ndarray, "pairs"]) -> Pairs:
    return first.astype(np.int64) << 32 | second


def halves(pairs: Pairs) -> tuple[Int[np.ndarray, "pairs"], Int[np.ndarray, "pairs"]]:
    return pairs >> 32, pairs & 0xFFFFFFFF


def collocations(
    stretches: Callable[[], Iterable[Pairs]],
    counts: Int[np.ndarray, "words"],
    phrasing: PhraseSettings,
) -> Pairs:
    """The pairs that score above the threshold, from two readings of the corpus's pairs.

    A count of every distinct pair would grow with the corpus. So the first reading counts into a
    hash table of fixed size, which can only overestimate, and the second counts exactly those few
    pairs that pass even so.
    """
    shares = counts / max(counts.sum(), 1)

    def passing(pairs: Pairs, together: Int[np.ndarray, "pairs"]) -> Pairs:
        first, second = halves(pairs)
        together = np.minimum(together, np.minimum(counts[first], counts[second]))
        joint = together / max(counts.sum(), 1)
        above = joint ** (1 + phrasing.threshold) > shares[first] * shares[second]
        return pairs[above & (together >= phrasing.min_count)]

    def slots(pairs: Pairs) -> Int[np.ndarray, "pairs"]:
        return (pairs.view(np.uint64) * _MIXER >> (64 - _SKETCH_BITS)).view(np.int64)

    sketch = np.zeros(1 << _SKETCH_BITS, np.int64)
    for pairs in stretches():
        np.add.at(sketch, slots(pairs), 1)
    exact: Counter[int] = Counter()
    for pairs in stretches():
        exact.update(passing(pairs, sketch[slots(pairs)]).tolist())
    return passing(np.array(list(exact), np.int64), np.array(list(exact.values()), np.int64))


def leftmost(matches: Bool[np.ndarray, "places"]) -> Bool[np.ndarray, "places"]:
    """Of pairs that overlap, those that `joined` would take."""
    places = np.arange(len(matches))
    last_miss = np.maximum.accumulate(np.where(matches, -1, places))
    return (places - last_miss) % 2 == 1


def joined(tokens: Iterable[str], phrases: Container[str]) -> Iterator[str]:
    """From left to right, `new`, `york` becomes `new_york` if `new york` is among the phrases."""
    first = None
    for token in tokens:
        if first is None:
            first = token
        elif f"{first} {token}" in phrases:
            yield f"{first}_{token}"
            first = None
        else:
            yield first
            first = token
    if first is not None:
        yield first
