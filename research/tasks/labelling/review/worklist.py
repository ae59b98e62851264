"""`texts.parquet`: each distinct text of a run, with what the review page shows about it."""

import errno
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from wordlab.research.errors import InputError
from wordlab.research.files import replacing
from wordlab.research.tasks.labelling.features.hashes import storable, text_id

WORKLIST, GROUPS = "texts.parquet", "groups.json"

_NAMES = pa.list_(pa.string())
SCHEMA = pa.schema(
    {
        "id": pa.string(),  # the same for a text in every run
        "text": pa.large_string(),
        "rows": pa.list_(pa.int32()),  # of --data, from 1; none for a text from elsewhere
        "given": _NAMES,  # null where the text has no label
        "predicted": _NAMES,  # empty where it is held back
        "confidence": pa.float32(),
        "suggested": _NAMES,  # the likeliest classes, best first
        "probabilities": pa.list_(pa.float32()),  # one for each suggestion
        "reasons": _NAMES,  # likewise, as far as there are any
        "turn": pa.int32(),  # its place in review.csv, from 0, or -1
        "random": pa.bool_(),  # whether it was drawn at random, for its label or for review.csv
    }
)


def write_worklist(folder: Path, columns: Mapping[str, Sequence[Any]]) -> None:
    """`columns` has all of `SCHEMA` but the ids."""

    def cleaned(cell: Any) -> Any:
        if isinstance(cell, list):
            return list(map(cleaned, cell))
        return storable(cell) if isinstance(cell, str) else cell

    cells = {name: list(map(cleaned, column)) for name, column in columns.items()}
    table = pa.table({**cells, "id": list(map(text_id, columns["text"]))}).select(SCHEMA.names)
    with replacing(folder / WORKLIST) as scratch, scratch.open("wb") as file:
        pyarrow.parquet.write_table(table.cast(SCHEMA), file)


def read_worklist(folder: Path) -> pa.Table:
    try:
        with (folder / WORKLIST).open("rb") as file:
            return pyarrow.parquet.read_table(file, columns=SCHEMA.names).combine_chunks()
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None) not in (None, errno.ENOENT):  # it may pass
            raise
        raise InputError(
            f"{folder / WORKLIST} is missing or damaged. Copy the whole run folder again."
        ) from error
