"""Which keywords training can use, and the warnings and errors about the others."""

import logging
from collections.abc import Iterator

import numpy as np

from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.features.bags import Bags
from wordlab.research.tasks.labelling.keywords.advice import rows_matched, unmatched, without_vague
from wordlab.research.tasks.labelling.keywords.matching import Keywords, Matches
from wordlab.research.tasks.labelling.learning.methods import Labels

log = logging.getLogger(__name__)

_FEW_TEXTS = 100


def silent_classes(matches: Matches) -> list[str]:
    """The classes with keywords that label no text."""
    keywords = matches.keywords
    voted = {*matches.votes.tolist(), keywords.other}
    return [name for index, name in enumerate(keywords.classes) if index not in voted]


def _silent_cause(bags: Bags, matches: Matches, name: str) -> str:
    """Why one of the `silent_classes` gets no text."""
    owner = matches.keywords.classes.index(name)
    if matches.by_class[:, owner].any():
        return "wherever its keywords match, another class's match as often or more"
    missing = [named for keyword, named in unmatched(bags, matches) if keyword.owner == owner]
    return f"no text matches {', '.join(missing)}"


def concerns(bags: Bags, matches: Matches, taught: Matches) -> Iterator[str]:
    """`taught` is the matches without the vague keywords."""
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
        if keyword not in taught.keywords.all:
            advice = "It is in other classes' texts too, so training ignores it"
            advice += f", and {name!r} takes what fits no class" * (owner == taught.keywords.other)
        yield f"The keyword {typed!r} matches most texts ({shares[index]:.0%}). {advice}."


def usable_matches(bags: Bags, matches: Matches) -> Matches | None:
    """Without the keywords that are too common, and without the classes that then get no text."""
    matches = without_vague(bags, matches)
    if not (silent := silent_classes(matches)):
        return matches
    kept = {name: words for name, words in matches.keywords.lists().items() if name not in silent}
    return Keywords(kept).match(bags) if len(kept) > 1 else None


def vet_keywords(bags: Bags, matches: Matches, labels: Labels | None = None) -> Matches:
    """Warn of weak keywords, and refuse a class that neither they nor a label give a text.

    Returns the matches without the keywords that are too common to learn from.
    """
    taught = without_vague(bags, matches)
    origin = " from its keywords" if labels else ""
    for name in silent_classes(taught):
        problem = f"The class {name!r} gets no text{origin}: {_silent_cause(bags, matches, name)}."
        if not labels or labels.targets.any(axis=0).sum() < 2:
            raise InputError(
                f"{problem} Give it words that its texts use; --check tries keywords without"
                " training."
            )
        log.warning("%s", problem)
    for concern in concerns(bags, matches, taught):
        log.warning("%s", concern)
    return taught
