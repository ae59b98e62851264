"""Telling the user which footers and quotations their texts repeat."""

import logging
from collections.abc import Sequence

from wordlab.research.data.text.boilerplate import Boilerplate
from wordlab.research.reporting.page import excerpt

log = logging.getLogger(__name__)

_NAMED = 5


def warn_of_boilerplate(boilerplate: Boilerplate, texts: Sequence[str], outcome: str) -> None:
    for passage, rows in list(zip(boilerplate.passages, boilerplate.counts(texts), strict=True))[
        :_NAMED
    ]:
        message = "%d of %d texts repeat a footer or a quotation, %r. %s"
        log.warning(message, rows, len(texts), excerpt(passage, 160), outcome)
    if (more := len(boilerplate.passages) - _NAMED) > 0:
        log.warning("The same holds for %d more repeated passage(s).", more)
