"""Whole words in the scripts that have no spaces, found without a dictionary.

The pieces of `features/segmentation.py` serve a model, but may begin or end inside a word.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

import regex

HAN = regex.compile(r"\p{Han}")
KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")

_PARTICLE = "(?:から|まで|より|など|[がをにはでとのもへやな])"
_AFTER_NOUN = rf"{_PARTICLE}|し[てたまなに]|す[るぎ]|さ[れせ]|だ|ください|いた"
_JAPANESE = regex.compile(
    r"\p{Katakana}[\p{Katakana}ー]+"
    rf"|[おご]?\p{{Han}}{{2,}}(?={_AFTER_NOUN})"
    r"|[おご]?\p{Han}+(?:[いきちみりけ]\p{Han}(?!\p{Han}))?\p{Hiragana}*?"
    rf"(?=(?<![っん])(?:を|です|ので|(?:{_PARTICLE}{{1,2}}|だ)(?!\p{{Hiragana}}))|\P{{Hiragana}}|$)"
)
_CLUSTER = regex.compile(
    r"(?:[เ-ไເ-ໄ](?:[กขคปพผต](?=[รล])|ห(?=[นมญลรว]))?)?"  # a vowel that is written first
    r"(?:\X(?<=[ั็ັ][่-๋່-໋]?))?\X"  # a vowel that needs a final consonant
    r"(?:(?<=[ื่-๋])อ(?![\p{M}ะา])|(?<=เ..?ี[่-๋]?)ย)?[ะาๅະາ]*(?:\X(?<=์))?"
)
"""A character, or in Thai and Lao those that no word's edge can part."""
_LONGEST, _SAMPLE = 8, 200_000
_BOUND = 0.75
"""A string is only part of a word if one character adjoins it in more than this share."""


def japanese_words(run: str) -> list[str]:
    """The words in katakana, and those that begin with kanji, with their endings."""
    return _JAPANESE.findall(run)


def _strings(clusters: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    for start in range(len(clusters)):
        for end in range(start + 1, min(start + _LONGEST, len(clusters)) + 1):
            yield start, end, "".join(clusters[start:end])


def _is_edge(neighbours: Counter[str], fewest: int) -> bool:
    """Whether a word ends here, by the characters seen beside a string. "" is a run's end."""
    commonest = max((count for other, count in neighbours.items() if other), default=0)
    varied = "" in neighbours or len(neighbours) >= fewest
    return varied and commonest <= _BOUND * neighbours.total()


class WordFinder:
    """The strings that recur between varied neighbours, as words do (Feng and others 2004)."""

    def __init__(self, runs: Sequence[str], function_words: Collection[str]) -> None:
        self._function_words = function_words
        sample = list(map(_CLUSTER.findall, runs[:: 1 + sum(map(len, runs)) // _SAMPLE]))
        counts = Counter(string for run in sample for *_, string in _strings(run))
        before, after = (defaultdict[str, Counter[str]](Counter) for _ in range(2))
        for run in sample:
            padded = ["", *run, ""]
            for start, end, string in _strings(run):
                if counts[string] > 1:
                    before[string][padded[start]] += 1
                    after[string][padded[end + 1]] += 1
        self._free = set[str]()
        for string in before:
            fewest = 3 if string[0] in function_words or string[-1] in function_words else 2
            if _is_edge(before[string], fewest) and _is_edge(after[string], fewest):
                self._free.add(string)
        self._counts = {string: counts[string] for string in self._free if self._is_word(string)}

    def _is_word(self, string: str) -> bool:
        """Not one character, nor a word with a function word joined to it."""
        clusters, fewest = _CLUSTER.findall(string), 2 if HAN.match(string) else 3
        if len(clusters) < 2 or len(string) < fewest or string in self._function_words:
            return False
        for cut in range(1, len(clusters)):
            parts = "".join(clusters[:cut]), "".join(clusters[cut:])
            for one, other in (parts, parts[::-1]):
                is_word = len(other) > 1 and other in self._free
                if one in self._function_words and (is_word or other in self._function_words):
                    return False
        return True

    def words(self, run: str) -> list[str]:
        """The words of a run, and those inside them. Of two that cross, the commoner stands.

        A short run without any known word is taken whole.
        """
        clusters, kept = _CLUSTER.findall(run), list[tuple[int, int, str]]()
        found = [span for span in _strings(clusters) if span[2] in self._counts]
        for start, end, word in sorted(found, key=lambda span: -self._counts[span[2]]):
            if not any(a < start < b < end or start < a < end < b for a, b, _ in kept):
                kept.append((start, end, word))
        return [word for *_, word in kept] or [run] * (1 < len(clusters) <= _LONGEST)
