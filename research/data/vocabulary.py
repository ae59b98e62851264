"""Tokens to ids."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Int

PADDING, UNKNOWN = 0, 1


def commonest(texts: Iterable[Sequence[str]], min_count: int, most: int) -> list[str]:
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
