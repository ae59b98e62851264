"""What `--check` says of a set of keywords, and the keyword file that it offers."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from wordlab.research.data.text.spelling import plain
from wordlab.research.files import write_text
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.keywords.advice import (
    Suggestion,
    clashes,
    coverage,
    rows_matched,
    suggestions,
    without_too_common,
)
from wordlab.research.tasks.labelling.keywords.files import yaml_string
from wordlab.research.tasks.labelling.keywords.matching import Matches
from wordlab.research.tasks.labelling.keywords.vetting import (
    classes_without_texts,
    keyword_warnings,
)

Suggested = Mapping[str, Sequence[Suggestion]]

_MOST_CLASHES = 10
_MOST_SPELLINGS = 12


def _printable(text: str) -> str:
    """A text's control codes would act on a terminal, and are not allowed in YAML."""
    return "".join(c if c.isprintable() or c in "\u200c\u200d" else " " for c in text)


def spellings(matches: Matches, index: int) -> str:
    """How the texts spell a keyword, each way with its rows; blank if only as it was typed."""
    found = sorted(matches.spellings[index].items(), key=lambda pair: (-pair[1], pair[0]))
    if all(spelling == plain(matches.keywords.all[index].typed) for spelling, _ in found):
        return ""
    listed = [f"{spelling} ({rows:,})" for spelling, rows in found[:_MOST_SPELLINGS]]
    more = len(found) - _MOST_SPELLINGS
    return ", ".join(listed) + f" and {more} more" * (more > 0)


def check_text(bags: BagOfWords, matches: Matches, suggested: Suggested) -> str:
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
    usable = without_too_common(bags, matches)
    refused = classes_without_texts(usable)
    problems = list(keyword_warnings(bags, matches, usable))
    problems += [f"{name!r} has no text, so a run would be refused." for name in refused]
    return "\n".join(map(_printable, lines + [""] * bool(problems) + problems))


def keyword_file(matches: Matches, suggested: Suggested) -> str:
    """YAML: the keywords as they were, and the suggestions as comments."""
    lines = ["# Remove the first # of a line to accept its suggestion."]
    for name, words in matches.keywords.lists().items():
        lines += ["", f"{yaml_string(name)}:{'' if words else ' []'}"]
        lines += [f"  - {yaml_string(word)}" for word in words]
        lines += [
            f"#  - {yaml_string(s.word)}  # adds {s.gained:,}: {_printable(s.example)}"
            for s in suggested[name]
        ]
    return "\n".join(lines) + "\n"


def check_keywords(
    bags: BagOfWords, matches: Matches, prefix: Path
) -> tuple[dict[str, float], str]:
    """The metrics and the text of --check. The suggestions go to a new `{prefix}keywords.yaml`."""
    suggested = suggestions(bags, without_too_common(bags, matches))
    content = keyword_file(matches, suggested)
    for number in itertools.count(1):  # an earlier one may have been edited
        path = Path(f"{prefix}keywords{f'_{number}' * (number > 1)}.yaml")
        if not path.exists() or path.read_bytes() == content.encode():
            break
    write_text(path, content)
    text = f"{check_text(bags, matches, suggested)}\n\nEdit {path}, and give it as --keywords."
    return {"coverage": coverage(bags, matches)}, text
