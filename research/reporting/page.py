"""The one report builder: sections of paragraphs, grids and pictures, as a single HTML file."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from wordlab.research.files import write_text


@dataclass(frozen=True)
class Grid:
    """A table. Numbers are rounded and set to the right.

    Attributes:
        columns: The headings.
        rows: The cells of each row. None is a blank.
        caption: A line that explains the table.
        shades: A strength of colour from 0 to 1 for each cell.
    """

    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    shades: Sequence[Sequence[float]] | None = None


@dataclass(frozen=True)
class Picture:
    content: bytes
    media_type: str
    caption: str

    @property
    def address(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.content).decode()}"


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Section:
    """A part of the report. All its text is escaped.

    Attributes:
        title: The heading.
        blocks: Tables, pictures and strings, in order. A string is a paragraph.
    """

    title: str
    blocks: Sequence[str | Grid | Picture | Code]


def excerpt(text: str, length: int = 300) -> str:
    text = " ".join(text.split())
    return text if len(text) <= length else text[:length] + "…"


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def shown(value: Any) -> str:
    """A value as reports and the terminal print it."""
    if not is_number(value):
        return "" if value is None else str(value)
    if isinstance(value, Integral) or abs(value) >= 1000:
        return f"{value:,.0f}"
    if 0 < abs(value) < 0.01:
        return f"{value:.2g}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.3f}"


def write_page(path: Path, title: str, subtitle: str, sections: Sequence[Section]) -> None:
    environment = Environment(
        loader=PackageLoader("wordlab.research.reporting", "."),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters.update(shown=shown, kind=lambda block: type(block).__name__)
    environment.tests["numeric"] = is_number
    page = environment.get_template("page.html").render(
        title=title, subtitle=subtitle, sections=sections
    )
    write_text(path, page.encode(errors="replace").decode())
