"""Word segmentation for the scripts that have no spaces, learnt from the corpus alone.

A stretch of text is cut into its likeliest pieces under a unigram model (Kudo 2018). The model
starts from every piece that recurs, and is then counted again from its own cuts.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

import regex

from wordlab.research.data.text.tokens import UNSPACED

UNSPACED_RUN = regex.compile(rf"(?:[[{UNSPACED}]--\p{{P}}]\p{{M}}*)+", regex.VERSION1)

_CHARACTER = regex.compile(r"\X")
_LONGEST = 5
_FEWEST = 3
_SAMPLE = 1_000_000
"""Characters that the model is learnt from."""
_UNSEEN = 20.0

Costs = Mapping[str, float]
"""Each piece's negative log probability."""


def _edges(run: str) -> list[int]:
    return [0, *accumulate(map(len, _CHARACTER.findall(run)))]


def segment(run: str, costs: Costs) -> list[str]:
    """The likeliest pieces of a run of characters, by Viterbi. An unseen one stands alone."""
    edges, totals, starts = _edges(run), [0.0], [0]
    for end in range(1, len(edges)):
        stop, best = edges[end], end - 1
        least = totals[best] + costs.get(run[edges[best] : stop], _UNSEEN)
        for start in range(max(end - _LONGEST, 0), end - 1):
            cost = costs.get(run[edges[start] : stop])
            if cost is not None and totals[start] + cost < least:
                least, best = totals[start] + cost, start
        totals.append(least)
        starts.append(best)
    found, end = [], len(edges) - 1
    while end:
        found.append(run[edges[starts[end]] : edges[end]])
        end = starts[end]
    return found[::-1]


def _costs(counts: Counter[str]) -> dict[str, float]:
    """Negative log probabilities. A piece of several characters is discounted by one count."""
    total = counts.total()
    return {
        piece: round(math.log(total / (count - (len(piece) > 1))), 3)
        for piece, count in counts.items()
        if count >= _FEWEST or len(piece) == 1
    }


def _every_piece(run: str) -> Iterator[str]:
    edges = _edges(run)
    for size in range(1, _LONGEST + 1):
        yield from (run[start:stop] for start, stop in zip(edges, edges[size:], strict=False))


def learn_costs(texts: Iterable[str]) -> dict[str, float]:
    runs = [run for text in texts if not text.isascii() for run in UNSPACED_RUN.findall(text)]
    runs = runs[:: 1 + sum(map(len, runs)) // _SAMPLE]
    costs = _costs(Counter(piece for run in runs for piece in _every_piece(run)))
    for _ in range(2):
        costs = _costs(Counter(piece for run in runs for piece in segment(run, costs)))
    return costs
