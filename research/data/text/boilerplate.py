"""Footers, signatures and quoted replies that are repeated under many different texts.

A passage is a run of words that many texts share. It grows leftwards from the end of a sentence
or a line, for as long as its texts agree. Being repeated is not enough, since a stock request is
repeated too: see `_is_boilerplate`.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Bool

from wordlab.research.data.text.copies import copy_key
from wordlab.research.data.text.tokens import UNSPACED

ClassesIn = Callable[[list[str]], Bool[np.ndarray, "texts classes"]]
"""Which classes' keywords each text holds."""

_FEWEST_TEXTS, _SMALLEST_SHARE, _LARGE_SHARE = 5, 0.005, 0.1
_LONG = 8
"""Words. People seldom write this many alike by chance."""
_SAMPLE_TEXTS, _SAMPLE_CHARACTERS, _LONGEST_TEXT = 3000, 2_000_000, 20_000
_MOST_PASSAGES = 200
_ROUNDS = 3
"""Taking a footer away can lay bare the end of another."""

_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]"
_WORD = regex.compile(rf"{_LETTER}+|[\p{{L}}\p{{N}}]\p{{M}}*", regex.VERSION1)
_UNSPACED = regex.compile(rf"[{UNSPACED}]")
_GAP = r"[^\p{L}\p{M}\p{N}]"
_BREAK = regex.compile(r"[\n\r|>\[\]。！？]|[\p{Sentence_Terminal}:]\W*\s|--|__|\s[-–—]\s")
_SET_OFF = regex.compile(r"(?:^|\s)(?:--+|__+)\s|(?:^|\n|:)\s*>")
_REPLY_HEADER = regex.compile(
    r"\bOn (?:(?!\bOn )[^\n]){0,100}?\bwrote:"
    r"|-+ ?Original Message ?-+|^[> ]*(?:From|Sent|To|Date): .{0,80}$",
    regex.MULTILINE,
)


def _key(word: str) -> str:
    """Any number, such as a date or a ticket's, counts as the same word."""
    return word.lower() if word.isalpha() or not any(map(str.isdecimal, word)) else "0"


@dataclass(frozen=True)
class Boilerplate:
    passages: Sequence[str] = ()
    """Each as one of the texts has it. They are all that a run has to store."""

    @cached_property
    def _patterns(self) -> list[tuple[str, regex.Pattern[str]]]:
        """For each passage, its longest word, which is quick to look for, and its pattern."""
        patterns = []
        for passage in self.passages:
            words = _WORD.findall(passage)
            parts = [
                rf"(?={_LETTER}*?\d){_LETTER}++" if _key(word) == "0" else regex.escape(word)
                for word in words
            ]
            start = "" if _UNSPACED.match(words[0]) else rf"(?<!{_LETTER})"
            end = "" if _UNSPACED.match(words[-1]) else rf"(?!{_LETTER})"
            pattern = start + rf"{_GAP}*+".join(parts) + end + r"\p{Sentence_Terminal}*"
            longest = max((key for key in map(_key, words) if key != "0"), key=len, default="")
            patterns.append((longest, regex.compile(pattern, regex.VERSION1 | regex.IGNORECASE)))
        return patterns

    def _remove(self, text: str) -> tuple[str, list[int]]:
        text, lower, found = _REPLY_HEADER.sub("\n", text), text.lower(), []
        for index, (longest, pattern) in enumerate(self._patterns):
            if longest in lower:
                text, count = pattern.subn("\n", text)
                found += [index] * bool(count)
        return text, found

    def strip(self, text: str) -> str:
        """The text without the passages, or whole if it has nothing else."""
        rest, found = self._remove(text) if self.passages else (text, [])
        if not found:
            return text
        rest = rest.strip(" \t\r\n>-_|")
        return rest if _WORD.search(rest) else text

    def counts(self, texts: Iterable[str]) -> list[int]:
        """How many of the texts hold each passage."""
        texts = texts if self.passages else ()
        found = Counter(index for text in texts for index in self._remove(text)[1])
        return [found[index] for index in range(len(self.passages))]


NO_BOILERPLATE = Boilerplate()


class _Text:
    """A text's words, where its sentences and lines begin, and which words a passage took."""

    def __init__(self, text: str) -> None:
        self.text, self.spans = text, [word.span() for word in _WORD.finditer(text)]
        self.words = [_key(text[start:end]) for start, end in self.spans]
        gaps = zip(self.spans, self.spans[1:], strict=False)
        self.breaks = {0, len(self.words)} | {
            index
            for index, ((_, end), (start, _)) in enumerate(gaps, 1)
            if text[end:start] != " " and _BREAK.search(text, end, start)
        }
        self.capitals = {i for i, (start, _) in enumerate(self.spans) if text[start].isupper()}
        self.taken: set[int] = set()

    def before(self, index: int) -> str | None:
        return self.words[index - 1] if index > 0 and index - 1 not in self.taken else None


class _Place(NamedTuple):
    """The words `start:stop` of a text."""

    text: _Text
    start: int
    stop: int

    def parts(self) -> tuple[str, str, str]:
        """What comes before, the passage, and what follows."""
        text, spans = self.text.text, self.text.spans
        start, end = spans[self.start][0], spans[self.stop - 1][1]
        return text[:start], text[start:end], text[end:]

    def length(self) -> float:
        """In words, of which a script without spaces has one to about three characters."""
        words = self.text.words[self.start : self.stop]
        return sum(1 / 3 if _UNSPACED.match(word) else word != "0" for word in words)

    def closes_text(self) -> bool:
        """Whether it is a sentence or a line of its own, at the end or set off by line breaks."""
        text, (before, _, after) = self.text, self.parts()
        begins = self.start in text.breaks or (self.start in text.capitals and self.length() > 2)
        last = self.stop == len(text.words) or self.stop in text.taken
        own_line = "\n" in before[-4:] and "\n" in after[:4]
        return self.start > 0 and begins and (last or own_line)


