"""How the tags of a checkpoint's head make spans, which only their names tell."""

import re
from collections.abc import Callable, Sequence

from wordlab.research.data.text.spans import OUTSIDE, UNTYPED, Entity, entities, single_words

_AFFIXED = (
    re.compile(r"(?P<place>[BIESLUM])(?:[-_](?P<label>.+))?", re.IGNORECASE),
    re.compile(r"(?P<label>.+)[-_](?P<place>[BIESLUM])", re.IGNORECASE),
)
_OUTSIDE = (OUTSIDE, "o")
_OUTSIDE_WORD = re.compile(r"other|outside|none|no[nt]?[-_ ]?entity", re.IGNORECASE)
_PART_OF_SPEECH = re.compile(r"(NOUN|VERB|PROPN|NN[A-Z]?|VB[A-Z]?)(\W.*|_.*)?", re.IGNORECASE)


def _places(labels: Sequence[str], pattern: re.Pattern[str]) -> dict[str, str]:
    """The labels that mark a place in an entity, spelled like `B-PER`.

    Names such as `E-MAIL` mark none, since a scheme has a beginning or an inside.
    """
    found = [match for label in labels if (match := pattern.fullmatch(label))]
    if not {"B", "I"} & {match["place"].upper() for match in found}:
        return {}
    return {match[0]: f"{match['place'].upper()}-{match['label'] or UNTYPED}" for match in found}


def _in_pairs(spelled: dict[str, str]) -> dict[str, str]:
    """Those of the types that have both a beginning and an inside."""
    tags = set(spelled.values())
    return {x: tag for x, tag in spelled.items() if {f"B{tag[1:]}", f"I{tag[1:]}"} <= tags}


def span_finder(labels: Sequence[str]) -> Callable[[Sequence[str]], list[Entity]]:
    """As in transformers, neighbours with one plain tag are one span, and `O` is none.

    Marks such as `B-` may stand before or after the name, in either case. A part of speech is a
    span for each word. Where no tag is `O`, a word such as `OTHER` stands for it.
    """
    outside = [label for label in labels if label in _OUTSIDE]
    lacks_o = not outside
    outside = outside or list(filter(_OUTSIDE_WORD.fullmatch, labels))
    named = [label for label in labels if label not in outside]
    spelled = max((_places(named, pattern) for pattern in _AFFIXED), key=len)
    if 2 * len(spelled) > len(named):
        outside.append("0")
    elif lacks_o and any(map(_PART_OF_SPEECH.fullmatch, labels)):
        return single_words
    else:
        spelled = _in_pairs(spelled) if outside else {}
        spelled |= {x: x for x in named if x.startswith(("B-", "I-"))}
    spelled |= dict.fromkeys(outside, OUTSIDE)

    def find(tags: Sequence[str]) -> list[Entity]:
        found = entities([spelled.get(tag, f"I-{tag}") for tag in tags])
        return [entity for entity in found if entity.label != OUTSIDE]

    return find
