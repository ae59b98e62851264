"""A run's `suspect_labels.csv`: the labels that the other labels speak against."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from wordlab.experiments.review.answers import Names
from wordlab.research.data.io.tables import read_table
from wordlab.research.tasks.labelling.features.hashes import text_id
from wordlab.research.tasks.labelling.inputs.review_files import unguarded

log = logging.getLogger(__name__)

_COLUMNS = ("likely_label", "confidence")


class Suspect(NamedTuple):
    """What a model that has not learnt a text's label makes of the text."""

    likely: Names
    confidence: float


def read_suspects(run: Path, rows: Sequence[str], multi_label: bool) -> dict[str, Suspect]:
    """By text id, in the file's order. `rows` is the data's texts."""
    if not (path := run / "suspect_labels.csv").exists():
        return {}
    suspects = {}
    try:
        table = read_table(path, _COLUMNS)
        cells = zip(*(table.texts(name, "") for name in ("text", *_COLUMNS, "row")), strict=True)
        for text, likely, confidence, row in cells:
            names = unguarded(likely).split(";") if multi_label else [unguarded(likely)]
            key = text_id(rows[int(row.removesuffix(".0")) - 1] if row else unguarded(text))
            suspects[key] = Suspect(tuple(filter(None, names)), float(confidence.replace(",", ".")))
    except (ValueError, IndexError) as error:  # its owner is invited to edit it
        log.warning("%s cannot be read, so the page does not offer all its labels: %s", path, error)
    return suspects
