"""Spans whose offsets count something other than characters, as a browser's do."""

import logging
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from wordlab.research.data.text.spans import word_offsets
from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

_UTF16 = "UTF-16 units"
_WIDTHS: dict[str, Callable[[str], int]] = {
    _UTF16: lambda character: 1 + (character > "\uffff"),
    "UTF-8 bytes": lambda character: len(character.encode(errors="surrogatepass")),
    "a Windows line end as one character": lambda character: character != "\r",
}
_ENOUGH = 3
"""So many spans do not fall on whole words by chance."""


class GivenSpan(NamedTuple):
    start: int
    end: int
    label: str
    quoted: str | None = None
    """Its text, where the file repeats it."""

    def is_quoted_rightly(self, text: str) -> bool:
        """Label Studio quotes a line break as `\\n`."""
        both = (self.quoted or "", text[self.start : self.end])
        quoted, found = (x.replace("\\n", " ").split() for x in both)
        return self.quoted is None or quoted == found


class Annotated(NamedTuple):
    number: int
    text: str
    spans: list[GivenSpan]

    def counted(self, width: Callable[[str], int]) -> "Annotated":
        """With its offsets in characters. A span that cannot be in this unit stays."""
        if not self.spans or (self.text.isascii() and "\r" not in self.text):
            return self
        totals = list(enumerate(accumulate(map(width, self.text), initial=0)))
        at = {total: index for index, total in reversed(totals)}
        moved = [
            x._replace(start=at[x.start], end=at[x.end]) if x.start in at and x.end in at else x
            for x in self.spans
        ]
        return self._replace(spans=moved)

    def fitting(self) -> list[bool]:
        """Whether each span has its quoted text, or else is of whole words."""
        words = word_offsets(self.text)
        starts, ends = {start for start, _ in words}, {end for _, end in words}

        def fits(span: GivenSpan) -> bool:
            part = self.text[span.start : span.end]
            if not 0 <= span.start < span.end <= len(self.text) or not part.strip():
                return False
            if span.quoted is not None:
                return span.is_quoted_rightly(self.text)
            start = span.end - len(part.lstrip())
            return start in starts and start + len(part.strip()) in ends

        return list(map(fits, self.spans))


def in_characters(records: Sequence[Annotated], where: str) -> list[Annotated]:
    """Recounted, if spans fit their words in another unit and none speaks against it."""
    trials = []
    for unit, width in _WIDTHS.items():
        recounted = [record.counted(width) for record in records]
        pairs = [(a, b) for a, b in zip(records, recounted, strict=True) if a != b]
        fits = [
            (a.number, after - before)
            for a, b in pairs
            for before, after in zip(a.fitting(), b.fitting(), strict=True)
        ]
        gained = [number for number, change in fits if change > 0]
        lost = sum(change < 0 for _, change in fits)
        if len(gained) >= _ENOUGH and not lost:
            log.warning(
                "%s %d and others: the offsets count %s, and were converted.",
                where,
                gained[0],
                unit,
            )
            return recounted
        trials.append((unit, gained, lost, pairs))
    for unit, gained, lost, pairs in trials:
        if len(gained) > lost or (len(gained) >= _ENOUGH and 10 * len(gained) > lost):
            raise InputError(
                f"{where} {gained[0]}: a span's offsets seem to count {unit}, but too few others"
                " agree to convert them. Count characters as Python does, in every record."
            )
        if unit == _UTF16 and pairs and not lost:
            log.warning(
                "%s %d: the offsets were read as characters. If they count %s, as a browser's do,"
                " the spans after an emoji are shifted: convert them.",
                *(where, pairs[0][0].number, unit),
            )
    return list(records)
