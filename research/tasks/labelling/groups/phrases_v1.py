"""The phrases of `groups_version` 1, with which an older run names its groups when it resumes."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from jaxtyping import Int
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

from wordlab.research.data.text.tokens import tokenize
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.segmentation import UNSPACED_RUN, segment
from wordlab.research.tasks.labelling.groups.phrases import names_from

_READ = 1000
"""Phrases are taken from this many characters of each text."""
_LONGEST_WORD, _STEM = 30, 4
_CANDIDATES, _SHOWN, _KEYWORDS = 60, 8, 6
_FUNCTION_WORDS = ENGLISH_STOP_WORDS.union(
    ["did", "does", "didn", "doesn", "don", "hasn", "haven", "isn", "wasn", "won", "just"]
).difference(["amount", "bill", "call", "fire", "interest", "name", "system", "top"])
"""In other languages, such words rank low only because every group has them."""
_PARTICLES = ("up", "out", "off", "back")
_MIN_PURITY = 0.7
"""At least this share of a keyword's texts are in its group, unless the group has no such word."""


def _is_word(token: str) -> bool:
    return token[0].isalpha() and len(token) <= _LONGEST_WORD


def _phrases(text: str, bags: BagOfWords) -> Iterator[str]:
    """Words and pairs of words; in a script without spaces, its pieces."""
    if not text.isascii():
        for run in UNSPACED_RUN.findall(text):
            yield from segment(run, bags.costs)
        text = UNSPACED_RUN.sub(".", text)
    tokens = tokenize(text)
    yield from filter(_is_word, tokens)
    yield from (f"{a} {b}" for a, b in pairwise(tokens) if _is_word(a) and _is_word(b))


def _readability(phrase: str) -> float:
    """A pair of words says more than one. A phrase with a function word is a last resort."""
    words = phrase.split()
    words = words[:1] if words[-1] in _PARTICLES else words
    if any((len(w) < 2 and w.isascii()) or w.partition("'")[0] in _FUNCTION_WORDS for w in words):
        return 0.05
    return 1.4 if " " in phrase else 1


class PhrasesV1:
    """The document frequency of each phrase in each group, and the phrases ranked by it."""

    def __init__(self, bags: BagOfWords, groups: Int[np.ndarray, "texts"]) -> None:
        rows = np.flatnonzero(groups >= 0)
        self._groups, self._sizes = groups[rows], np.bincount(groups[rows])
        counter = CountVectorizer(analyzer=lambda text: [*_phrases(text, bags), "."], binary=True)
        cut = (bags.texts[row] for row in rows)
        presence = counter.fit_transform(
            t if len(t) < _READ else t[:_READ].rsplit(" ", 1)[0] for t in cut
        )
        self._words = counter.get_feature_names_out()
        self._presence, self._totals = presence.tocsc(), np.asarray(presence.sum(axis=0)).ravel()
        self._ranked = [self._rank(presence, group) for group in range(len(self._sizes))]

    def _rank(self, presence: np.ndarray, group: int) -> list[int]:
        """Phrases by their term in the KL divergence of the group from the other texts."""
        inside = np.asarray(presence[self._groups == group].sum(axis=0)).ravel()
        size = self._sizes[group]
        found = np.flatnonzero(inside >= min(2, max(size, 1)))
        share = inside[found] / size
        outside = (self._totals[found] - inside[found] + 0.5) / (len(self._groups) - size + 0.5)
        scores = share * np.log(share / outside)
        best = np.argsort(-scores, kind="stable")[:_CANDIDATES]
        weighted = {found[i]: scores[i] * _readability(self._words[found[i]]) for i in best}
        return sorted((i for i in weighted if weighted[i] > 0), key=lambda i: -weighted[i])

    def distinctive(self, group: int) -> list[str]:
        """The best phrases that repeat no word of a better one."""
        chosen, used = [], set[str]()
        for phrase in self._words[self._ranked[group]]:
            stems = {word.removesuffix("s")[:_STEM] for word in phrase.split()}
            if used.isdisjoint(stems):
                chosen.append(phrase)
                used |= stems
        return ([p for p in chosen if _readability(p) >= 1] or chosen)[:_SHOWN]

    def names(self) -> list[str]:
        return names_from(map(self.distinctive, range(len(self._sizes))))

    def keywords(self, group: int) -> list[str]:
        """Phrases that are found mostly in this group, each of which matches further texts."""
        for purity, readable in ((_MIN_PURITY, 1), (0.5, 1), (0.5, 0)):
            chosen, matched = [], np.zeros(len(self._groups), bool)
            for index in self._ranked[group]:
                if _readability(self._words[index]) < readable:
                    continue
                texts = self._presence.indices[slice(*self._presence.indptr[index : index + 2])]
                inside = texts[self._groups[texts] == group]
                if len(inside) > purity * len(texts) and np.mean(matched[inside]) < 0.7:
                    chosen.append(str(self._words[index]))
                    matched[inside] = True
            if chosen:
                return chosen[:_KEYWORDS]
        return []
