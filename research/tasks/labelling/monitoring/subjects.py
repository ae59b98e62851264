"""The subjects of some new texts that the old ones lack."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Int
from sklearn.random_projection import SparseRandomProjection

from wordlab.research.algorithms.vectors import Vectors, unit
from wordlab.research.data.text.boilerplate import Boilerplate, find_boilerplate
from wordlab.research.data.text.copies import copy_groups
from wordlab.research.data.text.spelling import plain
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.empty_answers import empty_answers
from wordlab.research.tasks.labelling.features.lsa import LSA
from wordlab.research.tasks.labelling.features.terms import TermVectorizer
from wordlab.research.tasks.labelling.groups.phrases import Phrases
from wordlab.research.tasks.labelling.monitoring.scan import SMALLEST, Rows, find_subjects

log = logging.getLogger(__name__)

Encode = Callable[[list[str], list[str]], Vectors]
"""From old and new texts to the vectors of both, in that order."""

_MOST_OLD, _MOST_NEW, _NEW_PER_OLD = 10_000, 5000, 4
"""So many texts are searched. Still more new ones for each old one would add little evidence."""
_FEW_OLD = 300
_COMPARED = 1000
"""Other texts, beside which the subjects are named."""
_TERMS, _PROJECTED, _LSA_WEIGHT = 50_000, 512, 0.8
_CLAUSE = regex.compile(r"[^\p{Terminal_Punctuation}\n|\]]+[\W_]*|[\W_]+")
_WORD, _LETTERS = regex.compile(r"\w+\W*|\W+"), regex.compile(r"\p{L}+")
_HABITS = ((_CLAUSE, 0.1), (_WORD, 0.95))
"""A clause, or a word, is a habit if this share of one side's texts has it."""


class Subject(NamedTuple):
    name: str
    rows: Rows
    """Its places among the new texts, copies too."""
    typical: Rows
    """One row of each different text, the most typical first."""


def _key(piece: str) -> str:
    """Its words. Of a short clause, such as "Dear Ann", only the first."""
    words = _LETTERS.findall(piece.lower())
    return " ".join(words if len(words) > 3 else words[:1])


def _without_habits(old: list[str], new: list[str]) -> list[str]:
    """All the texts, less the greetings and footers that are common on only one side."""
    passages = find_boilerplate(new).passages
    counts = zip(passages, *map(Boilerplate(passages).counts, (old, new)), strict=True)
    footers = Boilerplate([text for text, x, y in counts if y * len(old) > 2 * x * len(new)])
    texts = list(map(footers.strip, old + new))
    for pattern, least in _HABITS:
        cut = [[(piece, _key(piece)) for piece in pattern.findall(text)] for text in texts]
        before, after = (
            Counter(key for pieces in side if pieces[1:] for key in {key for _, key in pieces})
            for side in (cut[: len(old)], cut[len(old) :])
        )
        habits = set()
        for key, count in (before + after).items():
            low, high = sorted([before[key] / len(old), after[key] / len(new)])
            if count >= 2 * SMALLEST and high >= max(least, 4 * low):
                habits.add(key)
        kept = ("".join(piece for piece, key in pieces if key not in habits) for pieces in cut)
        texts = [rest or text for rest, text in zip(kept, texts, strict=True)]
    return texts


def _word_vectors(old: list[str], new: list[str]) -> Vectors:
    """Fitted on both sides alike: LSA for broad subjects, and a sketch of TF-IDF for rare words."""
    terms = TermVectorizer.fit(bags := BagOfWords(old + new), _TERMS)
    if len(terms.terms) < 2:
        return np.zeros((len(bags.text_of_row), 1), np.float32)
    tfidf, axes = terms.transform(bags), LSA.fit(bags, terms, seed=0).axes
    sketch = SparseRandomProjection(min(_PROJECTED, len(terms.terms)), dense_output=True)
    sketched = sketch.set_params(density=0.02, random_state=0).fit_transform(tfidf)
    return np.c_[_LSA_WEIGHT * unit(tfidf @ axes), unit(sketched)][bags.text_of_row]


def _without_common_direction(vectors: Vectors) -> Vectors:
    """Subtracting the mean instead would make any two texts alike that are far from it."""
    direction = unit(unit(vectors).sum(axis=0, keepdims=True))
    return unit(vectors - (vectors @ direction.T) * direction)


def new_subjects(
    old: Sequence[str], classes: Int[np.ndarray, "old"], new: Sequence[str], encode: Encode | None
) -> list[Subject]:
    """The largest first. Near copies count as one text, which is old if any of them is.

    Args:
        old: The different texts of the training.
        classes: A number for the class of each.
        new: Any texts.
        encode: Gives their vectors; without it, they are compared by their words.
    """
    rng = np.random.default_rng(0)
    sample, fresh = rng.permutation(len(old))[:_MOST_OLD], sorted(set(new) - set(old))
    fresh = [fresh[text] for text in rng.permutation(len(fresh)) if plain(fresh[text])]
    if len(fresh) < SMALLEST:
        return []
    sampled = [old[text] for text in sample]
    texts, family = _without_habits(sampled, fresh), copy_groups(sampled + fresh)
    firsts = np.unique(family, return_index=True)[1]
    firsts = firsts[~empty_answers(plain(texts[text]) for text in firsts)]
    sides = [[texts[x] for x in side] for side in np.split(firsts, [np.sum(firsts < len(sample))])]
    if len(sides[0]) < _FEW_OLD:
        message = "With only %d different training texts, a new subject must be large to be found."
        log.warning(message, len(sides[0]))
    if min(map(len, sides)) < SMALLEST:
        return []

    points = _without_common_direction((encode or _word_vectors)(*sides))
    order = rng.permutation(np.flatnonzero(points.any(axis=1)))
    points, firsts = points[order], firsts[order]
    is_new = firsts >= len(sample)
    if min(is_new.sum(), np.sum(~is_new)) < SMALLEST:
        return []
    class_share = np.zeros(len(firsts))
    class_share[~is_new] = (np.bincount(classes) / len(old))[classes[sample[firsts[~is_new]]]]
    searched = ~is_new | (is_new.cumsum() <= min(_MOST_NEW, _NEW_PER_OLD * np.sum(~is_new)))
    if (subjects := find_subjects(points, is_new, class_share, searched)).max() < 0:
        return []

    family_of = dict(zip(fresh, family[len(sample) :].tolist(), strict=True))
    families, found = np.array([family_of.get(text, -1) for text in new]), []
    first_row = dict(zip(*np.unique(families, return_index=True), strict=True))
    named = (subjects >= 0) | (np.arange(len(firsts)) < _COMPARED)
    phrases = Phrases([texts[text] for text in firsts[named]], subjects[named])
    for number, name in enumerate(phrases.names()):
        members = points[subjects == number]
        own = family[firsts[subjects == number]][np.argsort(-members @ members.sum(axis=0))]
        typical = np.array([first_row[text] for text in own])
        found.append(Subject(name, np.flatnonzero(np.isin(families, own)), typical))
    return sorted(found, key=lambda subject: -len(subject.rows))
