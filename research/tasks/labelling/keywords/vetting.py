"""Which keywords training can use, and the warnings and errors about the others."""

import logging
from collections.abc import Iterator

import numpy as np

from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.keywords.advice import (
    rows_matched,
    unmatched,
    without_too_common,
)
from wordlab.research.tasks.labelling.keywords.descriptions import Descriptions
from wordlab.research.tasks.labelling.keywords.matching import Keywords, Matches
from wordlab.research.tasks.labelling.learning.methods import GivenLabels

log = logging.getLogger(__name__)

_FEW_TEXTS = 100


def classes_without_texts(matches: Matches) -> list[str]:
    """The classes with keywords that label no text."""
    keywords = matches.keywords
    voted = {*matches.votes.tolist(), keywords.other}
    return [name for index, name in enumerate(keywords.classes) if index not in voted]


def _why_no_text(bags: BagOfWords, matches: Matches, name: str) -> str:
    """Why one of the `classes_without_texts` gets no text."""
    owner = matches.keywords.classes.index(name)
    if matches.by_class[:, owner].any():
        return "wherever its keywords match, another class's match as often or more"
    missing = [named for keyword, named in unmatched(bags, matches) if keyword.owner == owner]
    return f"no text matches {', '.join(missing)}"


def keyword_warnings(bags: BagOfWords, matches: Matches, usable: Matches) -> Iterator[str]:
    """Warnings of weak keywords. `usable` is the matches without those that are too common."""
    if missing := [named for _, named in unmatched(bags, matches)]:
        yield f"No text matches {', '.join(missing)}."
    if len(bags.texts) < _FEW_TEXTS:
        yield (
            f"With only {len(bags.texts)} distinct texts, other words than the keywords are weak"
            " evidence. Check the rows whose reason names no keyword."
        )
    shares = rows_matched(bags, matches) / bags.copies.sum()
    for index in np.flatnonzero(shares > 0.5):
        typed, owner = keyword = matches.keywords.all[index]
        name = matches.keywords.classes[owner]
        advice = f"Unless {name!r} is that common, remove it"
        if keyword not in usable.keywords.all:
            advice = "It is in other classes' texts too, so training ignores it"
            advice += f", and {name!r} takes what fits no class" * (owner == usable.keywords.other)
        yield f"The keyword {typed!r} matches most texts ({shares[index]:.0%}). {advice}."


def usable_matches(bags: BagOfWords, matches: Matches) -> Matches | None:
    """Without the keywords that are too common, and without the classes that then get no text."""
    matches = without_too_common(bags, matches)
    if not (empty := classes_without_texts(matches)):
        return matches
    kept = {name: words for name, words in matches.keywords.lists().items() if name not in empty}
    return Keywords(kept).match(bags) if len(kept) > 1 else None


def vet_descriptions(
    bags: BagOfWords, descriptions: Descriptions, labels: GivenLabels, encoded: bool
) -> None:
    """Warn of the classes without a label whose names and descriptions give nothing to go by."""
    blind = ~descriptions.findable(labels.classes, bags, encoded) & ~labels.targets.any(axis=0)
    if unknown := [repr(labels.classes[label][:40]) for label in np.flatnonzero(blind)]:
        log.warning(
            "%d class(es) are described by no word%s, so their labels are guesses: %s. Describe"
            " them in the texts' own words.",
            *(len(unknown), " of the texts" * (not encoded), ", ".join(unknown[:8])),
        )
    if not (encoded or labels.known.any()):
        log.warning(
            "Without an encoder, a class is found only by the words that its texts share with its"
            " name or description. One such as sentence-transformers/all-MiniLM-L6-v2 does far"
            " better."
        )


def vet_keywords(
    bags: BagOfWords, matches: Matches, labels: GivenLabels | None = None, described: bool = False
) -> Matches:
    """Warn of weak keywords, and refuse a class that neither they nor a label give a text,
    unless the classes are `described`.

    Returns the matches without the keywords that are too common to learn from.
    """
    usable = without_too_common(bags, matches)
    origin = " from its keywords" if labels else ""
    for name in classes_without_texts(usable):
        problem = f"The class {name!r} gets no text{origin}: {_why_no_text(bags, matches, name)}."
        if not described and (not labels or labels.targets.any(axis=0).sum() < 2):
            raise InputError(
                f"{problem} Give it words that its texts use; --check tries keywords without"
                " training."
            )
        log.warning("%s", problem)
    for warning in keyword_warnings(bags, matches, usable):
        log.warning("%s", warning)
    return usable
