"""The type of a whole column, which a writer must know before it writes the first rows."""

import datetime
import io
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

from wordlab.research.data.io.cells import Row, cell_text, chunked, encodable

_DATES = {datetime.date, datetime.datetime}


class ColumnType(NamedTuple):
    """By default, that of a column of text."""

    kinds: frozenset[type] = frozenset()
    """The Python types of the cells that are not blank."""
    arrow: Any = None
    """The type in a Parquet file. Without one, the cells are stored as text."""

    @classmethod
    def of(cls, cells: Iterable[Any]) -> Self:
        return cls(frozenset(type(x) for x in cells if x is not None and not _is_empty(x)))

    def restored(self, cells: Sequence[Any]) -> Sequence[Any]:
        """A spreadsheet has one blank for all types, and no time of day at midnight."""
        if self.kinds and str not in self.kinds:
            cells = [None if _is_empty(cell) else cell for cell in cells]
        if self.kinds == _DATES:
            cells = [
                datetime.datetime.combine(x, datetime.time()) if type(x) is datetime.date else x
                for x in cells
            ]
        return cells

    def array(self, cells: Sequence[Any]) -> Any:
        import pyarrow

        if self.arrow is not None:
            return pyarrow.array(self.restored(cells), self.arrow)
        texts = [None if x is None else encodable(cell_text(x)) for x in self.restored(cells)]
        return pyarrow.array(texts, pyarrow.string())


def _is_empty(cell: Any) -> bool:
    return isinstance(cell, str) and not cell


def for_parquet(types: Sequence[ColumnType], rows: Callable[[], Iterable[Row]]) -> list[ColumnType]:
    """With an Arrow type for each column that one type can hold. `rows` reads from the start."""
    import pyarrow
    import pyarrow.parquet

    def widened(known: Any, cells: Sequence[Any]) -> Any:
        with suppress(pyarrow.ArrowException, OverflowError, UnicodeError, TypeError):
            schemas = [pyarrow.schema({"_": x}) for x in (known, pyarrow.array(cells).type)]
            wider = pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
            return pyarrow.array(cells, wider).type
        return None

    found = {
        x: pyarrow.null()
        for x, (kinds, arrow) in enumerate(types)
        if arrow is None and str not in kinds
        if len(kinds) == 1 or kinds in ({int, float}, _DATES)  # pyarrow takes a number for a date
    }
    unsure = bool(found)
    while unsure:  # a type that widens late may not hold the earlier cells: 2**60 is no float
        unsure = False
        for number, chunk in enumerate(chunked(rows())):
            before, found = found, {}
            for x, known in before.items():
                if (wider := widened(known, types[x].restored([r[x] for r in chunk]))) is not None:
                    found[x] = wider
                    unsure |= number > 0 and wider != known
    result = list(types)
    for x, arrow in found.items():
        with suppress(pyarrow.ArrowException):  # an object without keys cannot be stored
            pyarrow.parquet.write_table(pyarrow.schema({"_": arrow}).empty_table(), io.BytesIO())
            result[x] = types[x]._replace(arrow=None if arrow == pyarrow.null() else arrow)
    return result
