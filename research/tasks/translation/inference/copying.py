"""Carrying words from a source into its translation, when the model loses them.

The model reads a stand-in that it is known to keep, and the word then takes the stand-in's place.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, product
from typing import NamedTuple

import regex

from wordlab.research.data.text.subwords import tidy
from wordlab.research.tasks.translation.inference.numerals import Numeral
from wordlab.research.tasks.translation.inference.patterns import LETTER, NUMBER
from wordlab.research.tasks.translation.inference.placeholders import POSITIONAL
from wordlab.research.tasks.translation.inference.unseen import Unseen, UnseenSpan

_TRIES, _MOST_READINGS = 3, 8
_TWO_LETTERS = regex.compile(LETTER * 2, regex.V1)
_NUMBER = regex.compile(NUMBER, regex.V1)
_FOR_A_NUMBER = regex.compile(r"%\S*[diuf]|\W*(?i:n|\w*(?:count|num|amount|total|price)\w*)\W*")
_WORD_START = regex.compile(r"(?<!\S)(?=\S)")
_LAST_MARKS = regex.compile(r"(?r)[\s.!?…。！？]*$")


class Copy(NamedTuple):
    item: UnseenSpan
    stand_in: str | None = None
    """None where the model reads the item itself, and empty where it reads nothing."""
    in_target: str = ""
    """The stand-in as targets spell it."""

    def places(self, translation: str) -> list[regex.Match[str]]:
        edge = rf"(?!(?<={LETTER}){LETTER})"
        pattern = edge + regex.escape(self.in_target) + edge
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
            text = _replaced(text[: item.start], item, stand_in or "", text[item.stop :])
        return tidy(text) if not changed or any(map(str.isalnum, text)) else ""

    @property
    def changed(self) -> list[Copy]:
        return [copy for copy in self.copies if copy.stand_in is not None]

    @property
    def exact(self) -> list[UnseenSpan]:
        return [copy.item for copy in self.copies if copy.item.exact]

    def lost(self, translation: str) -> list[UnseenSpan]:
        """The items whose stand-in is not once in the model's translation, or is out of its turn,
        and the names and addresses that it lacks."""
        lost, turn = [], 0
        for copy in self.copies:
            if not copy.stand_in:
                lost += [copy.item] * (not copy.item.exact and not copy.item.is_in(translation))
            elif len(places := copy.places(translation)) != 1:
                lost.append(copy.item)
            elif POSITIONAL.search(copy.item.text):
                lost += [copy.item] * (places[0].start() < turn)
                turn = places[0].start()
        return lost

    def guessed(self, translation: str) -> list[UnseenSpan]:
        """The items for which `restore` knows no place. Markup around all the words has one."""
        left_out = [
            item
            for item, stand_in, _ in self.changed
            if item.exact and not stand_in
            if item.kind != "markup" or 0 < self._share_before(item) < 1
        ]
        return self.lost(translation) + left_out if self.text else []

    def restore(self, translation: str) -> str:
        """The model's translation, with every item that was taken from it. One without a place is
        put about as far into the translation as it is into the source."""
        if not self.copies:
            return translation
        if not self.text:
            return _edited(self.source, [copy.item[:3] for copy in self.copies])
        end = _LAST_MARKS.search(translation).start()  # type: ignore[union-attr]
        gaps = [*(word.start() for word in _WORD_START.finditer(translation, 0, end)), end]
        edits = []
        for copy in self.copies:
            item = copy.item
            if copy.stand_in and (places := copy.places(translation)):
                edits.append((*places[0].span(), item.text))
            elif copy.stand_in is not None if item.exact else not item.is_in(translation):
                gap = gaps[round(self._share_before(item) * (len(gaps) - 1))]
                if item.kind == "markup":
                    edits.append(self._spaced_as_given(item, translation, gap))
                else:
                    edits.append((gap, gap, f" {item.text}" + " " * (gap < end)))
        return _edited(translation, edits)

    def mask(self, translation: str) -> str:
        """The reverse of `restore`: a translation as the model would write it."""
        for copy in sorted(self.changed if self.text else [], key=lambda c: -len(c.item.text)):
            pattern = regex.escape(copy.item.text)
            if copy.item.kind == "number":
                pattern = rf"(?<!\d[.,]?){pattern}(?![.,]?\d)"
            if found := regex.search(pattern, translation):
                opens = not found.start() and self.source[:1].isupper()
                word = copy.in_target[:1].upper() + copy.in_target[1:] if opens else copy.in_target
                before, after = translation[: found.start()], translation[found.end() :]
                translation = _replaced(before, copy.item, word, after)
        return tidy(translation)

    def _spaced_as_given(
        self, item: UnseenSpan, translation: str, gap: int
    ) -> tuple[int, int, str]:
        """The edit that puts markup in a gap, touching the words that it touches in the source."""
        before, after = self.source[: item.start], self.source[item.stop :]
        if not after:
            gap = len(translation)
        elif self._share_before(item) == 0:
            gap = 0
        start, spaces = len(translation[:gap].rstrip()), (before[-1:] == " ", after[:1] == " ")
        if start < gap and not any(spaces) and item.text.startswith("</"):
            spaces = False, True
        return start, gap, " " * spaces[0] + item.text + " " * spaces[1]

    def _share_before(self, item: UnseenSpan) -> float:
        def letters(start: int, stop: int) -> int:
            items = "".join(c.item.text for c in self.copies if start <= c.item.start < stop)
            return sum(map(str.isalnum, self.source[start:stop])) - sum(map(str.isalnum, items))

        return letters(0, item.start) / max(letters(0, len(self.source)), 1)


def _edited(text: str, edits: Sequence[tuple[int, int, str]]) -> str:
    """With each stretch replaced. Two in one gap keep their order."""
    pieces, done = [], 0
    for start, stop, new in sorted(edits, key=lambda e: (e[1], not text[e[0] : e[1]].strip())):
        pieces += [text[done:start], new]
        done = stop
    return tidy("".join(pieces) + text[done:])


def _replaced(before: str, item: UnseenSpan, word: str, after: str) -> str:
    """With a word, or nothing, in the item's place. A placeholder may have touched other words."""
    if not item.exact or (item.text[0] + item.text[-1]).isdecimal():
        return (before + word if word else before.rstrip()) + after
    if not word and not after[:1].isalnum():
        before = before.rstrip()
    for piece in (word, after):
        before += " " * bool(_TWO_LETTERS.match(before[-1:] + piece[:1])) + piece
    return before


