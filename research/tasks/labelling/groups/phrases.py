"""The phrases that set each group of texts apart: for its name, and for a draft keyword file."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from os.path import commonprefix

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from wordlab.research.data.datasets.labels import label_key
from wordlab.research.data.text.spelling import unmarked
from wordlab.research.tasks.labelling.features.segmentation import UNSPACED_RUN
from wordlab.research.tasks.labelling.groups.phrase_index import PhraseIndex

_CANDIDATES, _SHOWN, _IN_NAME, _KEYWORDS = 400, 8, 3, 20
_FEWEST_OUTSIDE = 20
"""The other rows count as at least this many, so that a group can be named without any."""
_STEM = 4
_NOTHING = ("nothing", "nichts", "niets", "rien", "nada", "niente", "nulla", "ничего", "nic")
_WHOLE = 0.4
"""A word gives way to a phrase that has this share of its rows, as "exchange" to "exchange rate".
Half of it is enough if the name would have both words anyway."""
_WEAK = 0.3
"""A name leaves out a phrase that scores less than this share of the first one's score."""
_PURITIES = (0.7, 0.5)
"""More than this share of a keyword's rows are in its group. The second serves for what is left."""
_LEAST_GAIN = 0.005
"""The share of its group's rows that a keyword must add to those of the earlier ones."""
_FEWEST_TEXTS, _IF_VAGUE, _OF_GROUP = 5, 15, 0.2
"""A keyword needs this many of its group's texts, or this share: a few may just be misplaced."""


def names_from(phrases: Iterable[Sequence[str]]) -> list[str]:
    """A name from each group's best phrases. All differ."""
    names: dict[str, str] = {}
    for number, best in enumerate(phrases, 1):
        name = " / ".join(best[:_IN_NAME]) or f"group {number}"
        name += f" ({number})" * (label_key(name) in names)
        names[label_key(name)] = name
    return list(names.values())


def _same_word(one: str, other: str) -> bool:
    """Whether two words look like forms of one, or in a script without spaces, overlap."""
    if UNSPACED_RUN.match(one):
        size = min(len(one), len(other), 2 if one[0] > "\u3000" else _STEM)
        return any(one[i : i + size] in other for i in range(len(one) - size + 1))
    one, other = (unmarked(word).removeprefix("ال").removesuffix("s") for word in (one, other))
    return one == other or len(commonprefix([one, other])) >= (2 if "가" <= one <= "힣" else _STEM)


