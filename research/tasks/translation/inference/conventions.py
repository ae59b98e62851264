"""What training pairs do with numbers and placeholders, and whether a translation does the same."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import regex

from wordlab.research.data.text.tokens import UNSPACED
from wordlab.research.tasks.translation.inference.numerals import Marks, Numeral, learn_marks
from wordlab.research.tasks.translation.inference.patterns import (
    ADDRESS,
    CLOCK,
    MARKUP,
    NUMBER,
    PLACEHOLDER,
)
from wordlab.research.tasks.translation.inference.placeholders import misplaced

Kept = Literal["value", "digits", "nothing"]
"""What a translation keeps of a number. `3 May 1999` keeps its digits in `1999-05-03`."""

_EXACT = regex.compile(
    rf"(?P<placeholder>{MARKUP}|{PLACEHOLDER})|(?P<address>{ADDRESS})"
    rf"|(?P<clock>{CLOCK})|(?P<number>{NUMBER})",
    regex.V1,
)
_DEBRIS = regex.compile(
    r"\d[,/][.,]|\s,\d|\d\p{Zs}?[%‰]\p{Zs}?[%‰]|\p{Sc}\d[\d.,\p{Zs}]*\p{Sc}(?!\d)"
)
"""What is left of a number that the model began in another form: `5,.`, `5% %` or `$5 $`."""
_MAY_HAVE_ONE = regex.compile(r"[\p{N}<{%$&\\]")
_WORD = regex.compile(rf"[{UNSPACED}]|[[\p{{L}}\p{{M}}]--[{UNSPACED}]]+", regex.V1)
_DATE_SHAPES = [
    shape
    for day in ("9", "99")
    for month in ("9", "99")
    for mark in "./-"
    for shape in (mark.join([day, month, "9999"]), mark.join(["9999", month, day]))
]
_FEWEST_OF_A_SHAPE, _FEWEST_SPELLINGS, _MOST_SPELLINGS = 5, 3, 4
_RARELY, _OFTEN, _MOSTLY = 0.1, 0.25, 0.5
_UNMARKED = "A number may have another value, as the run cannot tell decimals from thousands"
_UNCHECKED = "A number was rewritten in a way that the run cannot check"


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


class _Scanned(NamedTuple):
    text: str
    numbers: list[Numeral]
    placeholders: list[regex.Match[str]]
    addresses: list[str]


def _scan(text: str) -> _Scanned:
    matches = list(_EXACT.finditer(text)) if _MAY_HAVE_ONE.search(text) else []
    numbers = [
        Numeral.of_clock(match) if match["clock"] else Numeral.of(match)
        for match in matches
        if match["clock"] or match["number"]
    ]
    addresses = [match[0] for match in matches if match["address"]]
    return _Scanned(text, numbers, [match for match in matches if match["placeholder"]], addresses)


class Comparison(NamedTuple):
    """A translation beside its source."""

    suspects: list[int]
    """Where the source's numbers and placeholders begin that are not clearly in their place."""
    doubts: list[str]
    """What to tell the user."""

    @property
    def faults(self) -> int:
        """How many of the doubts another translation could remove."""
        return sum(doubt not in (_UNMARKED, _UNCHECKED) for doubt in self.doubts)


