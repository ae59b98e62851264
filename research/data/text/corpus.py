"""A corpus of any size as word ids in a memory-mapped file, with its vocabulary in memory."""

import hashlib
import itertools
import re
import tempfile
import unicodedata
import weakref
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Literal

import numpy as np
from jaxtyping import Bool, Int

from wordlab.research.data.text.tokens import normalize, tokenize
from wordlab.research.errors import InputError

Tokenizer = Literal["words", "whitespace"]
Tokens = Int[np.ndarray, "tokens 2"]
"""Each token's word, and the number of its document."""

_AT_ONCE = 1 << 20
"""How many characters or tokens are handled together."""
_TOKEN_BYTES = 8
_SPACE = re.compile(r"\s")


def _is_punctuation(token: str) -> bool:
    return not token.isalnum() and (
        unicodedata.category(token[0]).startswith("P") or (token.isascii() and len(token) == 1)
    )


def split_text(text: str, tokenizer: Tokenizer, lowercase: bool) -> Iterator[list[str]]:
    """A text's tokens, a stretch at a time: a whole corpus may be one line."""
    start = 0
    while start < len(text):
        space = _SPACE.search(text, start + _AT_ONCE, start + 2 * _AT_ONCE)
        stop = space.end() if space else start + 2 * _AT_ONCE
        part, start = text[start:stop], stop
        yield (
            tokenize(part, lowercase)
            if tokenizer == "words"
            else normalize(part, lowercase).split()
        )


@dataclass(frozen=True)
class Lexicon:
    """The known words, commonest first, and how a text is cut into them. Its fields are JSON."""

    words: list[str]
    counts: list[int]
    tokenizer: Tokenizer
    lowercase: bool

    @cached_property
    def ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words)}

    def find(self, word: str) -> int | None:
        """The id of a word as someone typed it; `New York` finds `new_york`."""
        return self.ids.get("_".join(normalize(word, self.lowercase).split()))

    def encode(self, text: str) -> Int[np.ndarray, "length"]:
        """The ids of a text's known words."""
        tokens = itertools.chain.from_iterable(split_text(text, self.tokenizer, self.lowercase))
        ids = np.fromiter(map(self.ids.get, tokens, itertools.repeat(-1)), np.int32)
        return ids[ids >= 0]


class Corpus:
    """The known words of every document, in order.

    They lie in a temporary file without a name, which the system frees however the process ends.
    """

    def __init__(
        self,
        texts: Iterable[str],
        min_count: int = 5,
        tokenizer: Tokenizer = "words",
        lowercase: bool = True,
    ) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        weakref.finalize(self, self._file.close)
        seen, self.documents = _write_tokens(self._file, texts, tokenizer, lowercase)
        counts = np.zeros(len(seen), np.int64)
        for tokens in self._stretches():
            np.add.at(counts, tokens[:, 0], 1)
        if tokenizer == "words":
            counts[list(map(_is_punctuation, seen))] = 0
        self.words_read = int(counts.sum())
        """How many words the texts hold, the rare ones too."""

        kept = sorted(np.flatnonzero(counts >= min_count), key=lambda i: (-counts[i], seen[i]))
        _require_words(counts, len(kept), self.documents, min_count)
        self.lexicon = Lexicon([seen[i] for i in kept], counts[kept].tolist(), tokenizer, lowercase)
        new_ids = np.full(len(seen), -1, np.int32)
        new_ids[kept] = np.arange(len(kept))
        self.fingerprint = self._renumber(new_ids)

    def __len__(self) -> int:
        return self._file.seek(0, 2) // _TOKEN_BYTES

    def read(self, start: int, stop: int) -> Tokens:
        """Only these tokens are mapped, so the pages of the rest never add to a process's size."""
        shape = (min(stop, len(self)) - start, 2)
        return np.array(np.memmap(self._file, np.int32, "r", start * _TOKEN_BYTES, shape))

    def empty_documents(self) -> Bool[np.ndarray, "documents"]:
        """Which documents have no known word."""
        empty = np.ones(self.documents, bool)
        for tokens in self._stretches():
            empty[tokens[:, 1]] = False
        return empty

    def _stretches(self) -> Iterator[Tokens]:
        return (self.read(start, start + _AT_ONCE) for start in range(0, len(self), _AT_ONCE))

    def _renumber(self, new_ids: Int[np.ndarray, "seen"]) -> str:
        """Rewrite the file in place, without the words whose new id is -1, and hash the result."""
        sha = hashlib.sha256(ascii((self.lexicon.words, self.documents)).encode())
        written = 0
        for tokens in self._stretches():
            tokens[:, 0] = new_ids[tokens[:, 0]]
            content = tokens.compress(tokens[:, 0] >= 0, axis=0).tobytes()
            sha.update(content)
            self._file.seek(written)
            written += self._file.write(content)
        self._file.truncate(written)
        return sha.hexdigest()


def _write_tokens(
    file: IO[bytes], texts: Iterable[str], tokenizer: Tokenizer, lowercase: bool
) -> tuple[list[str], int]:
    """Number the words as they first appear. Return them, and the number of documents."""
    ids: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    documents = 0
    for text in texts:
        for tokens in split_text(text, tokenizer, lowercase):
            pairs = array("i", [documents]) * (2 * len(tokens))
            pairs[::2] = array("i", list(map(ids.__getitem__, tokens)))
            file.write(pairs)
        documents += 1
    return list(ids), documents


def _require_words(
    counts: Int[np.ndarray, "seen"], kept: int, documents: int, min_count: int
) -> None:
    if not counts.any():
        raise InputError(
            f"The corpus is empty: {documents:,} training document(s), with 0 words. Check --data"
            " and --text-column."
        )
    if kept < 2:
        distinct = np.count_nonzero(counts)
        remedy = "Lower --min-count, or give more text" if distinct > 1 else "Give more text"
        raise InputError(
            f"--min-count {min_count} leaves {kept} word(s), and training needs at least 2. The"
            f" corpus has {documents:,} document(s) and {counts.sum():,} words, {distinct:,} of"
            f" them distinct; the commonest occurs {counts.max():,} time(s). {remedy}."
        )
