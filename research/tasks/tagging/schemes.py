"""The ways to write entities as tags, and the IOB2 tags that the network uses for all of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int

from wordlab.research.data.text.spans import (
    OUTSIDE,
    UNTYPED,
    Entity,
    entities,
    is_prefixed,
    single_words,
)

_PREFIXES = {
    "IOB2": "BIIB",
    "IOB1": "IIII",
    "BIOES": "BIES",
    "BILOU": "BILU",
    "BMES": "BMES",
    "IOE": "IIEE",
}
"""Of an entity's first, middle and last words, and of an entity of one word."""
RUNS = "IO"
"""No prefixes: neighbours of one type are one entity, and other words are `O`."""
WORDS = "words"
"""No prefixes and no `O`: each word has a class of its own, such as its part of speech."""


def read_tags(tags: Sequence[str], scheme: str) -> list[Entity]:
    return single_words(tags) if scheme == WORDS else entities(tags)


def write_tags(found: Iterable[Entity], length: int, scheme: str) -> list[str]:
    tags, before = [OUTSIDE] * length, None
    for start, end, label in found:
        if scheme in (RUNS, WORDS):
            tags[start:end] = [label] * (end - start)
            continue
        first, middle, last, single = list(_PREFIXES[scheme])
        if scheme == "IOB1" and before == (start, label):
            first = single = "B"
        prefixes = single if end - start == 1 else first + middle * (end - start - 2) + last
        tags[start:end] = [x if label == UNTYPED else f"{x}-{label}" for x in prefixes]
        before = end, label
    return tags


def detect_scheme(sentences: Sequence[Sequence[str]]) -> str:
    """The scheme that writes the most of these sentences' tags as they are."""
    tags = [tag for sentence in sentences for tag in sentence]
    if not is_prefixed(tags):
        return RUNS if OUTSIDE in tags else WORDS
    read = [(list(sentence), entities(sentence)) for sentence in sentences]
    return max(_PREFIXES, key=lambda x: sum(write_tags(e, len(t), x) == t for t, e in read))


@dataclass(frozen=True)
class TagSet:
    """Numbers the tags: `O` is 0, and each type has a `B-` and an `I-`. In `WORDS`, just a `B-`."""

    scheme: str
    types: tuple[str, ...]

    @cached_property
    def names(self) -> list[str]:
        if self.scheme == WORDS:
            return [f"B-{label}" for label in self.types]
        return [OUTSIDE, *(f"{prefix}-{label}" for label in self.types for prefix in "BI")]

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    def has_prefix(self, prefix: str) -> Bool[np.ndarray, "tags"]:
        return np.array([name[0] == prefix for name in self.names])

    def allowed(self) -> Bool[np.ndarray, "tags tags"]:
        """Whether the column's tag may follow the row's: an `I-` only continues its own type."""
        labels = np.array([name[2:] for name in self.names])
        return ~self.has_prefix("I") | (labels[:, None] == labels)

    def encode(self, found: Iterable[Entity], length: int) -> Int[np.ndarray, "length"]:
        ids = np.zeros(length, np.int32)
        for start, end, label in found:
            ids[start] = self._ids[f"B-{label}"]
            ids[start + 1 : end] = ids[start] + 1
        return ids

    def decode(self, ids: Iterable[int]) -> list[Entity]:
        found = entities([self.names[index] for index in ids])
        if self.scheme == RUNS:  # its tags cannot part two neighbours
            return entities(write_tags(found, found[-1].end if found else 0, RUNS))
        return found
