"""Words to ids, and back."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self, get_args

import numpy as np
import regex
from jaxtyping import Float, Int

from wordlab.research.data.text.corpus import Tokenizer, split_text
from wordlab.research.data.text.text_coder import TextCoder, listed, require_count
from wordlab.research.data.text.tokens import UNSPACED, normalize
from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

PADDING, UNKNOWN = 0, 1
UNKNOWN_WORD, END_WORD = "<unk>", "\n"

_DEVIATION = 0.3
_MARKED_SHARE = 0.01
"""Where this share of the texts has `<unk>`, they are taken to be tokenised already."""
_NO_SPACE = regex.compile(
    rf" (?=[.,;:!?%)\]}}。、])|(?<=[(\[{{$。、]) |(?<=[{UNSPACED}]) (?=[{UNSPACED}])"
)


def most_common(texts: Iterable[Iterable[str]], min_count: int, most: int | None) -> list[str]:
    """The commonest tokens first, and equally common ones in code point order."""
    counts: Counter[str] = Counter()
    for tokens in texts:
        counts.update(tokens)
    frequent = (token for token, count in counts.items() if count >= min_count)
    return sorted(frequent, key=lambda token: (-counts[token], token))[:most]


def _tokenizer_for(texts: Sequence[str | Sequence[str]]) -> Tokenizer:
    if (marked := sum(UNKNOWN_WORD in text for text in texts)) <= _MARKED_SHARE * len(texts):
        return "words"
    log.warning(
        "%d of %d texts have <unk>, so all are taken as tokenised: cut only at spaces, and by"
        ' default with their case. Give tokenizer="whitespace" if they are, or else "words".',
        *(marked, len(texts)),
    )
    return "whitespace"


class Vocabulary(TextCoder):
    """The words of some texts, numbered as `language_model` numbers them.

    `pad_id` is 0, `unk_id` 1 and `eos_id` 2, and the words follow, commonest first. `len` counts
    all the ids. The word `<unk>` has `unk_id`.

    Args:
        texts: The training texts. Each is a string, or a list of words, which is not cut further.
        min_count: A word that is seen less often is unknown.
        max_size: The most ids, with the three special ones.
        tokenizer: "words" parts punctuation from words, and "whitespace" suits text that is
            tokenised already. The default is "words", unless over 1% of the texts have `<unk>`,
            as in Penn Treebank; a warning then says so.
        lowercase: Whether letter case is ignored; by default it is, except with "whitespace".
    """

    pad_id, unk_id, eos_id = PADDING, UNKNOWN, UNKNOWN + 1

    def __init__(
        self,
        texts: Iterable[str | Sequence[str]],
        min_count: int = 1,
        max_size: int | None = None,
        tokenizer: Tokenizer | None = None,
        lowercase: bool | None = None,
    ) -> None:
        require_count("min_count", min_count, 1)
        require_count("max_size", 4 if max_size is None else max_size, 4)
        if tokenizer not in (None, *get_args(Tokenizer)):
            raise InputError(f'tokenizer must be "words" or "whitespace", not {tokenizer!r}.')
        given = listed(texts, words=True)
        self.tokenizer: Tokenizer = tokenizer or _tokenizer_for(given)
        self.lowercase = self.tokenizer == "words" if lowercase is None else lowercase
        found = most_common(map(self._words, given), min_count, None)
        if not (words := [word for word in found if word not in (UNKNOWN_WORD, END_WORD)]):
            raise InputError(
                f"No word occurs {min_count} time(s) in {len(given)} text(s). Give more text"
                + (", or lower min_count." if min_count > 1 else ".")
            )
        self._number([END_WORD, *words][: max_size and max_size - self.eos_id])

    @classmethod
    def of_words(
        cls, words: Sequence[str], tokenizer: Tokenizer = "words", lowercase: bool = True
    ) -> Self:
        """With these very words after `unk_id`. To `encode` texts, the first is `END_WORD`."""
        vocabulary = cls.__new__(cls)
        vocabulary.tokenizer, vocabulary.lowercase = tokenizer, lowercase
        vocabulary._number(words)
        return vocabulary

    def _number(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self.ids = {word: index for index, word in enumerate(words, UNKNOWN + 1)}

    def __len__(self) -> int:
        return len(self.ids) + UNKNOWN + 1

    def stored(self) -> dict[str, Any]:
        return {"words": self.words, "tokenizer": self.tokenizer, "lowercase": self.lowercase}

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> Self:
        if stored["words"][0] != END_WORD or stored["tokenizer"] not in get_args(Tokenizer):
            raise ValueError("These are not the words of a language model.")
        return cls.of_words(**stored)

    def split(self, text: str | Sequence[str]) -> list[str]:
        """A text's words, known or not."""
        if not isinstance(text, str):
            return [normalize(word, self.lowercase) for word in text]
        return list(itertools.chain.from_iterable(split_text(text, self.tokenizer, self.lowercase)))

    def lookup(self, words: Sequence[str]) -> Int[np.ndarray, "length"]:
        """The id of each word, as it is spelt."""
        return np.array([self.ids.get(word, UNKNOWN) for word in words], np.int32)

    def _words(self, text: str | Sequence[str]) -> list[str]:
        """As `split`, but `<unk>` stays whole, so that what `decode` gives is read back."""
        if not isinstance(text, str) or self.tokenizer == "whitespace":
            return self.split(text)
        parts = map(self.split, text.split(UNKNOWN_WORD))
        return [word for part in parts for word in (UNKNOWN_WORD, *part)][1:]

    def _rows(self, texts: Iterable[str | Sequence[str]]) -> Iterator[list[int]]:
        for text in listed(texts, words=True):
            yield [self.ids.get(word, UNKNOWN) for word in self._words(text)]

    def _text(self, ids: Int[np.ndarray, "length"]) -> str:
        kept = ids[(ids != PADDING) & (ids != self.eos_id)]
        text = " ".join(UNKNOWN_WORD if i == UNKNOWN else self.words[i - self.eos_id] for i in kept)
        return _NO_SPACE.sub("", text) if self.tokenizer == "words" else text

    def ids_in(self, other: "Vocabulary") -> Int[np.ndarray, "ids"]:
        """For each of these ids, the other's id of the same word; -1 where it has none."""
        found = (other.ids.get(word, -1) for word in self.words)
        return np.array([PADDING, UNKNOWN, *found], np.int32)

    def table(
        self, words: Sequence[str], vectors: Float[np.ndarray, "words size"]
    ) -> Float[np.ndarray, "ids size"]:
        """The vectors by id, and zeros for the other ids. Files of any scale give the same."""
        table = np.zeros((len(self), vectors.shape[1]), np.float32)
        centred = vectors - vectors.mean(axis=0, dtype=float)
        table[self.lookup(words)] = _DEVIATION * centred / (centred.std() or 1)
        table[UNKNOWN] = 0
        return table
