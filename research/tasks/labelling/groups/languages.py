"""The languages of some texts, and their function words, by each language's stop words."""

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
import stopwordsiso
from scipy import sparse
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from wordlab.research.data.text.spelling import plain, unmarked
from wordlab.research.tasks.labelling.features.segmentation import UNSPACED_RUN

_ENGLISH = ENGLISH_STOP_WORDS.union(
    """did does doing didnt doesnt dont hasnt havent isnt wasnt wont arent wouldnt shouldnt werent
    im ive youre thats just really having got""".split()  # noqa: SIM905
).difference(["amount", "bill", "call", "fire", "interest", "name", "system", "top"])
"""The library's English list has too many content words, such as "home". They only count less."""
_FEWEST_FOREIGN, _FOREIGN_SHARE = 5, 0.03


@lru_cache(maxsize=1 << 16)
def word_key(word: str) -> str:
    return unmarked(plain(word)).replace("'", "")


@cache
def _stop_words() -> list[frozenset[str]]:
    """Each language's list."""
    lists = (stopwordsiso.stopwords(code) for code in sorted(stopwordsiso.langs() - {"en"}))
    return [_ENGLISH, *(frozenset(map(word_key, words)) for words in lists)]


class Languages:
    """A text's language is that whose list has most of its words, or if in doubt the usual one.

    Args:
        counts: how often each text holds each word.
        words: the words of its columns.
    """

    def __init__(self, counts: sparse.csr_array, words: Sequence[str]) -> None:
        used = np.unique(counts.indices)
        presence, words = (counts[:, used] > 0).astype(np.int32), [words[i] for i in used]
        keys = list(map(word_key, words))
        listed = np.array([[key in language for key in keys] for language in _stop_words()], bool).T
        telling = np.array([len(word) > 1 and word[0].isalpha() for word in words], bool)
        hits = presence @ (listed & telling[:, None]).astype(np.int16)
        totals = hits.sum(axis=0)
        languages = np.argmax(hits + 1.9 * totals / max(totals.max(), 1), axis=1)
        uses = presence.T @ (languages[:, None] == np.arange(len(totals))).astype(np.int16)
        usual = 4 * (uses * listed).sum(axis=1) >= uses.sum(axis=1)
        self.function_words = {words[word] for word in np.flatnonzero(usual)}
        """The words that are stop words in the language of many of their texts."""
        unspaced = presence @ np.array([bool(UNSPACED_RUN.match(word)) for word in words], int)
        self.hits = np.column_stack([hits, unspaced]).astype(np.float32)
        """Texts by languages: their stop words. The scripts without spaces count as one more."""

    def several(self) -> bool:
        """Whether many texts are clearly not in the usual language."""
        foreign = self.hits.max(axis=1) > 2 * self.hits[:, self.hits.sum(axis=0).argmax()] + 1
        return bool(foreign.sum() >= max(_FEWEST_FOREIGN, _FOREIGN_SHARE * len(foreign)))
