"""What the BiLSTM is told of a word: itself, its shape, its affixes and its characters.

A stored model depends on these rules, so a change to them needs a setting for its version.
"""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from wordlab.research.data.text.vocabulary import PADDING, UNKNOWN, Vocabulary

WORD, VECTOR, SHAPES, AFFIXES, CHARACTERS = 0, 1, slice(2, 5), slice(5, 12), slice(12, 24)
"""The columns of a word's ids."""
CHARACTER_IDS = 512
"""Characters beyond Latin share these ids, by their code points' remainders."""
_ENDS = 6
"""Of a long word, this many characters are read at either end."""


def folded(word: str) -> str:
    return unicodedata.normalize("NFKC", word).replace("’", "'").casefold()


def _kind(character: str) -> str:
    if character.isalpha():
        return "A" if character.isupper() else "a"
    return "0" if character.isdigit() else character


def _affixes(word: str) -> list[str]:
    return [*(f"<{word[:n]}" for n in (2, 3, 4)), *(f">{word[-n:]}" for n in (1, 2, 3, 4))]


class TaggerLexicon:
    """Made from the count of each training word, and the words that have a pretrained vector."""

    def __init__(self, counts: Mapping[str, int], with_vectors: Sequence[str] = ()) -> None:
        self.counts, self.with_vectors = dict(counts), list(with_vectors)
        words, affixes, sharing = Counter[str](), Counter[str](), Counter[str]()
        for word, count in counts.items():
            words[folded(word)] += count
        for word, count in words.items():
            affixes.update(dict.fromkeys(_affixes(word), count))
            sharing.update(set(_affixes(word)))
        shapes = Counter(shape for word in counts for shape in self._shapes(word))
        self.words = Vocabulary.of_words(sorted(words))
        self.affixes = Vocabulary.of_words(sorted(affix for affix in affixes if sharing[affix] > 1))
        self.shapes = Vocabulary.of_words(sorted(shape for shape in shapes if shapes[shape] > 1))
        self.vectors = Vocabulary.of_words(with_vectors)
        self._word_counts = np.array([0, 0, *(words[word] for word in self.words.ids)])
        self._affix_counts = np.array([0, 0, *(affixes[affix] for affix in self.affixes.ids)])

    @classmethod
    def of(cls, sentences: Iterable[Sequence[str]], with_vectors: Sequence[str] = ()) -> Self:
        return cls(Counter(word for words in sentences for word in words), with_vectors)

    def _shapes(self, word: str) -> list[str]:
        """`McDonald's` is `AaAa'a`. A capital says less if the word is also seen without one."""
        shape = "".join(kind for kind, _ in itertools.groupby(word, _kind))
        case = "upper" if word.isupper() else "title" if word[:1].isupper() else "lower"
        in_lower = self.counts.get(word.lower(), 0) if case != "lower" else 0
        return [f"={shape[:6]}", f"{case} {min(len(word), 6)}", f"{case}, {min(in_lower, 2)} lower"]

    def ids(self, word: str) -> Int[np.ndarray, "columns"]:
        plain, word = folded(word), unicodedata.normalize("NFKC", word)
        ends = word if len(word) <= 2 * _ENDS else word[:_ENDS] + word[-_ENDS:]
        characters = np.full(2 * _ENDS, PADDING, np.int32)
        characters[: len(ends)] = [1 + ord(x) % (CHARACTER_IDS - 1) for x in ends]
        known = self.words.lookup([plain]), self.vectors.lookup([plain])
        spelling = self.shapes.lookup(self._shapes(word)), self.affixes.lookup(_affixes(plain))
        return np.concatenate([*known, *spelling, characters])

    def hide(
        self,
        ids: Int[np.ndarray, "batch time columns"],
        draws: Float[np.ndarray, "batch time"],
        alpha: float,
    ) -> Int[np.ndarray, "batch time columns"]:
        """Make a word or an affix that was seen n times unknown with the chance α / (α + n).

        New names are unknown words, so training must show what those look like (Kiperwasser and
        Goldberg 2016). `draws` are uniform, and one serves for a word and its affixes.
        """
        hidden = ids.copy()
        for columns, counts in ((slice(1), self._word_counts), (AFFIXES, self._affix_counts)):
            rare = draws[..., None] * (alpha + counts[ids[..., columns]]) < alpha
            hidden[..., columns][rare & (ids[..., columns] != PADDING)] = UNKNOWN
        return hidden
