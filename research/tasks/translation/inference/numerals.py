"""Reading a written number, and writing it with another language's marks."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import regex

from wordlab.research.tasks.translation.inference.patterns import JOINER

_JOINER = regex.compile(f"({JOINER})")
_RUN = regex.compile(r"\d+")
_OTHER_DIGIT = regex.compile(r"[^\D0-9]")
_PLAIN_MARKS = str.maketrans("−–—－’⁄E％٪", "----'/e%%")
_WITH_DECIMAL = {
    mark: regex.compile(
        rf"(?P<whole>\d*|[1-9]\d{{0,2}}(?P<group>(?!\{mark})[.,' ])(?:\d\d,)*\d{{3}}"
        rf"(?:(?P=group)\d{{3}})*)(?:\{mark}(?P<fraction>\d+))?"
    )
    for mark in ".,"
}
_IP_ADDRESS = regex.compile(r"(?:(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(?:\.|$)){4}")
_VERSION = regex.compile(r"(?<=(?i:versi[oó]n|\bv\.?) ?)")
_CLEAR_MAJORITY = 0.75


def _plain(text: str) -> str:
    """With ASCII digits, spaces and marks."""
    text = _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text)
    return " ".join(text.translate(_PLAIN_MARKS).split())


def _quantities(part: str) -> dict[str, regex.Match[str]]:
    """How a part of a number reads with each decimal mark that it can have."""
    matches = {mark: pattern.fullmatch(part) for mark, pattern in _WITH_DECIMAL.items()}
    return {} if _IP_ADDRESS.fullmatch(part) else {k: m for k, m in matches.items() if m}


def _value(quantity: regex.Match[str]) -> str:
    whole = "".join(_RUN.findall(quantity["whole"])) or "0"
    return f"{whole}.{quantity['fraction']}" if quantity["fraction"] else whole


def _values(part: str) -> set[str]:
    return set(map(_value, _quantities(part).values()))


class Numeral(NamedTuple):
    """A number in a text, such as `-1.234,5 €`, `5–7` or `14:30`."""

    start: int
    stop: int
    sign: str
    body: str
    unit: str
    is_version: bool

    @classmethod
    def of(cls, match: regex.Match[str]) -> "Numeral":
        """From a match of `NUMBER`."""
        sign, body, unit = (_plain(match[name] or "") for name in ("sign", "body", "unit"))
        is_version = "." in body and bool(_VERSION.match(match.string, match.start("body")))
        return cls(*match.span(), sign, body, unit, is_version)

    @classmethod
    def of_clock(cls, match: regex.Match[str]) -> "Numeral":
        """From a match of `CLOCK`, as the 24-hour clock shows it. A full hour has no minutes."""
        hour, half = int(match["hour"]), (match["half"] or "")[:1].lower()
        if half and hour <= 12:
            hour, half = hour % 12 + 12 * (half == "p"), ""
        body = f"{hour}:{match['minute'] or '00'}{match['second'] or ''}".removesuffix(":00")
        return cls(*match.span(), "", _plain(body) + half.strip("p"), "", False)

    @property
    def shape(self) -> str:
        """Such as `99.99.9999`."""
        return self.sign + _RUN.sub(lambda run: "9" * min(len(run[0]), 4), self.body)

    @property
    def runs(self) -> list[str]:
        return [run.lstrip("0") for run in _RUN.findall(self.body)] or [self.body]

    @property
    def parts(self) -> list[str]:
        return _JOINER.split(self.body)[::2]

    @property
    def ambiguous(self) -> bool:
        """Whether its value depends on the decimal mark, as that of 1,005 does."""
        return not self.is_version and any(len(_values(part)) > 1 for part in self.parts)

    def reordered(self, layouts: Mapping[str, str]) -> "Numeral":
        """`layouts` has a format for some shapes, such as `{1}/{0}/{2}` for a date."""
        layout = layouts.get(self.shape)
        return self._replace(body=layout.format(*_RUN.findall(self.body))) if layout else self

    def ends(self) -> list["Numeral"]:
        """The two numbers of a range; of any other number, itself."""
        if _JOINER.findall(self.body) != ["-"]:
            return [self]
        return [self._replace(body=self.parts[0]), self._replace(sign="", body=self.parts[1])]


class Marks(NamedTuple):
    """The decimal marks of both languages, and the targets' grouping mark; empty if unknown."""

    source: str = ""
    target: str = ""
    group: str = ""

    def same(self, given: Numeral, written: Numeral) -> bool:
        """Whether a translation's number can have the sign and the value of a source's."""
        if given.sign != written.sign or _digits(given) != _digits(written):
            return False
        if given.is_version:
            return given.body == written.body
        joiners = _JOINER.findall(given.body)
        if joiners != _JOINER.findall(written.body):
            return False
        return all(
            self._same_part(a, b) or (":" in joiners and a.lstrip("0") == b.lstrip("0"))
            for a, b in zip(given.parts, written.parts, strict=True)
        )

    def _same_part(self, given: str, written: str) -> bool:
        """A part that is no quantity in its language, such as a version, stands for itself."""
        if " " in written and " " not in given and self.group not in ("", " "):
            return False  # a reader would see two numbers
        before, after = _quantities(given).get(self.source), _quantities(written).get(self.target)
        wanted = {_value(before)} if before else {given, *_values(given)}
        if self.target:
            return (_value(after) if after else written) in wanted
        return not wanted.isdisjoint({written, *_values(written)})

    def rewrite(self, body: str) -> str:
        """The body of a source's number with the targets' marks, where its value is certain."""
        pieces = _JOINER.split(body)
        pieces[::2] = map(self._rewrite_part, pieces[::2])
        return "".join(pieces) if self.target else body

    def _rewrite_part(self, part: str) -> str:
        quantities = _quantities(_plain(part))
        only = next(iter(quantities)) if len(quantities) == 1 else ""
        if not (quantity := quantities.get(self.source or only)):
            return part
        whole, fraction = part[: quantity.end("whole")], part[quantity.end("whole") + 1 :]
        if (group := quantity["group"]) in (".", ",") and group != self.group:
            whole = regex.sub(r"\B(?=(?:\d{3})+$)", self.group, whole.replace(group, ""))
        return f"{whole or 0}{self.target}{fraction}" if fraction else whole


def _digits(numeral: Numeral) -> str:
    return "".join(_RUN.findall(numeral.body)).lstrip("0")


def learn_marks(sources: Iterable[Numeral], targets: Iterable[Numeral]) -> Marks:
    given, written = (
        [_quantities(part) for x in side if not x.is_version for part in x.parts]
        for side in (sources, targets)
    )
    decimal = _decimal_mark(written)
    groups = Counter(ways[decimal]["group"] for ways in written if decimal in ways)
    group = max(",. '", key=groups.__getitem__)
    return Marks(_decimal_mark(given), decimal, group if groups[group] else "")


def _decimal_mark(parts: list[dict[str, regex.Match[str]]]) -> str:
    """Numbers such as 2,5 decide. If there are none, those such as 1,005 count as thousands."""
    votes = Counter(mark for ways in parts if len(ways) == 1 for mark in ways) or Counter(
        mark for ways in parts for mark, way in ways.items() if way["group"] in (".", ",")
    )
    return next((mark for mark, n in votes.items() if n >= _CLEAR_MAJORITY * votes.total()), "")
