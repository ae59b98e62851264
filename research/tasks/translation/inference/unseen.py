"""Finding the names, numbers, placeholders and web addresses that a translator may lose."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from heapq import nlargest
from itertools import chain, pairwise, zip_longest
from os.path import commonprefix
from typing import Any, NamedTuple

import regex

from wordlab.research.data.text.subwords import Subwords
from wordlab.research.data.text.tokens import UNSPACED
from wordlab.research.tasks.translation.inference.conventions import (
    Conventions,
    learn_conventions,
)
from wordlab.research.tasks.translation.inference.numerals import Numeral
from wordlab.research.tasks.translation.inference.patterns import (
    ADDRESS,
    LETTER,
    MARKUP,
    NUMBER,
    PLACEHOLDER,
)

_ITEM = regex.compile(
    rf"(?P<markup>{MARKUP})|(?P<placeholder>{PLACEHOLDER})|(?P<address>{ADDRESS})"
    rf"|(?P<number>(?:[vV](?=\d++\.\d))?(?>{NUMBER})(?![A-Za-z]++\d))"
    rf"|(?P<word>[{LETTER}--\p{{M}}]{LETTER}*+(?:(?<=\d)[.,]\d++)*+)"
    rf"|(?P<symbol>(?=[{UNSPACED}\p{{S}}])\X)",
    regex.V1,
)
_DIGITS = regex.compile(r"\d+")

_SHORTEST_PART, _LONGEST_PART = 4, 30
_COPIED_SHARE, _RELIABLE_SHARE = 0.25, 0.8
_FEWEST_COPIES, _FEWEST_OF_A_NAME, _STAND_INS = 3, 50, 24
_MOST_PAIRS, _SHAPES = 200_000, 3


class UnseenSpan(NamedTuple):
    """A stretch of a source: an `address`, a `number`, a `placeholder`, `markup`, a `name`, a
    `compound`, which is a name that begins or ends with a known word, or a `foreign` word or sign,
    with an unknown character."""

    start: int
    stop: int
    text: str
    """As a translation should write it."""
    kind: str

    @property
    def exact(self) -> bool:
        """Whether it is for `Conventions` to say that a translation has it, in place of `is_in`."""
        return self.kind in ("number", "placeholder", "markup")

    def is_in(self, translation: str) -> bool:
        """A name may change its letter case and its ending."""
        if self.kind in ("address", "foreign"):
            return self.text in translation
        name, words = self.text.casefold(), (m["word"] for m in _ITEM.finditer(translation))
        return any(word.casefold().startswith(name) for word in words if word)


@dataclass(frozen=True)
class Unseen:
    """What the training pairs say about copying. Its fields are JSON."""

    known: list[str]
    """The words and numbers that the sources have at least twice, in lower case."""
    letters: str
    """The targets' usual letters. A name in other letters is for the model to transliterate."""
    cased: bool
    """Whether the sources have capitals, which then mark the names."""
    copied: dict[str, bool]
    """For each kind that is looked for, whether translations keep it as it is."""
    stand_ins: dict[str, str]
    """Words and numbers that translations nearly always keep, the best first, as each is written
    in a source and in a target."""
    conventions: dict[str, Any] = field(default_factory=dict)
    """The fields of `Conventions`."""

    @cached_property
    def rules(self) -> Conventions:
        return Conventions(**self.conventions)

    @cached_property
    def _known(self) -> frozenset[str]:
        return frozenset(self.known)

    def knows(self, word: str) -> bool:
        return word.casefold() in self._known

    @cached_property
    def _known_items(self) -> list[regex.Match[str]]:
        matches = (_ITEM.fullmatch(word) for word in self.known if not word.isalnum())
        return [match for match in matches if match]

    def known_of_kind(self, kind: str) -> list[str]:
        """The placeholders, or the markup, that training saw."""
        return [match[0] for match in self._known_items if match[kind]]

    @cached_property
    def _bodies_by_shape(self) -> dict[str, list[str]]:
        bodies = defaultdict(list)
        for number in (Numeral.of(match) for match in self._known_items if match["number"]):
            bodies[number.shape.lstrip(number.sign)].append(number.body)
        return bodies

    def numbers_like(self, number: Numeral) -> list[Numeral]:
        """Known numbers, in turn from the shapes that end most like its own and from whole ones."""

        def likeness(shape: str) -> int:
            return len(commonprefix([shape[::-1], number.shape[::-1]]))

        shapes = [
            x for x in self._bodies_by_shape if not (x.isdecimal() or number.body.isdecimal())
        ]
        pools = [self._bodies_by_shape[x] for x in nlargest(_SHAPES, shapes, likeness)]
        pools.insert(_SHAPES - 1, [x for x in self.stand_ins if x.isdecimal()])
        bodies = filter(None, chain(*zip_longest(*(x[:_STAND_INS] for x in pools))))
        return [number._replace(sign="", body=body) for body in bodies]

    def dropped_beside_number(self, source: str, translation: str) -> bool:
        """Whether a new word is lost that may be part of a value, as `minus` or `million` is."""
        beside = [
            word[0].casefold()
            for a, b in pairwise(_ITEM.finditer(source))
            for number, word in ((a, b), (b, a))
            if number["number"] and word.lastgroup in ("word", "symbol")
            if not source[a.end() : b.start()].strip()
            if not (self.knows(word[0]) or self.knows(source[a.start() : b.end()]))
        ]
        written = (match[0].casefold() for match in _ITEM.finditer(translation))
        return bool(beside) and not set(beside) <= set(written)

    def copies(self, item: UnseenSpan) -> bool:
        return item.exact or self.copied[item.kind]

    def find(self, text: str, characters: frozenset[str]) -> Iterator[UnseenSpan]:
        """`characters` are those that the model can read."""
        for match in _ITEM.finditer(text):
            readable = characters.issuperset(match[0])
            if match["number"]:
                kept = self.copied["number"] and self.rules.kept(Numeral.of(match)) != "nothing"
                if kept or not readable:
                    (start, stop), number = match.span("body"), Numeral.of(match)
                    body = self.rules.rewrite(number, match["body"])
                    written = text[match.start() : start] + body + text[stop : match.end()]
                    yield UnseenSpan(*match.span(), written, "number")
            elif match.lastgroup in ("markup", "placeholder", "address"):
                if match[0] not in self.rules.ordinary:
                    yield UnseenSpan(*match.span(), match[0], match.lastgroup)
            elif not readable:
                yield UnseenSpan(*match.span(), match[0], "foreign")
            elif match["word"] and (kind := self._kind(match[0])) in self.copied:
                yield UnseenSpan(*match.span(), match[0], kind)

    def _kind(self, text: str) -> str:
        word = text.casefold()
        if word in self._known:
            return ""
        if 2 * sum(letter in self.letters for letter in word) < sum(map(str.isalpha, word)):
            return ""
        if _DIGITS.search(word):
            return "name"
        if self.cased and text == text.lower():
            return ""
        sizes = range(_SHORTEST_PART, min(len(word), _LONGEST_PART))
        parts = (part for size in sizes for part in (word[:size], word[-size:]))
        return "name" if self._known.isdisjoint(parts) else "compound"


