"""Class names as people type them."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from wordlab.research.data.io.tables import fold

log = logging.getLogger(__name__)

_LIKE_MISSING = frozenset(
    ("na", "n/a", "n.a", "#n/a", "<na>", "nan", "null", "none", "nil", "\\n", "?", "-", "#value!")
    + ("undefined", "unlabelled", "unlabeled")
)


def label_key(label: str) -> str:
    """What is left of a label without case, spacing, a full stop or a whole number's `.0`."""
    return re.sub(r"^([+-]?\d+)[.,]0$|(?<=\w)\.$", r"\1", fold(label))


def unify_labels(labels: Sequence[str]) -> list[str]:
    """The labels of some data, with a warning for a class that may stand for a missing value."""
    unified = unify_spellings(labels)
    keys = set(map(label_key, counts := Counter(unified)))
    from_zero = {"0", "2"} <= keys and "-2" not in keys  # and so no scale from -1 to 1
    for label, rows in counts.items():
        if label_key(label) in _LIKE_MISSING or (from_zero and label_key(label) == "-1"):
            message = "The label %r (%d rows) is read as a class. Leave an unknown label blank."
            log.warning(message, label, rows)
    return unified


def unify_spellings(labels: Sequence[str]) -> list[str]:
    """Spell each class in its commonest way, with a warning where that merges spellings."""
    spellings: defaultdict[str, list[str]] = defaultdict(list)
    for label, _ in Counter(labels).most_common():
        spellings[label_key(label)].append(label)
    chosen = {}
    for key, forms in spellings.items():
        chosen.update(dict.fromkeys(forms, forms[0] if key else ""))
        if key and len(forms) > 1:
            log.warning("The labels %s are one class, %r.", ", ".join(map(repr, forms)), forms[0])
    return [chosen[label] for label in labels]
