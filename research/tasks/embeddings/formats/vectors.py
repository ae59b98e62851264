"""Files of word vectors: word2vec's text and binary formats, GloVe's and fastText's."""

import logging
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from wordlab.research.data.io.archives import open_bytes
from wordlab.research.data.io.textfiles import read_lines
from wordlab.research.errors import InputError
from wordlab.research.files import replacing, user_path
from wordlab.research.tasks.embeddings.formats.fasttext import (
    SUBWORDS_FILE,
    is_fasttext,
    read_fasttext,
)

log = logging.getLogger(__name__)

VECTORS_FILE = "vectors.txt"

_HEADER = re.compile(r"([0-9]+) +([0-9]+)")
_BINARY_HEADER = re.compile(rb"([0-9]+) ([0-9]+) *\n(?=.*[\x00-\x08\x0e-\x1f])", re.DOTALL)
_LONGEST_WORD = 10_000
_OTHER_FORMATS = {
    b"PK\x03\x04": "is a zip archive. Unpack it, and give one of its files",
    b"BZh9": "is compressed with bzip2. Unpack it first",
    b"\x93NUMPY": "is a NumPy array, which has no words. Give a word2vec or GloVe file",
    b"\x80": "is a pickle, which wordlab never opens. Export it with gensim's save_word2vec_format",
}

_Row = tuple[str, str | bytes]
"""A word and its numbers, not yet parsed."""


class WordVectors(NamedTuple):
    words: list[str]
    vectors: Float[np.ndarray, "words size"]


def write_vectors(
    path: Path, words: Sequence[str], vectors: Float[np.ndarray, "words size"]
) -> None:
    """Write word2vec's text format. It has no way to quote, so `new york` becomes `new_york`."""
    numbers = " %.6g" * vectors.shape[1] + "\n"
    taken = set(words)
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        file.write(f"{len(words)} {vectors.shape[1]}\n")
        for word, vector in zip(words, vectors, strict=True):
            if word.split() != [word]:
                word = "_".join(word.split()) or "_"
                while word in taken:
                    word += "_"
                taken.add(word)
            file.write(word + numbers % tuple(vector.tolist()))


def vectors_file(source: str | Path) -> Path:
    """The file that a source names: itself, or a word2vec run's `subwords.bin` or `vectors.txt`."""
    if re.match(r"[a-z][a-z0-9+]+://", str(source)):
        raise InputError(f"{source} is an address. Download the file, and give its path.")
    path = user_path(source)
    if (path / SUBWORDS_FILE).is_file():
        return path / SUBWORDS_FILE
    if path.is_dir() and not (path / VECTORS_FILE).is_file():
        raise InputError(
            f"{path} has no {VECTORS_FILE}. Give a finished word2vec run, or a file of vectors."
        )
    return path / VECTORS_FILE if path.is_dir() else path


def read_vectors(
    source: str | Path,
    wanted: Collection[str] | None = None,
    spelling: Callable[[str], str] = str,
    first: int = 0,
    subword_version: int = 2,
) -> WordVectors:
    """Stream a file, perhaps gzipped, and keep the `wanted` words that it has, in its order.

    A wanted word that is not there as it stands takes the first vector whose word has that
    `spelling`: with `str.lower`, `paris` falls back on `Paris`. The file's `first` words are wanted
    too, in that spelling. A fastText model builds the wanted words that it lacks from n-grams.
    """
    path = vectors_file(source)
    wanted = None if wanted is None else set(wanted)
    found: dict[str, np.ndarray] = {}
    exact: set[str] = set()
    size = broken = 0
    rows = (
        _fasttext_rows(path, wanted, spelling, first, subword_version)
        if is_fasttext(path)
        else _rows(path)
    )
    for rank, (word, numbers) in enumerate(rows):
        if "\ufffd" in word and len(word) > 1:  # word2vec cuts long words, even inside a character
            broken += 1
            continue
        if wanted is not None and rank < first:
            wanted.add(spelling(word))
        size = size or len(_parse(path, word, numbers))
        if word not in exact and (wanted is None or word in wanted):
            found[word] = _parse(path, word, numbers)
            exact.add(word)
        elif wanted and (other := spelling(word)) in wanted and other not in found:
            found[other] = _parse(path, word, numbers)
    if broken:
        log.warning("%s: %d word(s) with a broken character were left out.", path, broken)
    if not size:
        raise InputError(f"{path} holds no vectors. Check that it was saved whole.")
    return WordVectors(list(found), np.array(list(found.values()), np.float32).reshape(-1, size))


