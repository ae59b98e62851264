"""What the matches alone say about a set of keywords, and which further ones would help."""

import difflib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from scipy import sparse

from wordlab.research.data.text.spelling import plain, unmarked
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.keywords.matching import Keyword, Keywords, Matches
from wordlab.research.tasks.labelling.keywords.patterns import holds, occurrences

_MIN_LIFT = 4.0
"""A suggestion is this many times commoner in its class than elsewhere,"""
_MIN_PURITY = 0.7
"""and at least this share of its texts are in that class."""
_MAX_OVERLAP = 0.85
_MOST_RESPELT = 50
_CONTEXT = 40


class Suggestion(NamedTuple):
    word: str
    gained: int
    """How many texts hold it that no keyword matches."""
    example: str


def rows_matched(bags: BagOfWords, matches: Matches) -> Int[np.ndarray, "keywords"]:
    return bags.copies @ (matches.counts > 0)


def coverage(bags: BagOfWords, matches: Matches) -> float:
    """The share of the rows with a text that the keywords alone give a label."""
    return float(np.average(matches.votes >= 0, weights=bags.copies))


def clashes(bags: BagOfWords, matches: Matches) -> list[tuple[str, str, int]]:
    """Pairs of classes, with the number of rows that both match; the worst pair first."""
    matched, names = (matches.by_class > 0).astype(np.float32), matches.keywords.classes
    both = np.triu((matched.T * bags.copies) @ matched, 1)
    pairs = [(names[a], names[b], int(both[a, b])) for a, b in np.argwhere(both)]
    return sorted(pairs, key=lambda pair: -pair[2])


def too_common(bags: BagOfWords, matches: Matches) -> list[Keyword]:
    """The keywords that are in most texts, and even in most of those that other classes match."""
    found = []
    for index in np.flatnonzero(2 * rows_matched(bags, matches) > bags.copies.sum()):
        keyword = matches.keywords.all[index]
        others = np.delete(matches.by_class, keyword.owner, axis=1).any(axis=1)
        if 2 * np.sum(matches.counts[:, [index]].toarray()[others] > 0) > np.sum(others):
            found.append(keyword)
    return found


def without_too_common(bags: BagOfWords, matches: Matches) -> Matches:
    """The matches that training uses. One class may lose all keywords, and take what is left."""
    keywords, dropped = matches.keywords, too_common(bags, matches)
    if not dropped:
        return matches
    lists, counts = keywords.lists(), rows_matched(bags, matches)
    useful = [
        k for k, count in zip(keywords.all, counts, strict=True) if count and k not in dropped
    ]
    for owner in sorted({keyword.owner for keyword in dropped}):
        left = [keyword.typed for keyword in useful if keyword.owner == owner]
        if left or all(lists.values()):
            lists[keywords.classes[owner]] = left
    return Keywords(lists).match(bags)


def _near_spellings(bags: BagOfWords, keyword: Keyword) -> list[str]:
    """Respellings, word by word, that do match a text."""
    options = []
    for word in plain(keyword.typed).split()[:4]:
        like = [other for other in bags.words if word[0] in other[:2] or other[0] in word[:2]]
        options.append(difflib.get_close_matches(word, like, n=3, cutoff=0.75) or [word])
    return [
        phrase
        for phrase in map(" ".join, itertools.product(*options))
        if any(holds(bags.texts[row], phrase, bags.version) for row in bags.candidates(phrase))
    ][:3]


def unmatched(bags: BagOfWords, matches: Matches) -> Iterator[tuple[Keyword, str]]:
    """The keywords that match nothing, each named with what the texts have in its place."""
    for rank, index in enumerate(np.flatnonzero(rows_matched(bags, matches) == 0)):
        keyword = matches.keywords.all[index]
        near = _near_spellings(bags, keyword) if rank < _MOST_RESPELT else []
        if plain(keyword.typed) in near:
            hint = " (it occurs only inside a longer keyword)"
        else:
            hint = f" (did you mean {' or '.join(map(repr, near))}?)" if near else ""
        yield keyword, repr(keyword.typed) + hint


def _rough_labels(present: sparse.csr_array, matches: Matches) -> Int[np.ndarray, "texts"]:
    """A nearest-centroid label for each text, from the TF-IDF of the matched texts."""
    from sklearn.preprocessing import normalize

    idf = np.log(present.shape[0] / present.sum(axis=0))
    texts = normalize(present @ sparse.diags_array(idf))
    votes = matches.votes[:, None] == np.arange(len(matches.keywords.classes))
    background = texts.mean(axis=0)[:, None] + 1e-9
    if (other := matches.keywords.other) is not None:
        votes[:, other] = matches.votes < 0
    centroids = texts.T @ (votes / np.maximum(votes.sum(axis=0), 1))
    scores = texts @ np.log1p(centroids / background)
    return np.where(
        matches.votes >= 0, matches.votes, (scores - scores.mean(axis=0)).argmax(axis=1)
    )


def suggestions(
    bags: BagOfWords,
    matches: Matches,
    labels: Int[np.ndarray, "texts"] | None = None,
    count: int = 10,
) -> dict[str, list[Suggestion]]:
    """Rank words by their texts in a class / (their texts in the corpus)^0.3.

    That rank alone puts `the` first, so a word must also be typical of the class, and must not
    merely accompany a better one. Without a model's `labels`, a rough guess stands in for them.
    """
    keywords, present = matches.keywords, (bags.counts > 0).astype(np.float32)
    found: dict[str, list[Suggestion]] = {name: [] for name in keywords.classes}
    if not bags.words:
        return found
    labels = _rough_labels(present, matches) if labels is None else labels
    no_match = np.diff(matches.counts.indptr) == 0
    gained = (bags.copies * no_match) @ present
    frequency = bags.document_frequency
    taken = {unmarked(plain(keyword.typed)) for keyword in keywords.all}
    usable = np.array(
        [len(w) > 1 and not w.isdigit() and w not in taken for w in map(unmarked, bags.words)]
    )

    for label, name in enumerate(keywords.classes):
        members, voted = labels == label, matches.votes == label
        if label == keywords.other or not voted.any():
            continue
        inside = members @ present
        rate = inside / max(members.sum(), 1)
        elsewhere = (frequency - inside) / (np.sum(~members) + 1)
        typical = (rate >= _MIN_LIFT * elsewhere) & (inside >= _MIN_PURITY * frequency)
        good = np.flatnonzero(typical & usable & (voted @ present > 0) & (gained > 0))
        ranks = inside[good] / frequency[good] ** 0.3
        covered = np.zeros(len(labels), bool)
        for word in good[np.argsort(-ranks, kind="stable")][: 5 * count]:
            texts = bags.texts_with(word)
            if len(found[name]) < count and covered[texts].mean() < _MAX_OVERLAP:
                covered[texts] = True
                new = texts[no_match[texts] & members[texts]]
                added = new if len(new) else texts
                example = _example(bags.texts[added[len(added) // 2]], bags.words[word])
                found[name].append(Suggestion(bags.words[word], int(gained[word]), example))
    return found


def _example(text: str, spelt: str) -> str:
    at, _ = next(occurrences(spelt, text, version=1), (text.find(spelt), 0))
    start, stop = max(at - _CONTEXT, 0), at + len(spelt) + _CONTEXT
    return "…" * (start > 0) + text[start:stop] + "…" * (stop < len(text))
