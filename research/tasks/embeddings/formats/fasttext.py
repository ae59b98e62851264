"""fastText's `.bin` format, which gensim's `load_facebook_vectors` also reads.

A header and a dictionary are followed by two matrices. The input matrix has a row for each word
and then one for each bucket of n-grams; the output matrix has a row for each word.
"""

import struct
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from wordlab.research.data.io.archives import open_bytes
from wordlab.research.errors import InputError
from wordlab.research.files import replacing
from wordlab.research.tasks.embeddings.ngrams import NGRAMS, NgramVectors, Vectors

SUBWORDS_FILE = "subwords.bin"
MAGIC = struct.pack("<i", 793712314)
LOSSES = {"hierarchical": 1, "negative": 2, "softmax": 3}
MODELS = {"cbow": 1, "skipgram": 2, "supervised": 3}

_HEADER = struct.Struct("<13id3i2q")
_OLD_START = struct.Struct("<24x2i")
"""The first files had no magic number, version, `pruned`, or flags of quantisation. They are
known by their `loss` and `model`."""
_ENTRY = struct.Struct("<qb")
"""After a word and a zero byte: its count, and whether it is a label."""
_MATRIX = struct.Struct("<?2q")
"""Whether it is quantised, its rows, and its columns."""
_NUMBERS_AT_ONCE = 1 << 22
_LONGEST_WORD = 1 << 22


class Header(NamedTuple):
    """What follows the magic number, under fastText's names."""

    version: int
    dim: int
    ws: int
    epoch: int
    min_count: int
    neg: int
    word_ngrams: int
    loss: int
    model: int
    bucket: int
    minn: int
    maxn: int
    lr_update_rate: int
    t: float
    size: int
    nwords: int
    nlabels: int
    ntokens: int
    pruned: int


class FastText(NamedTuple):
    words: list[str]
    counts: list[int]
    vectors: Vectors
    """Of whole words, their n-grams included."""
    outputs: Vectors | None
    ngrams: NgramVectors | None


def is_fasttext(path: Path) -> bool:
    with open_bytes(path) as stream:
        start = stream.read(_OLD_START.size)
    if start.startswith(MAGIC) or len(start) < _OLD_START.size:
        return start.startswith(MAGIC)
    loss, model = _OLD_START.unpack(start)
    return loss in LOSSES.values() and model in MODELS.values()


def write_fasttext(
    path: Path,
    trained: FastText,
    *,
    model: str,
    output_layer: str,
    window: int,
    epochs: int,
    min_count: int,
    negative: int,
    sample: float,
) -> None:
    """The settings are a record, for those who train on in another tool."""
    assert trained.ngrams
    words = [word.replace("\0", r"\0") for word in trained.words]
    (min_n, max_n, bucket), size = trained.ngrams.ngrams, trained.vectors.shape[1]
    header = Header(
        version=12, dim=size, ws=window, epoch=epochs, min_count=min_count, neg=max(negative, 1),
        word_ngrams=1, loss=LOSSES[output_layer], model=MODELS[model], bucket=bucket, minn=min_n,
        maxn=max_n, lr_update_rate=100, t=sample, size=len(words), nwords=len(words), nlabels=0,
        ntokens=sum(trained.counts), pruned=-1,
    )  # fmt: skip
    outputs = np.zeros_like(trained.vectors) if trained.outputs is None else trained.outputs
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(MAGIC + _HEADER.pack(*header))
        for word, count in zip(words, trained.counts, strict=True):
            file.write(word.encode() + b"\0" + _ENTRY.pack(count, 0))
        file.write(_MATRIX.pack(False, len(words) + bucket, size))
        file.write(trained.ngrams.word_rows(words, trained.vectors).astype("<f4", order="C").data)
        for buckets in _stretches(bucket, size):
            file.write(trained.ngrams.of_buckets(buckets).astype("<f4", order="C").data)
        file.write(_MATRIX.pack(False, len(words), size))
        file.write(outputs.astype("<f4", order="C").data)