def _parse(path: Path, word: str, numbers: str | bytes) -> Float[np.ndarray, "size"]:
    vector = np.frombuffer(numbers, "<f4") if isinstance(numbers, bytes) else _floats(numbers)
    if vector is None or not np.isfinite(vector).all():
        raise InputError(
            f"{path}: what follows {word[:40]!r} is not all finite numbers. Each line of a word2vec"
            " or GloVe file is a word and its numbers, as in `king 0.12 -0.3`."
        )
    return vector


def _floats(numbers: str) -> Float[np.ndarray, "size"] | None:
    try:
        with np.errstate(over="ignore"):
            return np.array(numbers.split(" "), np.float32)
    except ValueError:
        return None


def _rows(path: Path) -> Iterator[_Row]:
    with open_bytes(path) as stream:
        start = stream.read(4096)
    for mark, problem in _OTHER_FORMATS.items():
        if start.startswith(mark):
            raise InputError(f"{path} {problem}.")
    if header := _BINARY_HEADER.match(start):
        return _binary_rows(path, int(header[1]), int(header[2]))
    return _text_rows(path)


def _fasttext_rows(
    path: Path, wanted: set[str] | None, spelling: Callable[[str], str], first: int, version: int
) -> Iterator[_Row]:
    def choose(words: Sequence[str]) -> set[str]:
        needed = {*(wanted or ()), *map(spelling, words[:first])}
        return needed.union(word for word in words if spelling(word) in needed)

    model = read_fasttext(path, None if wanted is None else choose, version)
    unseen = sorted((wanted or set()) - {*model.words, *map(spelling, model.words)})
    for word, vector in zip(model.words, model.vectors, strict=True):
        yield word, vector.astype("<f4").tobytes()
    if model.ngrams:
        for word, vector in zip(unseen, model.ngrams.of_unseen(unseen), strict=True):
            if vector.any():
                yield word, vector.astype("<f4").tobytes()


def _require_count(path: Path, promised: int, found: int) -> None:
    if found != promised:
        raise InputError(
            f"{path} promises {promised:,} vectors in its first line, but holds {found:,}. Copy the"
            " whole file again, or mend that line."
        )


def _binary_rows(path: Path, promised: int, size: int) -> Iterator[_Row]:
    record = re.compile(rb"\n?([^ ]{0,%d}) " % _LONGEST_WORD)
    buffer, at, count = b"", 0, 0
    with open_bytes(path) as stream:
        stream.readline()
        while more := stream.read(1 << 22):
            buffer, at = buffer[at:] + more, 0
            while (word := record.match(buffer, at)) and word.end() + 4 * size <= len(buffer):
                at, count = word.end() + 4 * size, count + 1
                yield word[1].decode(errors="replace"), buffer[word.end() : at]
            if not word and len(buffer) - at > _LONGEST_WORD:
                break
    _require_count(path, promised, count)
    if buffer[at:].strip():
        raise InputError(f"{path} has stray bytes after its last vector. Copy it again.")


def _text_rows(path: Path) -> Iterator[_Row]:
    promised, size, count = None, 0, 0
    for number, line in enumerate(read_lines(path), 1):
        if not (line := line.replace("\t", " ").strip(" ")):
            continue
        if not size and (header := _HEADER.fullmatch(line)):
            promised, size = int(header[1]), int(header[2])
            continue
        if line.count(" ") == size > 0:
            word, _, numbers = line.partition(" ")
        else:
            fields = [field for field in line.split(" ") if field]
            size = size or max(len(fields) - 1, 1)
            word, numbers = " ".join(fields[:-size]), " ".join(fields[-size:])
            # GloVe has words with spaces in them, such as `. . .`; a number there is one too many.
            if not word or (" " in word and _floats(fields[-size - 1]) is not None):
                raise InputError(
                    f"{path}, line {number}: {len(fields) - 1} values follow the word, where {size}"
                    " should. Each line of a word2vec or GloVe file is a word and its numbers, with"
                    " spaces between them; check that the file is one, and whole."
                )
        count += 1
        yield word, numbers
    if promised is not None:
        _require_count(path, promised, count)