def placeholders_in(texts: Sequence[str]) -> list[str]:
    matches = (match for text in texts for match in _ITEM.finditer(text))
    return sorted({match[0] for match in matches if match["placeholder"] or match["markup"]})


def from_vocabulary(subwords: Subwords) -> Unseen:
    """For a run that kept no list of its words. Its subwords only hint at what training saw, so
    names and numbers are looked for, but not copied."""
    known = [piece[1:].casefold() for piece in subwords.pieces if piece.startswith("▁")]
    written = "".join(subwords.pieces[: subwords.outputs]).casefold()
    copied = {"address": True, "foreign": True, "number": False, "name": False}
    return Unseen(known, "".join(set(filter(str.isalpha, written))), True, copied, {})


def learn_unseen(sources: Sequence[str], targets: Sequence[str]) -> dict[str, Any]:
    """The fields of `Unseen`. Words that occur once show what happens to those that never do."""
    counts = Counter(match[0].casefold() for text in sources for match in _ITEM.finditer(text))
    every = len(sources) // _MOST_PAIRS + 1
    sources, targets = sources[::every], targets[::every]
    letters = Counter(filter(str.isalpha, "".join(targets).casefold()))
    fields: dict[str, Any] = {
        "known": sorted(word for word, count in counts.items() if count > 1),
        "letters": "".join(sorted(x for x, n in letters.items() if n > letters.total() / 5000)),
        "cased": sum(text != text.lower() for text in sources) > len(sources) / 100,
        "stand_ins": _stand_ins(sources, targets),
        "conventions": learn_conventions(sources, targets),
    }
    rule = Unseen(**fields, copied={"number": False, "name": True, "compound": True})
    kept = {kind: [True, False] for kind in ("name", "compound")}  # one of each, as a prior
    for source, target in zip(sources, targets, strict=True):
        for item in rule.find(source, frozenset(source)):
            if item.kind in kept:
                kept[item.kind].append(item.is_in(target))
    copied = {kind: sum(cases) >= _COPIED_SHARE * len(cases) for kind, cases in kept.items()}
    copied |= {"number": rule.rules.usual == "value", "address": True, "foreign": True}
    return fields | {"copied": copied}


def _stand_ins(sources: Sequence[str], targets: Sequence[str]) -> dict[str, str]:
    """Common names come first, then other words with a capital on either side, such as the nouns
    that German and English share. Numbers have several digits, so that none is spelt out."""
    total: Counter[str] = Counter()
    copies: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for source, target in zip(sources, targets, strict=True):
        written = {match[0].casefold(): match[0] for match in _ITEM.finditer(target)}
        for word in (match[0] for match in _ITEM.finditer(source)):
            total[word] += 1
            if copy := written.get(word.casefold()):
                copies[word][copy] += 1
    reliable = {
        word: forms.most_common(1)[0][0]
        for word, forms in copies.items()
        if forms.total() >= max(_FEWEST_COPIES, _RELIABLE_SHARE * total[word])
    }

    def rank(word: str) -> tuple[int, int, str]:
        capitals = word[0].isupper() + reliable[word][0].isupper()
        return -min(capitals, 1 + (total[word] >= _FEWEST_OF_A_NAME)), -total[word], word

    ranked = sorted(reliable, key=rank)
    words = [word for word in ranked if word.isalpha() and len(word) > 2]
    numbers = [word for word in ranked if word.isdecimal() and len(word) > 1]
    return {word: reliable[word] for word in words[:_STAND_INS] + numbers[:_STAND_INS]}
