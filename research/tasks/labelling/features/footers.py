"""The footers and quotations that a corpus repeats, and what its user is told of them."""

import logging
from collections.abc import Sequence

from wordlab.research.data.text.boilerplate import Boilerplate, ClassesIn, find_boilerplate
from wordlab.research.reporting.page import Grid, Section, excerpt

log = logging.getLogger(__name__)

_NAMED = 5


def warn_of_boilerplate(boilerplate: Boilerplate, texts: Sequence[str], outcome: str) -> None:
    for passage, rows in zip(
        boilerplate.passages[:_NAMED], boilerplate.counts(texts), strict=False
    ):
        message = "%d of %d texts repeat a footer or a quotation, %r. %s"
        log.warning(message, rows, len(texts), excerpt(passage, 160), outcome)
    if (more := len(boilerplate.passages) - _NAMED) > 0:
        log.warning("The same holds for %d more repeated passage(s).", more)


def boilerplate_to_ignore(texts: Sequence[str], classes_in: ClassesIn | None) -> Boilerplate:
    """Find the repeated passages, and warn that training will not see them."""
    boilerplate = find_boilerplate(texts, classes_in) if classes_in else find_boilerplate(texts)
    warn_of_boilerplate(boilerplate, texts, "It is ignored; --no-strip-boilerplate keeps it.")
    return boilerplate


def boilerplate_sections(boilerplate: Boilerplate, texts: Sequence[str]) -> list[Section]:
    """One section that names the ignored passages, if there are any."""
    if not boilerplate.passages:
        return []
    rows = zip(map(excerpt, boilerplate.passages), boilerplate.counts(texts), strict=True)
    caption = (
        "These stand under many different texts, so their keywords and other words were ignored."
        " The texts in the output are whole."
    )
    return [
        Section("Repeated footers and quotations", [Grid(["Passage", "Texts"], [*rows], caption)])
    ]
