"""Carrying words from a source into its translation, when the model loses them.

The model reads a stand-in that it is known to keep, and the word then takes the stand-in's place.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import regex

from wordlab.research.data.text.subwords import tidy
from wordlab.research.tasks.translation.inference.unseen import LETTER, UnseenSpan

_TRIES = 3
_WORD_START = regex.compile(r"(?<!\S)(?=\S)")
_LAST_MARKS = regex.compile(r"(?r)[\s.!?…。！？]*$")


class Copy(NamedTuple):
    item: UnseenSpan
    stand_in: str | None = None
    """None where the model reads the item itself, and empty where it reads nothing."""
    in_target: str = ""
    """The stand-in as targets spell it."""

    def places(self, translation: str) -> list[regex.Match[str]]:
        pattern = rf"(?<!{LETTER}){regex.escape(self.stand_in or '')}(?!{LETTER})"
        return list(regex.finditer(pattern, translation, regex.V1 | regex.IGNORECASE))


class Masked(NamedTuple):
    """A source, with the items that its translation must have, in order."""

    source: str
    copies: Sequence[Copy] = ()

    @property
    def text(self) -> str:
        """What the model reads. It is empty if there is nothing to translate but the items."""
        text, changed = self.source, self.changed
        for item, stand_in, _ in reversed(changed):
            before = text[: item.start]
            text = (before + stand_in if stand_in else before.rstrip()) + text[item.stop :]
        return tidy(text) if not changed or any(map(str.isalnum, text)) else ""

    @property
    def changed(self) -> list[Copy]:
        return [copy for copy in self.copies if copy.stand_in is not None]

    def lost(self, translation: str) -> list[UnseenSpan]:
        """The items that the model's translation lacks, or whose stand-in is not there once."""
        return [
            copy.item
            for copy in self.copies
            if not (
                len(copy.places(translation)) == 1
                if copy.stand_in
                else copy.item.is_in(translation)
            )
        ]

    def restore(self, translation: str) -> str:
        """The model's translation, with every item. One without a place is put about as far into
        the translation as it is into the source."""
        if not self.copies:
            return translation
        if not self.text:
            return self.source
        end = _LAST_MARKS.search(translation).start()  # type: ignore[union-attr]
        gaps = [*(word.start() for word in _WORD_START.finditer(translation, 0, end)), end]
        edits = []
        for copy in self.copies:
            if copy.stand_in and (places := copy.places(translation)):
                edits.append((*places[0].span(), copy.item.text))
            elif not copy.item.is_in(translation):
                gap = gaps[round(self._share_before(copy.item) * (len(gaps) - 1))]
                edits.append((gap, gap, f" {copy.item.text}" + " " * (gap < end)))
        edits.sort(key=lambda edit: edit[:2])  # two in one gap keep their order
        for start, stop, text in reversed(edits):
            translation = translation[:start] + text + translation[stop:]
        return tidy(translation)

    def mask(self, translation: str) -> str:
        """The reverse of `restore`: a translation as the model would write it."""
        for copy in sorted(self.changed if self.text else [], key=lambda c: -len(c.item.text)):
            before, found, after = translation.partition(copy.item.text)
            if found and copy.stand_in:
                opens = not before and self.source[:1].isupper()
                word = copy.in_target[:1].upper() + copy.in_target[1:] if opens else copy.in_target
                translation = before + word + after
            elif found:
                translation = before.rstrip() + after
        return tidy(translation)

    def _share_before(self, item: UnseenSpan) -> float:
        def letters(start: int, stop: int) -> int:
            items = "".join(c.item.text for c in self.copies if start <= c.item.start < stop)
            return sum(map(str.isalnum, self.source[start:stop])) - sum(map(str.isalnum, items))

        return letters(0, item.start) / max(letters(0, len(self.source)), 1)


def alternatives(
    plain: Masked, lost: Sequence[UnseenSpan], stand_ins: Mapping[str, str]
) -> list[Masked]:
    """Other ways to read a source, the best first. The last leaves the lost items out."""
    kept = [copy for copy in plain.copies if copy.item not in lost]
    items = list(_joined(plain.source, lost))
    without = Masked(plain.source, sorted([*kept, *(Copy(item, "") for item in items)]))
    source, found = plain.source.casefold(), list[Masked]()
    free = [word for word in stand_ins if word.casefold() not in source]
    while without.text and len(found) < _TRIES and len(free) >= len(items):
        copies = []
        for item in items:
            word = max(free, key=lambda word: word.isdecimal() == (item.kind == "number"))
            free.remove(word)
            copies.append(Copy(item, word, stand_ins[word]))
        found.append(Masked(plain.source, sorted(kept + copies)))
    return [*found, without]


def _joined(source: str, items: Sequence[UnseenSpan]) -> Iterator[UnseenSpan]:
    """Neighbours, such as a first and a last name, become one item."""
    run = items[0]
    for item in items[1:]:
        adjacent = source[run.stop : item.start] in ("", " ", "-", "'", "’")
        if adjacent and (run.kind == "number") == (item.kind == "number"):
            kind = "number" if run.kind == "number" else "foreign"
            run = UnseenSpan(run.start, item.stop, source[run.start : item.stop], kind)
        else:
            yield run
            run = item
    yield run