@dataclass(frozen=True)
class Conventions:
    """Its fields are JSON."""

    marks: Sequence[str] = ("", "", "")
    """The fields of `Marks`."""
    usual: Kept = "value"
    by_shape: Mapping[str, Kept] = field(default_factory=dict)
    """In place of `usual`, for numbers of a `Numeral.shape`."""
    in_targets: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The words that targets have for a source's number or unit; none, if they are not known."""
    in_sources: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The words that sources have for a target's number."""
    adds: bool = False
    """Whether targets have still other numbers that their sources lack."""
    reorders: bool = False
    ordinary: Sequence[str] = ()
    """What looks like a placeholder, but comes and goes like a word, as `&apos;` may."""
    layouts: Mapping[str, str] = field(default_factory=dict)
    """How targets arrange the parts of a date, for `Numeral.reordered`."""

    @cached_property
    def _spelt(self) -> dict[str, Sequence[str]]:
        """`in_targets`, without the words that go with many numbers, and so spell none."""
        uses = Counter(word for words in self.in_targets.values() for word in words)
        return {k: x for k, x in self.in_targets.items() if all(uses[word] < 3 for word in x)}

    def rewrite(self, number: Numeral, body: str) -> str:
        """A source's number, whose body is written so, as targets write that body."""
        if number.shape in self.layouts:
            return number.reordered(self.layouts).body
        return body if number.is_version else Marks(*self.marks).rewrite(body)

    def kept(self, number: Numeral) -> Kept:
        return self.by_shape.get(number.shape, self.usual)

    def compare(self, source: str, translation: str) -> Comparison:
        given, written = _scan(source), _scan(translation)
        suspects, doubts = self._compare_numbers(given, written)
        before, after = (
            [match[0] for match in side.placeholders if match[0] not in self.ordinary]
            for side in (given, written)
        )
        if (before or after) and (wrong := misplaced(before, after)):
            suspects += [match.start() for match in given.placeholders if match[0] in wrong]
            doubts.append("A placeholder or tag is missing, added or out of order")
        if any(x not in source and any(map(str.isdecimal, x)) for x in written.addresses):
            doubts.append("An address with a number differs from the source's")
        return Comparison(suspects, doubts)

    def _compare_numbers(self, given: _Scanned, written: _Scanned) -> Comparison:
        if not (given.numbers or written.numbers):
            return Comparison([], [])
        marks, words = Marks(*self.marks), Counter(words_of(written.text))
        wanted = [number.reordered(self.layouts) for number in given.numbers]
        pairs, missing, added = _match(marks, wanted, written.numbers)
        runs = [run for number in added for run in number.runs]
        lost, unsure, rewritten, unchecked = (
            list[Numeral](),
            list[Numeral](),
            list[Numeral](),
            False,
        )
        for number in missing:
            kept, spellings = self.kept(number), self._spelt.get(number.body)
            if number not in given.numbers:  # its layout says what it must be
                lost.append(number)
            elif _is_rewritten(number, kept, added) and Counter(number.runs) <= Counter(runs):
                runs = list((Counter(runs) - Counter(number.runs)).elements())
                rewritten.append(number)
            elif not number.sign and (word := next(filter(words.get, spellings or ()), None)):
                words[word] -= 1
            elif kept == "nothing" and not (":" in number.body and added):
                unchecked = True
            else:
                (unsure if spellings == [] and not (added or number.sign) else lost).append(number)
        if rewritten:  # a date that is put together from its parts may gain the month's number
            extra = len(runs) > any(len(number.runs) == 1 for number in rewritten)
        else:
            extra = bool(self._unexplained(added, given.text))
        for number, found in pairs:
            spellings = self.in_targets.get(number.unit)
            if number.unit not in ("", found.unit) and not any(map(words.get, spellings or ())):
                (unsure if spellings == [] and not found.unit else lost).append(number)
        reordered = not self.reorders and _is_reordered(pairs)
        cases = {
            "A number may be missing, or have another value or sign": bool(lost),
            "The translation has a number that its source lacks": (
                extra and not (lost or unchecked or self.adds)
            ),
            "A number has a stray mark or unit": (
                len(_DEBRIS.findall(written.text)) > len(_DEBRIS.findall(given.text))
            ),
            _UNCHECKED: unchecked,
            _UNMARKED: any(
                (number.ambiguous and not marks.source) or (found.ambiguous and not marks.target)
                for number, found in pairs
            ),
            "Numbers may have changed places": reordered,
        }
        bodies = {number.body for number in lost + unsure + [a for a, _ in pairs if reordered]}
        suspects = [number.start for number in wanted if number.body in bodies]
        return Comparison(suspects, [doubt for doubt, holds in cases.items() if holds])

    def _unexplained(self, added: Sequence[Numeral], source: str) -> list[Numeral]:
        words = set(words_of(source)) if added else set()
        return [x for x in added if words.isdisjoint(self.in_sources.get(x.body, ()))]


