"""Sentences in a line. A translator that was trained on single ones stops after the first."""

from collections.abc import Sequence

import numpy as np
import regex

from wordlab.research.data.text.tokens import UNSPACED
from wordlab.research.tasks.translation.inference.patterns import MARKUP, PLACEHOLDER

_ABBREVIATION = (
    r"\b(?:\p{L}|\d\d?|(?i:mrs?|ms|dr|prof|st|jr|sra?|mme|hr|fr|nr|vs|ca|bzw|vgl|inkl|approx))"
)
_CLOSING = r"""["'“”’»«)」』]*+"""
_STOP = rf"(?:(?<!{_ABBREVIATION})\.|[!?…؟۔।॥])[.!?]*+{_CLOSING}"
_WIDE_STOP = rf"[。！？]++{_CLOSING}"
_BREAK = r"\\[nr]|<br ?/?>|</[\w:.-]++>"
_END = regex.compile(
    rf"(?:{_STOP}|{_WIDE_STOP})(?:\s*+(?:{_BREAK}))++\s*|{_STOP}\s+|{_WIDE_STOP}\s*"
    rf"|(?:{MARKUP}|{PLACEHOLDER})(*SKIP)(*FAIL)",
    regex.V1,
)
_BREAK_AND_SPACE = regex.compile(rf"({_BREAK})(\s*)")
_NO_SPACE = regex.compile(rf"(?<=[。！？」]) (?=[{UNSPACED}「])")
_USUAL_SHARE = 0.95


def split_sentences(text: str) -> list[str]:
    """In a text that has capitals, a small letter begins no sentence."""
    starts, cased = [0], not text.islower()
    for end in _END.finditer(text):
        following = text[end.end() : end.end() + 20]
        if any(map(str.isalpha, following)) and not (cased and following[0].islower()):
            starts.append(end.end())
    return [text[a:b].strip() for a, b in zip(starts, [*starts[1:], None], strict=True)]


def usual_sentences(sources: Sequence[str]) -> int:
    """The most sentences that training sources have, but for a few."""
    counts = [len(split_sentences(text)) for text in sources[:: len(sources) // 20_000 + 1]]
    return int(np.quantile(counts, _USUAL_SHARE, method="lower"))


def passages(text: str, most: int | None) -> list[str]:
    """A text in runs of at most this many sentences; whole, without a limit."""
    if most is None or len(sentences := split_sentences(text)) <= most:
        return [text]
    return [join_sentences(sentences[at : at + most]) for at in range(0, len(sentences), most)]


def join_sentences(parts: Sequence[str]) -> str:
    """With a space between them, unless their script has none."""
    return parts[0] if len(parts) == 1 else _NO_SPACE.sub("", " ".join(parts))


def spaced_like(source: str, joined: str) -> str:
    """Without the spaces that `join_sentences` put after a line break or a closing tag."""
    if not (given := list(_BREAK_AND_SPACE.finditer(source))):
        return joined
    if [match[1] for match in given] != [text for text, _ in _BREAK_AND_SPACE.findall(joined)]:
        return joined
    ends = {end.end() for end in _END.finditer(source)}
    tight = iter([match.end(1) in ends for match in given])
    return _BREAK_AND_SPACE.sub(lambda match: match[1 if next(tight) else 0], joined)
