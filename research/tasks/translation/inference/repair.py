"""Choosing the stand-ins with which a model keeps a source's names, numbers and placeholders."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from wordlab.research.data.text.subwords import tidy
from wordlab.research.tasks.translation.inference.conventions import words_of
from wordlab.research.tasks.translation.inference.copying import Copy, Masked, alternatives
from wordlab.research.tasks.translation.inference.unseen import Unseen, UnseenSpan


def normal(text: str) -> str:
    """As the subwords read it."""
    return unicodedata.normalize("NFC", tidy(text))


def without_stand_ins(source: str, unseen: Unseen, characters: frozenset[str]) -> Masked:
    items = unseen.find(source := normal(source), characters)
    return Masked(source, [Copy(item) for item in items if unseen.copies(item)])


def is_blank(source: Masked, written: str) -> bool:
    """Whether the model wrote nothing, or nothing but stand-ins for a text with other words."""
    read, rest = source.text, written
    for _, stand_in, in_target in source.changed:
        read, rest = read.replace(stand_in or "", "", 1), rest.replace(in_target, "", 1)
    return bool(read and not written) or bool(words_of(read) and not any(map(str.isalnum, rest)))


def count_faults(unseen: Unseen, way: Masked, written: str) -> int:
    faults = unseen.rules.compare(way.source, way.restore(written)).faults
    return faults + sum(item.exact for item in way.lost(written)) + is_blank(way, written)


@dataclass(frozen=True)
class Repairer:
    """Tries ways to read a source, each with other stand-ins, by what the model then writes."""

    unseen: Unseen
    characters: frozenset[str]
    """Those that the model knows."""
    translate: Callable[[Sequence[str]], list[str]]
    _written: dict[str, str] = field(default_factory=dict)

    def masked(self, sources: Sequence[str]) -> list[Masked]:
        """Each source as it is, unless its translation then loses something to be copied. The
        model's own numbers yield only to a translation without a fault."""
        masked = [without_stand_ins(source, self.unseen, self.characters) for source in sources]
        self._read([plain.text for plain in masked if plain.copies])
        lost = {
            row: items
            for row, plain in enumerate(masked)
            if plain.copies and (items := self._lost(plain, self._written[plain.text]))
        }
        again = {}
        for row, way in self._ways(masked, lost).items():
            plain, written = masked[row], self._written[way.text]
            if not plain.exact or not (way.guessed(written) or self._faults(way)):
                masked[row] = plain if self._is_no_better(way, plain) else way
            else:
                again[row] = [*plain.exact, *lost[row]]
        rest = {}
        for row, way in self._ways(masked, again, thorough=True).items():
            if not self._faults(way):
                masked[row] = masked[row] if self._is_no_better(way, masked[row]) else way
            elif items := [item for item in lost[row] if item.kind != "number"]:
                rest[row] = items
        for row, way in self._ways(masked, rest).items():  # with the model's own numbers
            faults, before = self._faults(way), self._faults(masked[row])
            better = faults < before and not is_blank(way, self._written[way.text])
            if better or not all(item.exact for item in rest[row]):
                masked[row] = way
        return masked

    def _ways(
        self,
        masked: Sequence[Masked],
        lost: Mapping[int, Sequence[UnseenSpan]],
        thorough: bool = False,
    ) -> dict[int, Masked]:
        """For each of these rows, the best way to read it with stand-ins for the lost items."""
        others = {
            row: alternatives(masked[row], x, self.unseen, thorough) for row, x in lost.items()
        }
        self._read([way.text for ways in others.values() for way in ways])
        return {row: self._best_way(ways) for row, ways in others.items()}

    def _lost(self, plain: Masked, written: str) -> list[UnseenSpan]:
        lost, suspects = plain.lost(written), self.unseen.rules.compare(plain.source, written)[0]
        return [
            item
            for item, _, _ in plain.copies
            if item in lost or any(item.start <= at < item.stop for at in suspects)
        ]

    def _best_way(self, ways: Sequence[Masked]) -> Masked:
        working = [way for way in ways[:-1] if not way.lost(self._written[way.text])]
        if not ways[-1].exact:
            return [*working, ways[-1]][0]
        return min(working or ways[-1:], key=self._faults)

    def _is_no_better(self, way: Masked, plain: Masked) -> bool:
        """Whether to keep what the model wrote for a plain source, which lacks only numbers.

        It may have spelt them out, or rewritten common ones in a way that no stand-in survives.
        """
        written, other = self._written[plain.text], self._written[way.text]
        lost = self._lost(plain, written)
        if any(item.kind != "number" for item in lost):
            return False
        if self._faults(plain):
            common = all(self.unseen.knows(plain.source[item.start : item.stop]) for item in lost)
            return common and bool(way.guessed(other))
        words, others = set(words_of(written)), set(words_of(other))
        return bool(words - others) and len(others - words) <= 1

    def _faults(self, way: Masked) -> int:
        return count_faults(self.unseen, way, self._written[way.text])

    def _read(self, texts: Sequence[str]) -> None:
        self._written.update(zip(texts, self.translate(texts), strict=True))