class _Matching(NamedTuple):
    pairs: list[tuple[Numeral, Numeral]]
    missing: list[Numeral]
    added: list[Numeral]


def _match(marks: Marks, given: Sequence[Numeral], written: Sequence[Numeral]) -> _Matching:
    """Each number of a source with one of its translation. `5 to 7` may have become `5-7`."""
    has_range = any(len(number.ends()) > 1 for number in given)
    free = [end for found in written for end in ([found] if has_range else found.ends())]
    pairs, missing = [], []
    for number in given:
        if found := next((x for x in free if marks.same(number, x)), None):
            free.remove(found)
            pairs.append((number, found))
        else:
            missing.append(number)
    return _Matching(pairs, missing, free)


def _is_rewritten(number: Numeral, kept: Kept, added: Sequence[Numeral]) -> bool:
    """Whether only its digits must be there. Those of a time stay in order, as in `23 Uhr 30`."""
    if ":" not in number.body:
        return kept == "digits"
    runs = [run for other in added if other.body[-1].isdecimal() for run in other.runs]
    return any(runs[at : at + len(number.runs)] == number.runs for at in range(len(runs)))


def _is_reordered(pairs: Sequence[tuple[Numeral, Numeral]]) -> bool:
    places = [found.start for _, found in pairs]
    return places != sorted(places)


def learn_conventions(sources: Sequence[str], targets: Sequence[str]) -> dict[str, Any]:
    """The fields of `Conventions`."""
    given, written = list(map(_scan, sources)), list(map(_scan, targets))
    marks = learn_marks(*((x for text in side for x in text.numbers) for side in (given, written)))
    matched = [_match(marks, a.numbers, b.numbers) for a, b in zip(given, written, strict=True)]
    missing = [
        {x.body for x in m.missing} | {a.unit for a, b in m.pairs if a.unit not in ("", b.unit)}
        for m in matched
    ]
    in_targets = _spellings(missing, given, targets)
    by_shape = _kept_by_shape(matched, in_targets)
    several = [_is_reordered(m.pairs) for m in matched if len(m.pairs) > 1]
    learnt = Conventions(
        marks,
        "digits" if by_shape and "value" not in by_shape.values() else "value",
        by_shape,
        in_targets,
        _spellings([{x.body for x in m.added} for m in matched], written, sources),
        reorders=sum(several) > _RARELY * len(several),
        ordinary=_ordinary(given, written),
        layouts=_layouts(given, written),
    )
    adding = sum(
        bool(learnt._unexplained(m.added, source)) and not m.missing
        for m, source in zip(matched, sources, strict=True)
    )
    return asdict(replace(learnt, adds=adding > _RARELY * len(sources)))


def _kept_by_shape(matched: Iterable[_Matching], spelt: Collection[str]) -> dict[str, Kept]:
    counts: defaultdict[str, Counter[Kept]] = defaultdict(Counter)
    for pairs, missing, added in matched:
        runs = {run for number in added for run in number.runs}
        for number, _ in pairs:
            counts[number.shape]["value"] += 1
        for number in (x for x in missing if x.body not in spelt):
            counts[number.shape]["digits" if runs.issuperset(number.runs) else "nothing"] += 1

    def kept(cases: Counter[Kept]) -> Kept:
        if cases["digits"] >= _OFTEN * cases.total() and cases["digits"] >= cases["nothing"]:
            return "digits"
        return "value" if cases["value"] >= _OFTEN * cases.total() else "nothing"

    return {shape: kept(x) for shape, x in counts.items() if x.total() >= _FEWEST_OF_A_SHAPE}


