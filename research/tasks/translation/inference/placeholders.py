"""Whether a translation has the placeholders and tags of its source."""

from collections import Counter
from collections.abc import Sequence

import regex

from wordlab.research.tasks.translation.inference.patterns import PRINTF, TAG

POSITIONAL = regex.compile(rf"%{PRINTF}|(?<!\{{)\{{(?:[:!][^{{}}]*)?\}}", regex.V1)
"""A placeholder that is filled by its order, such as `%s` or `{}`."""

_TAG = regex.compile(TAG, regex.V1)
_NAME = regex.compile(r"[\w:.-]+")


def misplaced(given: Sequence[str], written: Sequence[str]) -> set[str]:
    """The placeholders that are missing, added or out of order."""
    before, after = Counter(given), Counter(written)
    wrong = set((before - after) + (after - before))
    positional, tags = (
        [list(filter(pattern.fullmatch, side)) for side in (given, written)]
        for pattern in (POSITIONAL, _TAG)
    )
    if positional[0] != positional[1]:
        wrong.update(positional[0])
    if tags[0] != tags[1] and _nesting(tags[0]) != _nesting(tags[1]):
        wrong.update(tags[0])
    return wrong


def _nesting(tags: Sequence[str]) -> Counter[tuple[str, ...]]:
    """Each tag, after those that are open around it. Whole elements may thus change places."""
    closed = {_name(tag) for tag in tags if tag.startswith("</")}
    around, found = list[str](), Counter[tuple[str, ...]]()
    for tag in tags:
        found[*around, tag] += 1
        if tag.startswith("</"):
            del around[-1:]
        elif _name(tag) in closed and not tag.endswith("/>"):
            around.append(tag)
    return found


def _name(tag: str) -> str:
    return _NAME.findall(tag)[0].casefold()