class Phrases:
    """Names and keywords for groups of any texts.

    Args:
        texts: the texts, as they were typed.
        groups: each text's group, from 0. Texts of -1 serve only for comparison.
        copies: how many rows hold each text; by default one.
        excluded: words that no phrase may have.
    """

    def __init__(
        self,
        texts: Sequence[str],
        groups: Int[np.ndarray, "texts"],
        copies: Int[np.ndarray, "texts"] | None = None,
        excluded: Sequence[str] = (),
    ) -> None:
        self._index, self._groups = PhraseIndex(texts, excluded), groups
        self._copies = np.ones(len(texts), int) if copies is None else copies
        self._totals = self._copies @ self._index.presence
        self._ranked = [self._rank(group) for group in range(groups.max() + 1)]

    def _rank(self, group: int) -> dict[int, float]:
        """Phrases, the best first, with their term in the group's KL divergence from the rest."""
        members = np.flatnonzero(self._groups == group)
        size = self._copies[members].sum()
        inside = self._copies[members] @ self._index.presence[members]
        found = np.flatnonzero(inside >= min(2, max(size, 1)))
        share, others = inside[found] / size, max(self._copies.sum() - size, _FEWEST_OUTSIDE)
        scores = share * np.log(share * others / (self._totals[found] - inside[found] + 0.5))
        best = np.argsort(-scores, kind="stable")[: min(_CANDIDATES, np.sum(scores > 0))]
        phrases = [self._index.phrases[index] for index in found[best]]
        weighted = self._weighted(phrases, scores[best], share[best])
        order = np.lexsort((-np.array(list(map(len, phrases))), -weighted))
        return {int(found[best[i]]): float(weighted[i]) for i in order if weighted[i] > 0}

    def _weighted(
        self,
        phrases: Sequence[str],
        scores: Float[np.ndarray, "phrases"],
        shares: Float[np.ndarray, "phrases"],
    ) -> Float[np.ndarray, "phrases"]:
        """A stop word counts only if most rows have it, and it is what they are about.

        That is so of "nothing", and of the content words that lists hold, as in "trop cher".
        """
        weighted = scores * list(map(self._index.readability, phrases))
        best = weighted.max(initial=0)
        for i in np.flatnonzero((weighted == 0) & (shares > 0.5)).tolist():
            leads = len(word := phrases[i]) > 3 and " " not in word and scores[i] > best
            if word in _NOTHING or (leads and self._index.ends_clauses(word)):
                weighted[i] = scores[i]
        return weighted

    def _presence(self, group: int) -> sparse.csr_array:
        """The group's texts by its ranked phrases."""
        return self._index.presence[self._groups == group][:, list(self._ranked[group])]

    def _longer(self, word: str, rows: Mapping[str, int]) -> Iterator[str]:
        """The phrases that a word gives way to. `rows` has a group's phrases, the best first."""
        leading = {*[phrase for phrase in rows if " " not in phrase][:_IN_NAME]}
        for phrase, count in rows.items():
            words = phrase.split()
            least = max(3, _WHOLE * rows[word] / (1 + leading.issuperset(words)))
            if word in words and words[1:] and count >= least and not self._index.is_vague(phrase):
                yield phrase

    def _best(self, group: int) -> dict[str, float]:
        """The best phrases that repeat no word of a better one, with their scores."""
        phrases = [self._index.phrases[index] for index in self._ranked[group]]
        counts = self._copies[self._groups == group] @ self._presence(group)
        rows = dict(zip(phrases, counts.tolist(), strict=True))
        chosen: dict[str, float] = {}
        for phrase, score in zip(phrases, self._ranked[group].values(), strict=True):
            for form in [*self._longer(phrase, rows), phrase]:
                pairs = product(*(x.replace("-", " ").split() for x in (form, " ".join(chosen))))
                if len(chosen) < _SHOWN and not any(_same_word(*pair) for pair in pairs):
                    chosen[form] = score
            if len(chosen) == _SHOWN:
                break
        return chosen

    def distinctive(self, group: int) -> list[str]:
        return list(self._best(group))

    def names(self) -> list[str]:
        """A name for each group, all different. A weak phrase serves only to tell two apart."""
        best = list(map(self._best, range(len(self._ranked))))
        strong = [[p for p in each if each[p] >= _WEAK * max(each.values())] for each in best]
        return names_from(
            short if strong.count(short) == 1 else list(full)
            for short, full in zip(strong, best, strict=True)
        )

    def keywords(self, group: int) -> list[str]:
        """Phrases that are found mostly in this group, chosen in turn to cover most of its rows."""
        ranked, presence = list(self._ranked[group]), self._presence(group)
        phrases, left = (
            [self._index.phrases[i] for i in ranked],
            self._copies[self._groups == group],
        )
        fewest = np.where(list(map(self._index.is_vague, phrases)), _IF_VAGUE, _FEWEST_TEXTS)
        usable = presence.sum(axis=0) >= np.minimum(fewest, _OF_GROUP * len(left))
        usable &= np.array([phrase not in self._index.shortened for phrase in phrases], bool)
        purity = left @ presence / self._totals[ranked] * usable
        least = max(_LEAST_GAIN * left.sum(), left.sum() > 2)
        chosen: list[str] = []
        for floor in _PURITIES:
            while len(chosen) < _KEYWORDS:
                gains = (left @ presence) * purity * (purity > floor)
                if gains.max(initial=0) <= least:
                    break
                chosen.append(phrases[best := gains.argmax()])
                left = left * (1 - presence[:, [best]].toarray().ravel())
        return [
            phrase for phrase in chosen if " " not in phrase or {*chosen}.isdisjoint(phrase.split())
        ]