def alternatives(
    plain: Masked, lost: Sequence[UnseenSpan], unseen: Unseen, thorough: bool = False
) -> list[Masked]:
    """Other ways to read a source, the best first. The last leaves the lost items out.

    Stand-ins that look like their items come before plain words and whole numbers. Only if
    `thorough` is each placeholder read both as a word and as a number.
    """
    edges = {edge for item in lost if item.kind == "markup" for edge in item[:2]}
    lost = [c.item for c in plain.copies if c.item in lost or not edges.isdisjoint(c.item[:2])]
    kept = [copy for copy in plain.copies if copy.item not in lost]
    items = list(_joined(plain.source, lost, unseen.stand_ins))
    without = Masked(plain.source, sorted([*kept, *(Copy(item, "") for item in items)]))
    rest, found = without.text.casefold(), {without.text: without}
    readings = islice(product(*map(_as_number, items)), _MOST_READINGS if thorough else 1)
    for reading, alike in product(readings if rest else (), (True, False)):
        used = set[str]()
        for _ in range(_TRIES * (1 + alike)):
            copies = []
            for item, as_number in zip(items, reading, strict=True):
                options = chain(
                    _lookalikes(plain.source, item, as_number, unseen) if alike else (),
                    _plain_stand_ins(plain.source, item, as_number, unseen.stand_ins),
                )
                taken = (x for x in options if x.in_target not in used)
                if copy := next((x for x in taken if not x.stand_in or not x.places(rest)), None):
                    used.update(filter(None, [copy.in_target]))
                    copies.append(copy)
            if len(copies) == len(items):
                way = Masked(plain.source, sorted(kept + copies))
                found.setdefault(way.text, way)
    return [*list(found.values())[1:], without]


def _plain_stand_ins(
    source: str, item: UnseenSpan, as_number: bool, stand_ins: Mapping[str, str]
) -> list[Copy]:
    """Markup has none, and is left out."""
    if item.kind == "markup":
        return [Copy(item, "")]
    free = [word for word in stand_ins if word.casefold() not in source.casefold()]
    free.sort(key=lambda word: word.isdecimal() != as_number)
    return [Copy(item, x, stand_ins[x]) for x in free]


def _lookalikes(source: str, item: UnseenSpan, as_number: bool, unseen: Unseen) -> Iterator[Copy]:
    """Known items of its form. A number leaves its unit in the source, for the model to place."""
    if item.kind == "markup" and item.text.startswith("<"):
        known = unseen.known_of_kind("markup")
        ends = [x for x in known if x.startswith("</") and x.replace("/", "") in known]
        starts = [x.replace("/", "") for x in ends if "</" in source[item.stop :]]
        yield from (Copy(item, x, x) for x in (ends if "</" in item.text else starts))
    elif item.kind == "placeholder":
        known = unseen.known_of_kind("placeholder")
        fitting = [x for x in known if bool(_FOR_A_NUMBER.fullmatch(x)) == as_number]
        yield from (Copy(item, x, x) for x in sorted(fitting, key=lambda x: x != item.text))
    elif item.kind == "number" and (match := _NUMBER.fullmatch(source, item.start, item.stop)):
        number, sign = Numeral.of(match), match["sign"] or ""
        bare = item._replace(text=sign + unseen.rules.rewrite(number, match["body"]))
        for other in unseen.numbers_like(number):
            stand_in = match[0].replace(match["body"], other.body).replace(sign, "", 1)
            yield Copy(bare, stand_in, unseen.rules.rewrite(other, other.body))


def _as_number(item: UnseenSpan) -> tuple[bool, ...]:
    """Whether its stand-in is a number: what is possible, with the likelier first."""
    if item.kind != "placeholder":
        return (item.kind == "number",)
    likely = bool(_FOR_A_NUMBER.fullmatch(item.text))
    return likely, not likely


def _joined(
    source: str, items: Sequence[UnseenSpan], stand_ins: Mapping[str, str]
) -> Iterator[UnseenSpan]:
    """Neighbours become one item, such as a first and a last name, or a number and its tags."""
    run = items[0]
    for item in items[1:]:
        gap, kinds = source[run.stop : item.start], {run.kind, item.kind}
        if "markup" in kinds:
            adjacent = not gap or gap in stand_ins or (gap == " " and len(kinds) == 1)
            kind = "number" if "number" in kinds else "placeholder"
            kind = "markup" if len(kinds) == 1 and not gap.strip() else kind
        elif "placeholder" in kinds:
            adjacent, kind = gap in ("", " ", "-", "/", ":", "_", "."), "placeholder"
            adjacent &= gap != " " or len(kinds) == 1
        else:
            adjacent = gap in ("", " ", "-", "'", "’") and (
                len(kinds) == 1 or "number" not in kinds
            )
            kind = "number" if "number" in kinds else "foreign"
        if adjacent:
            run = UnseenSpan(run.start, item.stop, run.text + gap + item.text, kind)
        else:
            yield run
            run = item
    yield run
