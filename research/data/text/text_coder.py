"""What `Vocabulary` and `Subwords` share: decoding, their files, and the checks of their input."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from numbers import Integral
from os import PathLike
from typing import Any, Literal, Self, overload

import numpy as np
from jaxtyping import Int

from wordlab.research.errors import InputError
from wordlab.research.files import user_path, write_json


def listed(texts: Iterable[Any], words: bool = False) -> list[Any]:
    """Texts from Python. With `words`, one may also be a list of words."""
    whole = isinstance(texts, str | bytes | Mapping) or hasattr(texts, "columns")
    if whole or not isinstance(texts, Iterable):
        raise InputError(
            "Give a list of texts, such as ['one text'] or data.train.texts, not a"
            f" {type(texts).__name__}."
        )
    given = list(texts)
    for row, text in enumerate(given):
        is_list = words and isinstance(text, list | tuple | np.ndarray)
        if not all(isinstance(part, str) for part in (text if is_list else [text])):
            raise InputError(f"Text {row} is {text!r:.40}, which is no string. Mend or remove it.")
    return given


def require_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or value < least:
        raise InputError(f"{name} must be a whole number from {least}, not {value!r:.40}.")


class TextCoder(ABC):
    """Numbers the tokens of texts from 0 to below its `len`."""

    pad_id: int
    unk_id: int
    eos_id: int

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _rows(self, texts: Iterable[Any]) -> Iterable[list[int]]: ...

    @abstractmethod
    def _text(self, ids: Int[np.ndarray, "length"]) -> str: ...

    @abstractmethod
    def stored(self) -> dict[str, Any]:
        """What `restore` takes, as JSON."""

    @classmethod
    @abstractmethod
    def restore(cls, stored: dict[str, Any]) -> Self: ...

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self):,} ids)"

    @overload
    def encode(
        self, texts: Iterable[Any], eos: bool = True, *, pad: Literal[False] = False
    ) -> list[Int[np.ndarray, "length"]]: ...

    @overload
    def encode(
        self, texts: Iterable[Any], eos: bool = True, *, pad: Literal[True]
    ) -> Int[np.ndarray, "texts longest"]: ...

    def encode(self, texts: Iterable[Any], eos: bool = True, *, pad: bool = False) -> Any:
        """The ids of each text. `np.concatenate` makes them one stream, and `Buckets` batches.

        Args:
            texts: Strings, or for a `Vocabulary` also lists of words.
            eos: Whether `eos_id` closes each text.
            pad: Give one array, in which `pad_id` fills each row up to the longest.
        """
        end = [self.eos_id] if eos else []
        rows = [np.array(ids + end, np.int32) for ids in self._rows(texts)]
        if not pad:
            return rows
        padded = np.full((len(rows), max(map(len, rows), default=0)), self.pad_id, np.int32)
        for row, ids in zip(padded, rows, strict=True):
            row[: len(ids)] = ids
        return padded

    def decode(self, ids: Any) -> Any:
        """The text of some ids, without padding and ends of texts.

        Args:
            ids: One text's. For several rows, as `encode` gives them, the result is a list.
        """
        ids = np.asarray(ids).tolist() if hasattr(ids, "shape") else ids
        if isinstance(ids, list | tuple) and ids and np.ndim(ids[0]):
            return list(map(self.decode, ids))
        row = np.atleast_1d(ids)
        if row.size and (row.dtype.kind not in "iu" or row.min() < 0 or row.max() >= len(self)):
            raise InputError(
                f"decode takes whole numbers from 0 to {len(self) - 1:,}, not {ids!r:.60}."
            )
        return self._text(row.astype(int))

    def save(self, path: str | PathLike[str]) -> None:
        """Write a JSON file for `load`.

        Args:
            path: The file, such as "tokens.json".
        """
        if (file := user_path(path)).is_dir():
            raise InputError(f"{path} is a folder. Give a file's name, such as tokens.json.")
        write_json(file, self.stored())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read what `save` wrote.

        Args:
            path: That file. A language model's `words.json` is a `Vocabulary` too, and a
                translator's `subwords.json` holds `Subwords`.
        """
        try:
            return cls.restore(json.loads(user_path(path).read_bytes()))
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
        except Exception as error:  # the tokenizers library raises a bare one
            raise InputError(
                f"{path} is not a whole file of {cls.__name__}. Give one that its save wrote."
            ) from error