def _is_passage(places: list[_Place]) -> bool:
    if (length := places[0].length()) < 2:
        return False
    return length >= _LONG or fmean(place.closes_text() for place in places[:50]) > 0.8


def _grow(places: list[_Place], fewest: int) -> Iterator[list[_Place]]:
    """Extend the places to the left, and follow each branch until it looks like a passage."""
    pending = [places]
    while pending:
        places, branches = pending.pop(), defaultdict(list)
        for text, start, stop in places:
            if (word := text.before(start)) is not None:
                branches[word].append(_Place(text, start - 1, stop))
        common = [branch for branch in branches.values() if len(branch) >= fewest]
        differing = len(places) - max(map(len, common), default=0)
        if differing >= min(fewest, 0.2 * len(places)) and _is_passage(places):
            yield places
        else:
            pending += common


def _passages(texts: Sequence[_Text], fewest: int) -> Iterator[list[_Place]]:
    """The places of each passage, the commonest passage first. No two share a word."""
    for _ in range(_ROUNDS):
        endings: defaultdict[tuple[str, str], list[_Place]] = defaultdict(list)
        for text in texts:
            for stop in sorted(text.breaks | text.capitals):
                if (last := text.before(stop)) and (previous := text.before(stop - 1)):
                    endings[previous, last].append(_Place(text, stop - 2, stop))
        grown = [p for seed in endings.values() if len(seed) >= fewest for p in _grow(seed, fewest)]
        found = False
        for places in sorted(grown, key=lambda group: -len(group) * group[0].length()):
            free = [p for p in places if p.text.taken.isdisjoint(range(p.start, p.stop))]
            if len(one_a_text := {place.text: place for place in free}) >= fewest:
                for text, start, stop in free:
                    text.taken.update(range(start, stop))
                    text.breaks |= {start, stop}
                found = True
                yield list(one_a_text.values())
        if not found:
            return


def _is_boilerplate(
    places: list[_Place], classes_in: ClassesIn, usual: Bool[np.ndarray, "texts classes"]
) -> bool:
    """Whether a passage is set off as a quote or a signature, or else is under texts of any kind.

    Keywords show that: other classes' keywords are as common in its texts as in all (`usual`).
    Where they are too few to tell, it is enough that its texts have words of their own.
    """
    share, parts = len(places) / len(usual), [place.parts() for place in places]
    named = classes_in([parts[0][1]])[0]
    stands_out = places[0].length() >= _LONG or share >= _LARGE_SHARE
    if not (named.any() or (stands_out and share >= 4 * _SMALLEST_SHARE)):
        return False
    if fmean(bool(_SET_OFF.search(before[-80:] + text)) for before, text, _ in parts) > 0.8:
        return True
    rests = classes_in([f"{before}\n{after}" for before, _, after in parts])
    its_classes = named if named.any() else np.arange(len(named)) == rests.sum(axis=0).argmax()
    agreeing, others = (
        rests[:, its_classes].any(axis=1).sum(),
        rests[:, ~its_classes].any(axis=1).sum(),
    )
    expected = len(places) * usual[:, ~its_classes].any(axis=1).mean()
    if max(others, expected) >= 3:
        return bool(others >= max(2, min(0.4 * expected, max(agreeing, 3))))
    left = median(len(place.text.words) - len(place.text.taken) for place in places)
    return share >= 0.6 or (stands_out and left >= 4)


def _sample(texts: Iterable[str]) -> list[str]:
    """No two are near copies, and the order of the texts changes nothing."""
    distinct = sorted(set(texts), key=lambda t: (zlib.crc32(t.encode(errors="replace")), t))
    sample: dict[int, str] = {}
    size = 0
    for text in distinct[: 10 * _SAMPLE_TEXTS]:
        if len(sample) == _SAMPLE_TEXTS or size > _SAMPLE_CHARACTERS:
            break
        if text.strip() and (key := copy_key(text)) not in sample:
            sample[key] = _REPLY_HEADER.sub("\n", text[-_LONGEST_TEXT:])
            size += len(sample[key])
    return list(sample.values())


def _no_classes(texts: list[str]) -> Bool[np.ndarray, "texts classes"]:
    return np.zeros((len(texts), 1), bool)


def find_boilerplate(texts: Iterable[str], classes_in: ClassesIn = _no_classes) -> Boilerplate:
    """The passages that many texts repeat, and that say nothing about them."""
    sample = _sample(texts)
    fewest = max(_FEWEST_TEXTS, round(_SMALLEST_SHARE * len(sample)))
    if not (repeated := list(_passages(list(map(_Text, sample)), fewest))):
        return NO_BOILERPLATE
    usual = classes_in(sample)
    found = [p for p in repeated[:_MOST_PASSAGES] if _is_boilerplate(p, classes_in, usual)]
    passages = dict.fromkeys(" ".join(places[0].parts()[1].split()) for places in found)
    return Boilerplate(sorted(passages, key=lambda passage: -len(passage)))
