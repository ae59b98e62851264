"""Texts that are held out together though they are no copies: replies, form letters, reposts.

What they share is rare among the other texts, so a model that learnt one knows the others by
heart. A false join costs a held-out text, and a missed one flatters the score, so this rule is
wider than `copy_groups`. Stored splits depend on it, so a change needs a new `SplitVersion`.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import sparse

from wordlab.research.data.text.copies import (
    LARGE_GROUP,
    in_template,
    is_reply,
    parted,
    significant_words,
)
from wordlab.research.data.text.likeness import Pairs, texts_with, words_and_pairs

MOST_JOINED, _FEWEST_ALLOWED = 50, 8
"""A group grows to a tenth of the texts, within these bounds. More share a header, or a chain."""
_RARE = 5
"""A shingle counts in full in up to this many times the texts that have its texts' rarest ones."""
_RAREST = 6
"""How many of a text's shingles must be that rare: a name or a typo makes fewer."""
_PASSAGE, _BY_CHANCE = 5.5, 0.6
"""A passage is this many rare shingles, and more by the root of those that the shorter text has."""
_MANY_JOINED = 0.15
"""A share of the texts. Requests that people wrote on their own stay below it."""
_FEWEST_WORDS, _SHARE_OF_WORDS, _OVERLAP = 2, 0.4, 0.45
"""A stray shares two rare words or more, 40% of the rare words, and 45% of one text's shingles."""
_SHORT = 24
_ROWS_AT_ONCE = 1000

Amounts = Float[np.ndarray, "pairs"]


