"""Finding a run's texts by their words, or by the number of a row."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Int

_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u065f]")
"""Those that people leave out: of Latin, Greek and Cyrillic, and Hebrew's and Arabic's vowels."""
_PLAIN = str.maketrans("øłđı’", "oldi'")
_ROW = re.compile(r"(?:row|#)?\s*([0-9][0-9,]{0,11})")


def _searchable(text: str) -> str:
    """Without letter case and accents."""
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_PLAIN)


class TextSearch:
    """`rows` has the data's row numbers, and `places` says which of the texts each one holds."""

    def __init__(
        self, texts: Sequence[str], rows: pa.ChunkedArray, places: Int[np.ndarray, "rows"]
    ) -> None:
        self._texts = pa.array(map(_searchable, texts), pa.large_string())
        self._rows, self._places = rows.to_numpy(), places

    def holding(self, words: str) -> Bool[np.ndarray, "texts"]:
        """Whether each text holds all of the words."""
        found = np.ones(len(self._texts), bool)
        for word in _searchable(words).split():
            found &= pc.match_substring(self._texts, word).to_numpy(zero_copy_only=False)
        return found

    def numbered(self, words: str) -> Bool[np.ndarray, "texts"]:
        """Whether each text is in the row that the words name, as `12`, `#12` or `row 12`."""
        found = np.zeros(len(self._texts), bool)
        if number := _ROW.fullmatch(_searchable(words).strip()):
            found[self._places[self._rows == int(number[1].replace(",", ""))]] = True
        return found
