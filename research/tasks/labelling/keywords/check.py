"""What `--check` says of a set of keywords, and the keyword file that it offers."""

import json
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from wordlab.research.data.text.spelling import plain
from wordlab.research.tasks.labelling.features.bags import Bags
from wordlab.research.tasks.labelling.keywords.advice import (
    Suggestion,
    clashes,
    rows_matched,
    unmatched,
    without_vague,
)
from wordlab.research.tasks.labelling.keywords.matching import Matches

Suggested = Mapping[str, Sequence[Suggestion]]

_MOST_CLASHES = 10
_MOST_SPELLINGS = 12
_FEW_TEXTS = 100


def _printable(text: str) -> str:
    """A text's control codes would act on a terminal, and are not allowed in YAML."""
    return "".join(c if c.isprintable() or c in "\u200c\u200d" else " " for c in text)


def silent_classes(matches: Matches) -> list[str]:
    """The classes with keywords that label no text."""
    keywords = matches.keywords
    voted = {*matches.votes.tolist(), keywords.other}
    return [name for index, name in enumerate(keywords.classes) if index not in voted]


def silent_cause(bags: Bags, matches: Matches, name: str) -> str:
    """Why one of the `silent_classes` gets no text."""
    owner = matches.keywords.classes.index(name)
    if matches.by_class[:, owner].any():
        return "wherever its keywords match, another class's match as often or more"
    missing = [named for keyword, named in unmatched(bags, matches) if keyword.owner == owner]
    return f"no text matches {', '.join(missing)}"


def concerns(bags: Bags, matches: Matches, taught: Matches) -> Iterator[str]:
    """`taught` is the matches without the vague keywords."""
    if missing := [named for _, named in unmatched(bags, matches)]:
        yield f"No text matches {', '.join(missing)}."
    if len(bags.texts) < _FEW_TEXTS:
        yield (
            f"With only {len(bags.texts)} distinct texts, other words than the keywords are weak"
            " evidence. Check the rows whose reason names no keyword."
        )
    shares = rows_matched(bags, matches) / bags.copies.sum()
    for index in np.flatnonzero(shares > 0.5):
        typed, owner = keyword = matches.keywords.all[index]
        name = matches.keywords.classes[owner]
        advice = f"Unless {name!r} is that common, remove it"
        if keyword not in taught.keywords.all:
            advice = "It is in other classes' texts too, so training ignores it"
            advice += f", and {name!r} takes what fits no class" * (owner == taught.keywords.other)
        yield f"The keyword {typed!r} matches most texts ({shares[index]:.0%}). {advice}."


def spellings(matches: Matches, index: int) -> str:
    """How the texts spell a keyword, each way with its rows; blank if only as it was typed."""
    found = sorted(matches.spellings[index].items(), key=lambda pair: (-pair[1], pair[0]))
    if all(spelling == plain(matches.keywords.all[index].typed) for spelling, _ in found):
        return ""
    listed = [f"{spelling} ({rows:,})" for spelling, rows in found[:_MOST_SPELLINGS]]
    more = len(found) - _MOST_SPELLINGS
    return ", ".join(listed) + f" and {more} more" * (more > 0)


def check_text(bags: Bags, matches: Matches, suggested: Suggested) -> str:
    keywords, total = matches.keywords, bags.copies.sum()
    voted, tied = bags.copies @ (matches.votes >= 0), bags.copies @ matches.tied
    lines = [
        f"Coverage: the keywords label {voted:,} of {total:,} texts ({voted / total:.1%}),"
        f" and tie in {tied:,}."
    ]
    counts = rows_matched(bags, matches)
    for owner, name in enumerate(keywords.classes):
        if owner == keywords.other:
            lines += ["", f"{name}: takes the texts that fit no class"]
            continue
        lines += ["", f"{name}: {bags.copies @ (matches.votes == owner):,} texts"]
        for index in np.flatnonzero(keywords.owners == owner).tolist():
            lines.append(f"  {counts[index]:>7,}  {keywords.all[index].typed}")
            lines += [f"{'':11}as {listed}" for listed in [spellings(matches, index)] if listed]
        lines += ["  Suggested, with the texts that each would add:"] * bool(suggested[name])
        lines += [f"  {s.gained:>+7,}  {s.word:16} {s.example}" for s in suggested[name]]

    pairs = clashes(bags, matches)
    lines += ["", "Clashes, in texts that match both classes:" if pairs else "No classes clash."]
    lines += [f"  {count:>7,}  {one} and {other}" for one, other, count in pairs[:_MOST_CLASHES]]
    if len(pairs) > _MOST_CLASHES:
        lines.append(f"  and {len(pairs) - _MOST_CLASHES} smaller ones")
    taught = without_vague(bags, matches)
    problems = [
        *concerns(bags, matches, taught),
        *(f"{name!r} has no text, so a run would be refused." for name in silent_classes(taught)),
    ]
    return "\n".join(map(_printable, lines + [""] * bool(problems) + problems))


def keyword_file(matches: Matches, suggested: Suggested) -> str:
    """YAML: the keywords as they were, and the suggestions as comments."""

    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=not text.isprintable())

    lines = ["# Remove the first # of a line to accept its suggestion."]
    for name, words in matches.keywords.lists().items():
        lines += ["", f"{quoted(name)}:{'' if words else ' []'}"]
        lines += [f"  - {quoted(word)}" for word in words]
        lines += [
            f"#  - {quoted(s.word)}  # adds {s.gained:,}: {_printable(s.example)}"
            for s in suggested[name]
        ]
    return "\n".join(lines) + "\n"