def _rarity(held: sparse.csr_array, most: int) -> Float[np.ndarray, "shingles"]:
    """From 1 to 0, as a shingle is in more texts than the rest of what those texts say.

    So a title that twenty form letters share is rare, as is a text that twenty replies quote, but
    not the signature under twenty different texts.
    """
    holders, sizes, starts = texts_with(held), np.diff(held.indptr), held.indptr[:-1]
    ranked = sparse.csr_array((held.data.copy(), holders[held.indices], held.indptr))
    ranked.sort_indices()
    rarest = ranked.indices[starts + np.minimum(_RAREST - 1, (sizes - 1) // 2)]
    holders = np.maximum(holders, 1)
    usual = np.exp(np.log(rarest, dtype=np.float32) @ held / holders).astype(np.float32)
    np.maximum.at(usual, held.indices, np.repeat(ranked.indices[starts].astype(np.float32), sizes))
    rare = holders <= np.minimum(4 * _RARE * usual, most)
    return (rare * np.minimum(_RARE * usual / holders, 1) ** 2).astype(np.float32)


def _sharing(
    held: sparse.csr_array,
    worth: Float[np.ndarray, "items"],
    needed: Callable[[Amounts, Amounts], Amounts | float],
) -> Pairs:
    """The pairs that share as much worth as is `needed` for their totals, the surest first."""
    totals, useful = held @ worth, np.flatnonzero(worth * (texts_with(held) > 1))
    held = held[:, useful].astype(np.float32)
    holders, pairs, margins = (held * worth[useful]).T.tocsr(), [], []
    for start in range(0, held.shape[0], _ROWS_AT_ONCE):
        shared = (held[start : start + _ROWS_AT_ONCE] @ holders).tocoo()
        first, second = shared.row + start, shared.col
        margin = shared.data / needed(totals[first], totals[second])
        enough = (margin >= 1) & (first < second)
        pairs.append(np.stack([first[enough], second[enough]]))
        margins.append(margin[enough])
    return np.hstack(pairs)[:, np.argsort(-np.concatenate(margins), kind="stable")]


def _strays(
    held: sparse.csr_array, worth: Float[np.ndarray, "shingles"], group: Int[np.ndarray, "texts"]
) -> Pairs:
    """Texts that are in no group yet, each with one that has its rare words and much else."""
    pairs = _sharing(
        held, worth, lambda a, b: np.maximum(_FEWEST_WORDS, _SHARE_OF_WORDS * (a * b) ** 0.5)
    )
    pairs = pairs[:, (np.bincount(group)[group[pairs]] == 1).any(axis=0)]
    shared = held[pairs[0]].multiply(held[pairs[1]]).sum(axis=1)
    return pairs[:, shared >= _OVERLAP * np.diff(held.indptr)[pairs].min(axis=0)]


def _in_one_thread(texts: Sequence[str], most: int) -> Pairs:
    """Messages whose first line is a rare subject, which one of them answers with "Re:"."""
    threads = defaultdict(list)
    for row, text in enumerate(texts):
        subject, _, body = text.strip().partition("\n")
        if body:
            threads[significant_words(subject)].append(row)
    pairs = [
        (rows[0], row)
        for rows in threads.values()
        if 1 < len(rows) <= most and any(is_reply(texts[row]) for row in rows)
        for row in rows[1:]
    ]
    return np.array(pairs, int).reshape(-1, 2).T


def _a_word_apart(texts: Sequence[str]) -> Pairs:
    """Short texts that are equal but for one word, unless that leaves a common phrase."""
    ends, remains = [0], list[int]()
    for text in texts:
        if 1 < len(words := tuple(text.split())) <= _SHORT:
            places = range(0 if len(words) > 2 else 2, len(words) + 1)  # the last leaves out none
            remains += {hash(words[:at] + words[at + 1 :]) for at in places}
        ends.append(len(remains))
    items, distinct = pd.factorize(np.array(remains, int))
    held = sparse.csr_array((np.ones(len(items), bool), items, ends), (len(texts), len(distinct)))
    pairs = _sharing(held, 1.0 * (texts_with(held) <= _FEWEST_ALLOWED), lambda *_: 1)
    return pairs[:, np.lexsort(pairs)]  # the hashes, and so the order, differ between processes


def _joined(group: Int[np.ndarray, "texts"], pairs: Pairs, most: int) -> Int[np.ndarray, "texts"]:
    """Join the groups of each pair in turn, unless they would have more than `most` texts."""
    sizes, pairs = np.bincount(group).tolist(), group[pairs]
    parent = list(range(len(sizes)))

    def root(node: int) -> int:
        while parent[node] != node:
            node = parent[node]
        return node

    for pair in zip(*pairs[:, pairs[0] != pairs[1]].tolist(), strict=True):
        first, second = sorted(map(root, pair))
        if first != second and sizes[first] + sizes[second] <= most:
            parent[second], sizes[first] = first, sizes[first] + sizes[second]
    return np.array(list(map(root, group.tolist())))


def with_shared_passages(
    copies: Int[np.ndarray, "texts"], texts: Sequence[str]
) -> Int[np.ndarray, "texts"]:
    """Join the `copy_groups` whose texts share a rare passage, or a thread's subject.

    A few rare words, or all words but one, prove nothing alone. Among texts of which many belong
    together, they are enough.
    """
    row_of = dict(sorted((significant_words(text), row) for row, text in enumerate(texts)))
    if len(row_of) < 2:
        return copies
    distinct, rows = list(row_of), list(row_of.values())
    size = np.minimum(np.bincount(copies[rows]), LARGE_GROUP).sum()  # a huge family counts little
    most = int(np.clip(size // 10, _FEWEST_ALLOWED, MOST_JOINED))
    held, words = words_and_pairs(distinct)
    worth = _rarity(held, most)
    pairs = _sharing(held, worth, lambda a, b: _PASSAGE + _BY_CHANCE * np.minimum(a, b) ** 0.5)
    threads = _in_one_thread([texts[row] for row in rows], most)
    group = _joined(copies[rows], np.hstack([threads, pairs]), most)
    if len(np.unique(group)) < (1 - _MANY_JOINED) * size:
        worth[words:] = 0
        pairs = _strays(held, worth, group)
        group = _joined(group, np.hstack([_a_word_apart(distinct), pairs]), most)
    after = np.zeros(copies.max() + 1, int)
    after[copies[rows]] = group
    return after[copies]


def related_groups(
    copies: Int[np.ndarray, "texts"], texts: Sequence[str], labels: Sequence[Hashable]
) -> Int[np.ndarray, "texts"]:
    """The groups that are held out as one: those `with_shared_passages`, but for templates."""
    return parted(with_shared_passages(copies, texts), texts, in_template(copies, labels, fewest=2))
