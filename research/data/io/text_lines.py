"""A text file as a table: a document a line, perhaps with its label."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from wordlab.research.data.io.cells import HeaderScore, Row
from wordlab.research.data.io.textfiles import read_lines

log = logging.getLogger(__name__)

_SAMPLE_LINES = 1000
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_FASTTEXT = re.compile(r"(?<!\S)__label__(\S+)\s*")


def starts_with_header(path: Path, encoding: str | None, score: HeaderScore) -> bool:
    """Whether a text file is a table, such as a spreadsheet's export with tabs."""
    top = (line for line in read_lines(path, encoding) if line.strip())
    for number, line in enumerate(islice(top, 5)):
        for separator in "\t,;":
            cells = [cell.strip('"') for cell in line.split(separator)]
            is_prose = separator != "\t" and (number or " " in line)
            if len(cells) > 1 and score(cells) > bool(is_prose):
                return True
    return False


def line_records(path: Path, encoding: str | None, names: Sequence[str]) -> Iterator[Row]:
    """A header, and a row for each line. `names` are for the text's column and the label's."""
    text, label = names[0] if names else "text", names[1] if len(names) > 1 else "label"
    lines = read_lines(path, encoding)
    top = list(islice(lines, _SAMPLE_LINES))
    lines, top = chain(top, lines), [line for line in top if line.strip()]
    if 2 * sum(bool(_FASTTEXT.search(line)) for line in top) > len(top):
        yield [text, label]
        yield from _fasttext_rows(path, lines)
    elif (side := _label_side(top)) is not None:
        message = "%s has no header. What stands %s the tab in each line was read as its label."
        log.warning(message, path, "after" if side else "before")
        yield [text, label]
        for line in lines:
            first, tab, second = line.rpartition("\t") if side else line.partition("\t")
            cells = [first, second] if side else [second, first]
            yield list(map(_unquoted, cells)) if tab else [line, ""]
    else:
        if len(top) > 1 and all("\t" in line.strip() for line in top):
            log.warning(
                "Each line of %s was read as one text, tabs and all. If it is a table, give it a"
                " header and the extension .tsv.",
                path,
            )
        yield [text]
        yield from ([line] for line in lines)


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell


def _fasttext_rows(path: Path, lines: Iterator[str]) -> Iterator[Row]:
    several = 0
    for line in lines:
        labels = _FASTTEXT.findall(line)
        several += len(labels) > 1
        yield [_FASTTEXT.sub("", line).strip(), "; ".join(labels)]
    if several:
        log.warning("%s: %d line(s) have several labels, joined by semicolons.", path, several)


def _label_side(lines: list[str]) -> int | None:
    """Which side of a tab holds the labels: a few short values, beside texts that differ."""
    pairs = [cells for line in lines if len(cells := line.split("\t")) == 2]
    if len(pairs) < max(4, 0.75 * len(lines)):
        return None
    counts = [Counter(pair[side].strip() for pair in pairs) for side in (0, 1)]
    side = int(len(counts[1]) < len(counts[0]))
    few = 2 * len(counts[side]) <= len(counts[1 - side])
    short = all(len(value) <= 60 for value in counts[side]) and any(counts[side])
    has_header = counts[side][pairs[0][side].strip()] == 1 and " " not in pairs[0][1 - side]
    return side if few and short and not has_header else None