def read_fasttext(
    path: Path,
    choose: Callable[[Sequence[str]], Collection[str]] | None = None,
    subword_version: int = 2,
) -> FastText:
    """Stream a model, perhaps gzipped.

    `choose` is given the file's words, and names the words of interest, in the file or not. Then
    only their rows and those of their n-grams are kept.
    """
    with open_bytes(path) as stream:
        reader = _BinaryReader(path, stream)
        header = reader.header()
        entries = [reader.entry() for _ in range(header.size)][: header.nwords]
        words = [word for word, _ in entries]
        ngrams = NGRAMS[subword_version](header.minn, header.maxn, header.bucket)
        old_classifier = header.version < 12 and header.model == MODELS["supervised"]
        has_ngrams = header.bucket > 0 and header.maxn > 0 and not old_classifier

        wanted = set(choose(words)) if choose else None
        kept = np.array([wanted is None or word in wanted for word in words], bool)
        needed = np.full(header.bucket, has_ngrams and wanted is None)
        if has_ngrams and wanted:
            needed[ngrams.counts(list(wanted)).indices] = True

        reader.matrix(header.nwords + header.bucket, header.dim)
        _, vectors = reader.rows(kept, header.dim)
        buckets, bucket_vectors = reader.rows(needed, header.dim, keep_zeros=False)
        outputs = None
        # The output rows of a classifier are labels, and those of a Huffman tree its nodes.
        if wanted is None and not header.nlabels and header.loss != LOSSES["hierarchical"]:
            reader.matrix(header.nwords, header.dim)
            _, outputs = reader.rows(kept, header.dim)

    words, counts = list(compress(words, kept)), [count for _, count in compress(entries, kept)]
    if not has_ngrams:
        return FastText(words, counts, vectors, outputs, None)
    subwords = NgramVectors(ngrams, buckets, bucket_vectors)
    return FastText(words, counts, subwords.of_known(words, vectors), outputs, subwords)


def _stretches(rows: int, size: int) -> Iterator[Int[np.ndarray, "rows"]]:
    step = max(_NUMBERS_AT_ONCE // size, 1)
    return (np.arange(start, min(start + step, rows)) for start in range(0, rows, step))


class _BinaryReader:
    def __init__(self, path: Path, stream: BinaryIO) -> None:
        self._path, self._stream, self._old = path, stream, False

    def _require(self, sound: bool | np.bool_, problem: str) -> None:
        if not sound:
            raise InputError(f"{self._path} is a fastText model, but {problem}.")

    def _bytes(self, count: int) -> bytes:
        content = self._stream.read(count)
        self._require(len(content) == count, "it ends too soon. Copy the whole file again")
        return content

    def _require_full_size(self, quantised: bool) -> None:
        self._require(not quantised, "a quantised one. Give the .bin or .vec file, not the .ftz")

    def header(self) -> Header:
        start = self._bytes(len(MAGIC))
        self._old = start != MAGIC
        if self._old:
            known = struct.pack("<i", 11) + start + self._bytes(_HEADER.size - 16)
            header = Header(*_HEADER.unpack(known + struct.pack("<q", -1)))
        else:
            header = Header(*_HEADER.unpack(self._bytes(_HEADER.size)))
        self._require(header.version in (11, 12), f"of version {header.version}. Give its .vec")
        self._require_full_size(header.pruned >= 0)
        self._require(
            0 < header.dim <= _NUMBERS_AT_ONCE
            and 0 < header.nwords <= header.size
            and header.bucket >= 0,
            "its header is damaged. Copy it again",
        )
        return header

    def entry(self) -> tuple[str, int]:
        word = bytearray()
        while (byte := self._bytes(1)) != b"\0":
            word += byte
            self._require(len(word) < _LONGEST_WORD, "its words are damaged. Copy it again")
        count, _ = _ENTRY.unpack(self._bytes(_ENTRY.size))
        return word.decode(errors="backslashreplace"), max(count, 1)

    def matrix(self, rows: int, size: int) -> None:
        quantised, *shape = _MATRIX.unpack(
            b"\0" * self._old + self._bytes(_MATRIX.size - self._old)
        )
        self._require_full_size(quantised)
        self._require(shape == [rows, size], "a matrix does not fit its header. Copy it again")

    def rows(
        self, wanted: Bool[np.ndarray, "rows"], size: int, keep_zeros: bool = True
    ) -> tuple[Int[np.ndarray, "kept"], Vectors]:
        """Read the next rows, and return the numbers and the contents of the wanted ones."""
        numbers, parts = [np.zeros(0, int)], [np.zeros((0, size), np.float32)]
        for stretch in _stretches(len(wanted), size):
            part = np.frombuffer(self._bytes(4 * size * len(stretch)), "<f4").reshape(-1, size)
            kept = wanted[stretch] & (keep_zeros or part.any(axis=1))
            numbers.append(stretch[kept])
            parts.append(part[kept])
            self._require(np.isfinite(parts[-1]).all(), "it holds NaN or infinity. Train it again")
        return np.concatenate(numbers), np.concatenate(parts)
