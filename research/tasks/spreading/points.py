"""Points with some labels, from a numeric table, an `.npz` file or a built-in name."""

import hashlib
import json
import logging
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from sklearn import datasets

from wordlab.research.data.datasets.labels import label_key, unify_labels
from wordlab.research.data.io.numeric import numbers, require_header
from wordlab.research.data.io.tables import Row, Table, cell_text, fold, refuse_sheet, stream_table
from wordlab.research.data.io.textfiles import require_file
from wordlab.research.errors import InputError
from wordlab.research.files import user_path

log = logging.getLogger(__name__)

BUILT_IN = {
    "digits": lambda: datasets.load_digits(return_X_y=True),
    "moons": lambda: datasets.make_moons(400, noise=0.1, random_state=0),
}

_IDENTIFIER = re.compile(r"|Unnamed: \d+|(?i:(.*[ _.-])?(uu)?id)|.*[a-z]I[dD]")
_LIKE_UNKNOWN = ("-1", "unknown")


@dataclass(frozen=True)
class LabelledPoints:
    x: Float[np.ndarray, "rows features"]
    features: list[str] | None
    """The names of a table's columns; an array has none."""
    classes: list[str]
    given: Int[np.ndarray, "rows"]
    """A place in `classes`, or -1."""
    truth: Int[np.ndarray, "rows"]
    """The same, for scoring alone. A class that no given label has lies past the end."""

    @property
    def fingerprint(self) -> str:
        sha = hashlib.sha256(json.dumps([self.features, self.classes, self.x.shape]).encode())
        for array in (self.x, self.given, self.truth):
            sha.update(np.ascontiguousarray(array).data)
        return sha.hexdigest()

    def hiding_all_but(self, count: int, seed: int) -> "LabelledPoints":
        """Keep `count` labels of each class. The hidden ones become the truth."""
        given, rng = np.full_like(self.given, -1), np.random.default_rng(seed)
        for label in range(len(self.classes)):
            given[rng.permutation(np.flatnonzero(self.given == label))[:count]] = label
        return replace(self, given=given, truth=np.where(self.truth < 0, self.given, self.truth))


