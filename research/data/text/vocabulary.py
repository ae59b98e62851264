"""Tokens to ids."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float, Int

PADDING, UNKNOWN = 0, 1

_DEVIATION = 0.3


def most_common(texts: Iterable[Sequence[str]], min_count: int, most: int) -> list[str]:
    """The commonest tokens first, and equally common ones in code point order."""
    counts: Counter[str] = Counter()
    for tokens in texts:
        counts.update(tokens)
    frequent = (token for token, count in counts.items() if count >= min_count)
    return sorted(frequent, key=lambda token: (-counts[token], token))[:most]


class Vocabulary:
    """Numbers the tokens after the ids of padding and of an unknown token."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self.ids = {token: index for index, token in enumerate(tokens, UNKNOWN + 1)}

    def __len__(self) -> int:
        return len(self.ids) + UNKNOWN + 1

    def encode(self, tokens: Sequence[str]) -> Int[np.ndarray, "length"]:
        return np.array([self.ids.get(token, UNKNOWN) for token in tokens], np.int32)

    def table(
        self, words: Sequence[str], vectors: Float[np.ndarray, "words size"]
    ) -> Float[np.ndarray, "ids size"]:
        """The vectors by id, and zeros for the other ids. Files of any scale give the same."""
        table = np.zeros((len(self), vectors.shape[1]), np.float32)
        centred = vectors - vectors.mean(axis=0, dtype=float)
        table[self.encode(words)] = _DEVIATION * centred / (centred.std() or 1)
        table[UNKNOWN] = 0
        return table
