"""Translating and scoring ordinary texts, which may be long or hold words that are new."""

import heapq
import logging
import math
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

from jaxtyping import PyTree

from wordlab.research.algorithms.decoding import length_penalty
from wordlab.research.data.text.subwords import Subwords, tidy
from wordlab.research.models.translator import Translator
from wordlab.research.tasks.translation.inference.conventions import words_of
from wordlab.research.tasks.translation.inference.copying import Masked
from wordlab.research.tasks.translation.inference.decoding import (
    BeamSettings,
    log_probabilities,
    translate,
)
from wordlab.research.tasks.translation.inference.repair import (
    Repairer,
    count_faults,
    is_blank,
    normal,
    without_stand_ins,
)
from wordlab.research.tasks.translation.inference.sentences import (
    join_sentences,
    passages,
    spaced_like,
)
from wordlab.research.tasks.translation.inference.unseen import Unseen

log = logging.getLogger(__name__)

_CHARACTERS_A_TOKEN = 8
"""More than a subword has, on average."""
_LONGEST_TARGET = 4
"""A scored target may be this many times as long as training's longest."""
_GUESSED = "Words that the model does not know were copied, to a place that is a guess"
_NOTHING = "The model wrote nothing"
_DROPPED = "A word beside a number is new to the model, and may be lost"


class ScoredTranslation(NamedTuple):
    """A translation. One that is in parts has the sums of their numbers."""

    text: str
    score: float = math.nan
    log_probability: float = math.nan
    tokens: int = 0
    unknown: int = 0
    """How many of its tokens the model cannot write."""
    unfinished: bool = False


_Searched = dict[str, list[ScoredTranslation]]
"""What the model wrote for each text that it has read."""


class Translated(NamedTuple):
    """A text's translations, the best first, with doubts about their numbers and placeholders."""

    translations: list[ScoredTranslation]
    doubts: list[str]


def warn_of_rows(rows: Iterable[int], unit: str, problem: str) -> None:
    """The rows are numbered from 1, each as a `unit`."""
    if numbers := [str(row + 1) for row in sorted(set(rows))]:
        log.warning("%s: %s %s.", problem, unit + "s" * (len(numbers) > 1), ", ".join(numbers))


def _combined(
    parts: Sequence[Sequence[ScoredTranslation]], n: int, join: Callable[[Sequence[str]], str]
) -> list[ScoredTranslation]:
    """The n best ways to take one translation of each part."""

    def joined(a: ScoredTranslation, b: ScoredTranslation) -> ScoredTranslation:
        sums = (x + y for x, y in zip(a[1:-1], b[1:-1], strict=True))
        return ScoredTranslation._make(
            [join([a.text, b.text]).strip(), *sums, a.unfinished or b.unfinished]
        )

    def extend(
        so_far: Sequence[ScoredTranslation], part: Sequence[ScoredTranslation]
    ) -> Sequence[ScoredTranslation]:
        ways = ((a, b) for a in so_far for b in part)
        return [joined(*way) for way in heapq.nlargest(n, ways, lambda w: w[0].score + w[1].score)]

    return list(reduce(extend, parts))[:n] if parts else [ScoredTranslation("")]