@dataclass(frozen=True)
class PointSource:
    name: str
    label_column: str = "label"
    truth_column: str | None = None
    ignore_columns: Sequence[str] = ()
    encoding: str | None = None
    sheet: str | None = None
    keep_empty: bool = False
    """Whether an empty JSON record is a row, as it must be where the output follows the input."""

    @property
    def _path(self) -> Path:
        return user_path(self.name)

    @property
    def is_table(self) -> bool:
        return self.name not in BUILT_IN and self._path.suffix.lower() not in (".npz", ".npy")

    def table(self, features: Sequence[str] | None = None) -> Table:
        """The rows of a table as they stand, to be read once."""
        expected, flag = (
            [*(features or ()), self.label_column],
            "" if features else "--label-column",
        )
        return stream_table(
            self._path,
            expected,
            self.encoding,
            self.sheet,
            wanted=features or (),
            flag=flag,
            keep_empty=self.keep_empty,
        )

    def labelled(self) -> LabelledPoints:
        if self.name not in BUILT_IN and not self._path.exists():
            raise InputError(
                f"{self.name} does not exist. Give a numeric table, an .npz file or one of:"
                f" {', '.join(BUILT_IN)}."
            )
        x, features, given, truth = self._from_table() if self.is_table else self._from_arrays()
        labels = unify_labels(given + truth)
        classes = sorted(set(labels[: len(x)]) - {""}, key=_natural)
        if not classes:
            raise InputError(f"{self.name} has no labelled row. Label some rows of each class.")
        for name in classes:
            if label_key(name) in _LIKE_UNKNOWN:
                log.warning("The label %r is read as a class. An unknown label is blank.", name)
        ids = {"": -1, **{name: index for index, name in enumerate(classes)}}
        coded = np.array([ids.get(label, len(classes)) for label in labels], np.int32)
        known = coded[len(x) :] if truth else np.full(len(x), -1, np.int32)
        return LabelledPoints(x, features, classes, coded[: len(x)], known)

    def unlabelled(self, features: Sequence[str] | None) -> Float[np.ndarray, "rows features"]:
        if self.is_table:
            return self.matching(self.table(features), features)
        return as_points(self._arrays(["x"])[0], f"{self.name}: x")

    def matching(self, table: Table, features: Sequence[str] | None) -> np.ndarray:
        """The named columns of a table, in the order of the names; without names, its features."""
        require_header(table)
        if features is None:
            return numbers(table, self._feature_columns(table))
        places = {fold(name): place for place, name in enumerate(table.columns)}
        places |= {name: place for place, name in enumerate(table.columns)}
        if missing := [name for name in features if not places.keys() & {name, fold(name)}]:
            raise InputError(
                f"{table.source} lacks {len(missing)} of the {len(features)} columns that the run"
                f" was trained on, such as {missing[0]!r}. Add or rename them."
            )
        columns = [places[name if name in places else fold(name)] for name in features]
        _require_distinct(table, columns)
        return numbers(table, columns)

    def _feature_columns(self, table: Table) -> list[int]:
        named = [self.label_column, *self.ignore_columns, *filter(None, [self.truth_column])]
        aside = set(map(fold, named))
        columns = []
        for place, name in enumerate(table.columns):
            if fold(name) in aside:
                continue
            if _IDENTIFIER.fullmatch(name.strip()):
                message = "Column %d (%r) is taken for an id, not a feature. Rename it to use it."
                log.warning(message, place + 1, name)
            else:
                columns.append(place)
        if not columns:
            raise InputError(
                f"{table.source} has no feature column. Give a .csv or another table, with a"
                " column of numbers for each feature."
            )
        return columns

    def _from_table(self) -> tuple[np.ndarray, list[str] | None, list[str], list[str]]:
        require_header(table := self.table())
        label = table.index(self.label_column, "--label-column")
        true = table.index(self.truth_column, "--truth-column") if self.truth_column else None
        for name in self.ignore_columns:
            table.index(name, "--ignore-columns")
        _require_distinct(table, columns := self._feature_columns(table))
        given: list[str] = []
        truth: list[str] = []

        def noting_labels() -> Iterator[Row]:
            for row in table.rows:
                given.append(cell_text(row[label]).strip())
                if true is not None:
                    truth.append(cell_text(row[true]).strip())
                yield row

        try:
            x = numbers(replace(table, rows=noting_labels()), columns)
        except InputError as error:
            if "not a finite number" not in str(error):
                raise
            raise InputError(f"{error} --ignore-columns leaves a column out.") from None
        return x, [table.columns[place] for place in columns], given, truth

    def _from_arrays(self) -> tuple[np.ndarray, list[str] | None, list[str], list[str]]:
        if self.ignore_columns:
            raise InputError(f"{self.name} has no named columns. Leave out --ignore-columns.")
        names = ["x", "y", *filter(None, [self.truth_column])]
        x, *targets = self._arrays(names)
        x = as_points(x, f"{self.name}: x")
        given, *truth = (
            _as_labels(y, len(x), f"{self.name}: {name}")
            for name, y in zip(names[1:], targets, strict=True)
        )
        return x, None, given, truth[0] if truth else []

    def _arrays(self, names: Sequence[str]) -> list[np.ndarray]:
        refuse_sheet(self.sheet, self.name)
        if self.name in BUILT_IN:
            return self._pick(dict(zip("xy", BUILT_IN[self.name](), strict=True)), names)
        require_file(self._path)
        try:
            with self._path.open("rb") as file:
                content = np.load(file, allow_pickle=False)
                lone = isinstance(content, np.ndarray)
                return self._pick({"x": content} if lone else content, names)
        except InputError:
            raise
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(
                f"{self.name} is damaged, or holds Python objects in place of plain arrays. Save it"
                " again with numpy.savez(path, x=x, y=y)."
            ) from error

    def _pick(self, arrays: Any, names: Sequence[str]) -> list[np.ndarray]:
        keys = {key.lower(): key for key in arrays} | {key: key for key in arrays}
        if missing := [name for name in names if name not in keys]:
            raise InputError(
                f"{self.name} has no array {missing[0]!r}, only {', '.join(arrays)}. Save it with"
                " numpy.savez(path, x=x, y=y), where -1 in y is an unknown label."
            )
        return [arrays[keys[name]] for name in names]


def as_points(x: np.ndarray, source: str) -> Float[np.ndarray, "rows features"]:
    if x.ndim != 2 or not x.size or x.dtype.kind not in "biuf":
        raise InputError(
            f"{source} holds {x.dtype.name} values in the shape {x.shape}. It must hold numbers,"
            " with a row for each point and a column for each feature."
        )
    if not (finite := np.isfinite(x)).all():
        row, column = np.unravel_index(finite.argmin(), x.shape)
        raise InputError(
            f"{source}, row {row}, column {column} (counting from 0): it is"
            f" {'NaN' if np.isnan(x[row, column]) else 'infinite'}. Put a number there, or remove"
            " the row or the column."
        )
    return x


def _as_labels(y: np.ndarray, rows: int, source: str) -> list[str]:
    if y.shape not in ((rows,), (rows, 1)):
        raise InputError(f"{source} has the shape {y.shape}. Give a label for each of {rows} rows.")
    if y.dtype.kind == "f":
        y = np.where(np.isnan(y), -1, y)
        if not (np.isfinite(y) & (y == y.round())).all():
            raise InputError(f"{source} holds fractions. Labels are whole numbers, or names.")
        y = y.astype(np.int64)
    texts = (cell_text(label).strip() for label in y.ravel().tolist())
    return ["" if text == "-1" else text for text in texts]


def _natural(name: str) -> tuple[int, str]:
    """Puts 2 before 10."""
    return (len(name) if name.isdecimal() else 0, name)


def _require_distinct(table: Table, columns: Sequence[int]) -> None:
    counts = Counter(table.columns)
    if repeated := [table.columns[c] for c in columns if counts[table.columns[c]] > 1]:
        raise InputError(f"{table.source} has several columns named {repeated[0]!r}. Rename them.")
