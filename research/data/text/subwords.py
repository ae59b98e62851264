"""Subwords for both languages at once, by byte-pair encoding (Sennrich 2016)."""

import json
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Self

import numpy as np
from jaxtyping import Int
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from wordlab.research.data.text.text_coder import TextCoder, listed, require_count
from wordlab.research.errors import InputError

END = 1
"""Closes every text. 0 is padding."""

_UNKNOWN = "\ufffd"
_SPACE = "▁"
_AT_ONCE = 4096


def _pieces(tokenizer: Tokenizer, texts: Sequence[str]) -> Iterator[list[str]]:
    for start in range(0, len(texts), _AT_ONCE):
        part = list(map(tidy, texts[start : start + _AT_ONCE]))
        yield from (encoding.tokens for encoding in tokenizer.encode_batch(part))


def tidy(text: str) -> str:
    """On one line, with single spaces, and with nothing that UTF-8 cannot hold."""
    return " ".join(text.encode(errors="replace").decode().split())


def learn_subwords(sources: Sequence[str], targets: Sequence[str], size: int) -> dict[str, Any]:
    """What `Subwords.restore` takes, as JSON. Every character is kept, even beyond `size`.

    Letter case and spacing are in the pieces, so joining them gives ordinary text. Each digit and
    punctuation mark is a piece by itself, so that numbers can be copied.
    """
    tokenizer = Tokenizer(models.BPE(unk_token=_UNKNOWN))
    tokenizer.normalizer = normalizers.NFC()
    marks = pre_tokenizers.Split(Regex(_SPACE + r"?[\p{P}\p{N}]"), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Metaspace(_SPACE), marks])
    tokenizer.decoder = decoders.Metaspace(_SPACE)
    trainer = trainers.BpeTrainer(
        vocab_size=size, min_frequency=2, initial_alphabet=[_UNKNOWN], show_progress=False
    )
    tokenizer.train_from_iterator(map(tidy, chain(sources, targets)), trainer)
    written = {_UNKNOWN, *chain.from_iterable(_pieces(tokenizer, targets))}
    return {
        "written": sorted(written),
        "read": sorted(tokenizer.get_vocab().keys() - written),
        "tokenizer": json.loads(tokenizer.to_str()),
    }


class Subwords(TextCoder):
    """Pieces of words, learnt from some texts by byte-pair encoding, as the translators' are.

    `decode` gives a text back with its letter case and punctuation. `pad_id` is 0 and `eos_id` 1.
    A character that the texts lacked has `unk_id`. `len` counts all the ids.

    Args:
        texts: The training texts, in any number of languages.
        max_size: The most ids, unless the texts have more different characters than that.
    """

    pad_id, eos_id = 0, END

    def __init__(self, texts: Iterable[str], max_size: int = 8000) -> None:
        require_count("max_size", max_size, 4)
        if not any(map(str.strip, given := listed(texts))):
            raise InputError("Subwords are learnt from texts, and none was given. Give some.")
        self._number(**learn_subwords((), given, max_size - END - 1))

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> Self:
        subwords = cls.__new__(cls)
        subwords._number(**stored)
        return subwords

    def _number(self, written: list[str], read: list[str], tokenizer: dict[str, Any]) -> None:
        """The pieces that training targets use have the first ids, up to `outputs`."""
        self.pieces = ["", "", *written, *read]
        self.outputs = len(self.pieces) - len(read)
        self._ids = {piece: index for index, piece in enumerate(self.pieces)}
        self._tokenizer = Tokenizer.from_str(json.dumps(tokenizer))
        self.unk_id = self._ids[_UNKNOWN]

    def stored(self) -> dict[str, Any]:
        return {
            "written": self.pieces[END + 1 : self.outputs],
            "read": self.pieces[self.outputs :],
            "tokenizer": json.loads(self._tokenizer.to_str()),
        }

    def __len__(self) -> int:
        return len(self.pieces)

    def _rows(self, texts: Iterable[str]) -> Iterator[list[int]]:
        for pieces in _pieces(self._tokenizer, listed(texts)):
            yield [self._ids[piece] for piece in pieces]

    def encode_targets(self, texts: Sequence[str]) -> list[Int[np.ndarray, "length"]]:
        """A piece that cannot be written is unknown."""
        return [np.where(ids < self.outputs, ids, self.unk_id) for ids in self.encode(texts)]

    def encode_as_written(self, texts: Sequence[str]) -> list[Int[np.ndarray, "length"]]:
        """A piece that cannot be written is spelt with the longest ones that can."""
        return [
            np.array([*chain.from_iterable(map(self._spelt, pieces)), END], np.int32)
            for pieces in _pieces(self._tokenizer, texts)
        ]

    def _spelt(self, piece: str) -> Iterator[int]:
        while piece:
            ids = (self._ids.get(piece[:size], len(self)) for size in range(len(piece), 0, -1))
            index = next((index for index in ids if index < self.outputs), self.unk_id)
            yield index
            piece = piece[len(self.pieces[index]) :]

    def tokens(self, text: str, ids: Int[np.ndarray, "length"]) -> list[str]:
        """The pieces of an encoded text, without its end. An unknown one shows its character."""
        rest, found = _SPACE + unicodedata.normalize("NFC", tidy(text)).replace(" ", _SPACE), []
        for index in ids[:-1]:
            found.append(rest[:1] if index == self.unk_id else self.pieces[index])
            rest = rest[len(found[-1]) :]
        return found

    def _text(self, ids: Int[np.ndarray, "length"]) -> str:
        return tidy(self._tokenizer.decoder.decode([self.pieces[index] for index in ids]))

    def names(self, ids: Int[np.ndarray, "length"]) -> list[str]:
        """For a picture's axis."""
        return [self.pieces[index].removeprefix(_SPACE) if index != END else "∎" for index in ids]

    def parts(self, ids: Int[np.ndarray, "length"], most: int) -> list[Int[np.ndarray, "part"]]:
        """A text in parts of up to `most` pieces, cut after a sentence, or else between words."""
        parts, start = [], 0
        while len(ids) - 1 - start > most:
            cut = max(range(start + 1, start + most + 1), key=lambda at: (self._gap(ids, at), at))
            parts.append(np.append(ids[start:cut], np.int32(END)))
            start = cut
        return [*parts, ids[start:]]

    def _gap(self, ids: Int[np.ndarray, "length"], at: int) -> int:
        before, new_word = self.pieces[ids[at - 1]], self.pieces[ids[at]].startswith(_SPACE)
        return 2 if before.endswith(tuple(".!?" * new_word + "。！？।")) else new_word