@dataclass(frozen=True)
class TextTranslator:
    network: Translator
    weights: PyTree
    subwords: Subwords
    search: BeamSettings
    """The run's own. It also decides which words need a stand-in."""
    unseen: Unseen
    most_sentences: int | None = None
    unit: str = "text"
    """What a warning calls a text."""

    def translate(
        self, texts: Sequence[str], search: BeamSettings | None = None, warn_of_copies: bool = True
    ) -> list[str]:
        return [row.translations[0].text for row in self.best(texts, search, warn_of_copies)]

    def best(
        self, texts: Sequence[str], search: BeamSettings | None = None, warn_of_copies: bool = True
    ) -> list[Translated]:
        rows, masked, found = self._candidates(texts, search or self.search, warn_of_copies)
        lines: list[list[str]] = [[] for _ in texts]
        found = self._with_runners_up(masked, found, search or self.search)
        for row, source, candidates in zip(rows, masked, found, strict=True):
            lines[row].append(source.restore(candidates[0].text))
        best = [[ScoredTranslation(join_sentences(line).strip())] for line in lines]
        return self._checked(texts, best, _remarks(rows, masked, found), warn_of_copies)

    def _with_runners_up(
        self, masked: Sequence[Masked], found: list[list[ScoredTranslation]], search: BeamSettings
    ) -> list[list[ScoredTranslation]]:
        """A translation with a wrong number yields to a sound one in the same words, if the beam
        has one. Not where all numbers are rewritten, since their check is too weak to choose."""
        if search.beams == 1 or self.unseen.rules.usual != "value":
            return found
        found = list(found)
        rows = [
            row
            for row, way in enumerate(masked)
            if count_faults(self.unseen, way, found[row][0].text)
        ]
        wider = search._replace(n_best=2 * search.beams)
        others = self._search([masked[row].text for row in rows], wider, {})
        for row, candidates in zip(rows, others, strict=True):
            alike = (x for x in candidates if words_of(x.text) == words_of(found[row][0].text))
            found[row] = [
                x for x in alike if not count_faults(self.unseen, masked[row], x.text)
            ] or found[row]
        return found

    def n_best(self, texts: Sequence[str], search: BeamSettings) -> list[Translated]:
        """Up to `search.n_best` different translations of each text, with the scores of `score`.

        The search can spell one text in several ways, so it is asked for twice as many.
        """
        rows, masked, found = self._candidates(texts, search._replace(n_best=2 * search.n_best))
        found = list(map(self._soundest, masked, found))
        distinct = []
        for source, candidates in zip(masked, found, strict=True):
            by_text: dict[str, ScoredTranslation] = {}
            for candidate in candidates:
                text = source.restore(candidate.text)
                by_text.setdefault(text, candidate._replace(text=text))
            distinct.append(list(by_text.values()))
        pairs = [(m, x.text) for m, options in zip(masked, distinct, strict=True) for x in options]
        forced = iter(self._forced(pairs, search.length_penalty))
        parts: list[list[list[ScoredTranslation]]] = [[] for _ in texts]
        for row, options in zip(rows, distinct, strict=True):
            scored = [next(forced) or option for option in options]
            parts[row].append(sorted(scored, key=lambda option: -option.score))
        best = [_combined(part, search.n_best, join_sentences) for part in parts]
        return self._checked(texts, best, _remarks(rows, masked, found))

    def _soundest(
        self, source: Masked, candidates: Sequence[ScoredTranslation]
    ) -> list[ScoredTranslation]:
        """Without those that lose a number or a placeholder, if others keep it."""
        written = [x for x in candidates if x.text] or list(candidates)
        if self.unseen.rules.usual != "value" and not source.exact:
            return written
        faults = [count_faults(self.unseen, source, x.text) for x in written]
        return [x for x, count in zip(written, faults, strict=True) if count == min(faults)]

    def _checked(
        self,
        texts: Sequence[str],
        best: Sequence[list[ScoredTranslation]],
        remarks: Mapping[int, Sequence[str]],
        warn: bool = True,
    ) -> list[Translated]:
        """Where all numbers are rewritten, as dates are, only the first of the n best is judged."""
        rules, found, rows = self.unseen.rules, [], defaultdict(list)
        for row, (text, options) in enumerate(zip(texts, best, strict=True)):
            options = [x._replace(text=spaced_like(text, x.text)) for x in options]
            checked = options if rules.usual == "value" else options[:1]
            doubts = dict.fromkeys(d for x in checked for d in rules.compare(text, x.text).doubts)
            if any(self.unseen.dropped_beside_number(normal(text), x.text) for x in checked):
                doubts[_DROPPED] = None
            for doubt in doubts:
                rows[doubt].append(row)
            found.append(Translated(options, [*doubts, *dict.fromkeys(remarks.get(row, ()))]))
        for doubt in rows if warn else ():
            warn_of_rows(rows[doubt], self.unit, doubt)
        return found

    def score(
        self, sources: Sequence[str], targets: Sequence[str], alpha: float
    ) -> list[ScoredTranslation]:
        """By forced decoding. A source that is translated in passages is scored in them too, if its
        target has as many."""
        rows, sides, blank = list[int](), [], []
        for row, pair in enumerate(zip(map(tidy, sources), map(tidy, targets), strict=True)):
            if not all(pair):
                blank += [row] * any(pair)
                continue
            source, target = (passages(side, self.most_sentences) for side in pair)
            sides += (
                list(zip(source, target, strict=True)) if len(source) == len(target) else [pair]
            )
            rows += [row] * (len(sides) - len(rows))
        masked = self._masked([source for source, _ in sides], {})
        found = self._forced([(m, t) for m, (_, t) in zip(masked, sides, strict=True)], alpha)
        long = {row for row, scored in zip(rows, found, strict=True) if scored is None}
        parts: list[list[list[ScoredTranslation]]] = [[] for _ in sources]
        for row, scored in zip(rows, found, strict=True):
            if scored and row not in long:
                parts[row].append([scored])
        totals = [_combined(part, 1, join_sentences)[0] for part in parts]
        unknown = (row for row, total in enumerate(totals) if total.unknown)
        warn_of_rows(blank, self.unit, "One side is empty, so there is no score")
        problem = f"Longer than the limit of {self.search.longest - 1} subwords, so not scored"
        warn_of_rows(long, self.unit, problem)
        warn_of_rows(unknown, self.unit, "Characters that no target had were scored as unknown")
        return totals

    def _forced(
        self, pairs: Sequence[tuple[Masked, str]], alpha: float
    ) -> list[ScoredTranslation | None]:
        """None for a pair that is too long."""
        sources = self.subwords.encode([source.text or source.source for source, _ in pairs])
        targets = self.subwords.encode_as_written([source.mask(text) for source, text in pairs])
        longest = self.search.longest
        fitting = [
            row
            for row, (source, target) in enumerate(zip(sources, targets, strict=True))
            if len(source) <= longest and len(target) <= _LONGEST_TARGET * longest
        ]
        ids = [(sources[row], targets[row]) for row in fitting]
        totals = log_probabilities(self.network, self.weights, ids).tolist()
        found: list[ScoredTranslation | None] = [None] * len(pairs)
        for row, total in zip(fitting, totals, strict=True):
            size, unknown = len(targets[row]), int((targets[row] == self.subwords.unk_id).sum())
            score = total / length_penalty(size, alpha)
            found[row] = ScoredTranslation(pairs[row][1], score, total, size, unknown)
        return found

    def _candidates(
        self, texts: Sequence[str], search: BeamSettings, warn_of_copies: bool = True
    ) -> tuple[list[int], list[Masked], list[list[ScoredTranslation]]]:
        """For each passage: its text's row, how the model read it, and what it wrote."""
        split = [list(self._passages(text)) for text in texts]
        rows = [row for row, parts in enumerate(split) for _ in parts]
        sources = [part for parts in split for part in parts]
        known: _Searched = {}
        if search == self.search:  # in one pass, which compiles the fewest shapes
            self._search(list(map(normal, sources)), search, known)
        masked = self._masked(sources, known)
        found = self._search(
            [m.text for m in masked], search, known if search == self.search else {}
        )
        self._warn(rows, masked, [candidates[0] for candidates in found], warn_of_copies)
        return rows, masked, found

    @cached_property
    def _characters(self) -> frozenset[str]:
        return frozenset("".join(self.subwords.pieces))

    def _passages(self, text: str) -> Iterator[str]:
        """A very long one with words to copy is cut further, so that each stays near its place."""
        width = _CHARACTERS_A_TOKEN * self.search.longest
        for passage in passages(text, self.most_sentences):
            if (
                len(passage) > width
                and without_stand_ins(passage, self.unseen, self._characters).copies
            ):
                yield from textwrap.wrap(
                    passage, width, break_long_words=False, break_on_hyphens=False
                )
            else:
                yield passage

    def _masked(self, sources: Sequence[str], known: _Searched) -> list[Masked]:
        def best(texts: Sequence[str]) -> list[str]:
            return [found[0].text for found in self._search(texts, self.search, known)]

        return Repairer(self.unseen, self._characters, best).masked(sources)

    def _search(
        self, texts: Sequence[str], search: BeamSettings, known: _Searched
    ) -> list[list[ScoredTranslation]]:
        """What the model writes for each text; a long one in parts. `known` remembers it."""
        join = join_sentences if self.most_sentences else " ".join
        new = [text for text in dict.fromkeys(texts) if text not in known]
        parts = [
            self.subwords.parts(ids, search.longest - 1) if len(ids) > 1 else []
            for ids in self.subwords.encode(new)
        ]
        sources = [part for text_parts in parts for part in text_parts]
        found = iter(translate(self.network, self.weights, sources, search))
        for text, text_parts in zip(new, parts, strict=True):
            options = [
                [
                    ScoredTranslation(
                        self.subwords.decode(ids),
                        score,
                        score * length_penalty(len(ids), search.length_penalty),
                        len(ids),
                        unfinished=len(ids) == search.limit(len(part)),
                    )
                    for ids, score in next(found)
                ]
                for part in text_parts
            ]
            known[text] = _combined(options, search.n_best, join)
        return [known[text] for text in texts]

    def _warn(
        self,
        rows: Sequence[int],
        masked: Sequence[Masked],
        best: Sequence[ScoredTranslation],
        of_copies: bool,
    ) -> None:
        most, encoded = self.search.longest - 1, self.subwords.encode([m.text for m in masked])
        cases = [
            {
                f"Longer than the limit of {most} subwords, so translated in parts": (
                    len(ids) - 1 > most
                ),
                "The translation reached its length limit, and may be unfinished": found.unfinished,
                _NOTHING: is_blank(source, found.text),
                "Characters that training never saw were read as unknown": (
                    self.subwords.unk_id in ids
                ),
            }
            | (self._copy_problems(source, found.text) if of_copies else {})
            for source, ids, found in zip(masked, encoded, best, strict=True)
        ]
        for problem in cases[0] if cases else ():
            affected = (row for row, case in zip(rows, cases, strict=True) if case[problem])
            warn_of_rows(affected, self.unit, problem)

    def _copy_problems(self, source: Masked, written: str) -> dict[str, bool]:
        restored, guessed = source.restore(written), bool(source.guessed(written))
        items = self.unseen.find(source.source, self._characters)
        return {
            "Words that the model does not know were copied from the source": (
                bool(source.changed) and not guessed
            ),
            _GUESSED: guessed,
            "A name, noun or number that is new to the model may be wrong or missing": any(
                not item.exact and not item.is_in(restored) for item in items
            ),
        }


def _remarks(
    rows: Sequence[int], masked: Sequence[Masked], found: Sequence[Sequence[ScoredTranslation]]
) -> dict[int, list[str]]:
    """For the rows in which a passage has no translation, or in which the place of a number, its
    unit, a placeholder or an address is a guess."""
    remarks: defaultdict[int, list[str]] = defaultdict(list)
    for row, source, (best, *_) in zip(rows, masked, found, strict=True):
        remarks[row] += [_NOTHING] * is_blank(source, best.text)
        for item in source.guessed(best.text):
            around = source.source[max(item.start - 2, 0) : item.stop + 2]
            if item.exact or item.kind == "address" or any(map(str.isdecimal, around)):
                remarks[row].append(_GUESSED)
    return remarks