def _layouts(given: Sequence[_Scanned], written: Sequence[_Scanned]) -> dict[str, str]:
    """For each shape of a date, the format that nearly all targets give its three parts."""
    cases: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for source, target in zip(given, written, strict=True):
        for date in (x for x in source.numbers if x.shape in _DATE_SHAPES):
            fields = {part: f"{{{i}}}" for i, part in enumerate(regex.split(r"\D", date.body))}
            ways = (regex.split(r"(\D)", x.body) for x in target.numbers)
            way = next((x for x in ways if sorted(x[::2]) == sorted(fields)), [])
            cases[date.shape]["".join(fields.get(x, x) for x in way)] += len(fields) == 3
    return {
        shape: layout
        for shape, counts in cases.items()
        for layout, n in counts.items()
        if layout and n >= max(_FEWEST_OF_A_SHAPE, (1 - _RARELY) * counts.total())
    }


def _spellings(
    unmatched: Sequence[Collection[str]], side: Sequence[_Scanned], others: Sequence[str]
) -> dict[str, list[str]]:
    """For each number or unit that the other side of its pairs often lacks, the words that are
    much more common there than elsewhere."""
    cases: defaultdict[str, list[set[str]]] = defaultdict(list)
    for names, other in zip(unmatched, others, strict=True):
        for name in names:
            cases[name].append(set(words_of(other)))
    uses = Counter(name for text in side for x in text.numbers for name in (x.body, x.unit))
    overall = Counter(word for text in others for word in set(words_of(text))) if cases else {}
    found = defaultdict(list)
    for name, texts in sorted(cases.items()):
        here, elsewhere = Counter(w for text in texts for w in text), len(others) - len(texts) + 1
        for _ in range(_MOST_SPELLINGS):
            if len(texts) < max(_FEWEST_SPELLINGS, _RARELY * uses[name]):
                break
            counts = Counter(word for text in texts for word in text)
            gains = (
                (count / len(texts) - (overall[word] - here[word]) / elsewhere, word)
                for word, count in counts.items()
            )
            gain, word = max(gains, default=(0, ""))
            if gain < _MOSTLY:
                break
            found[name].append(word)
            texts = [text for text in texts if word not in text]
    return dict(found)


def _ordinary(given: Sequence[_Scanned], written: Sequence[_Scanned]) -> list[str]:
    uses, changes = Counter[str](), Counter[str]()
    for pair in zip(given, written, strict=True):
        before, after = ({match[0] for match in side.placeholders} for side in pair)
        uses.update(before | after)
        changes.update(before ^ after)
    return sorted(x for x, n in changes.items() if n >= max(_FEWEST_OF_A_SHAPE, _OFTEN * uses[x]))


def guess_conventions(
    known: Iterable[str], characters: str, translations: Sequence[str], copies: bool
) -> dict[str, Any]:
    """The fields of `Conventions`, for a run that stored none.

    Args:
        known: Words and numbers of the training sources.
        characters: Those that the model can read.
        translations: Some that the model wrote.
        copies: Whether the training pairs keep their rare numbers.
    """
    given, scanned = [x for word in known for x in _scan(word).numbers], [*map(_scan, translations)]
    written = [x for text in scanned for x in text.numbers]
    spelt = [x.body for x in given if x.body.isdecimal()] + regex.findall(r"[%°\p{Sc}]", characters)
    usual: Kept = "value" if copies else "nothing" if translations and not written else "digits"
    conventions = Conventions(
        learn_marks(given, written),
        usual,
        dict.fromkeys(_DATE_SHAPES, "digits") if copies else {},
        {name: [] for name in spelt},
        adds=not given and len(written) > _OFTEN * len(translations),
        ordinary=[x for x in ("&apos;", "&quot;") if any(x in text for text in translations)],
    )
    return asdict(conventions)
