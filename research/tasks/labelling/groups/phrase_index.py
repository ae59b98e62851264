"""The words and short phrases of some texts that may stand in a name, and how well each reads."""

import html
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import chain, filterfalse, pairwise

import regex
import stopwordsiso
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from wordlab.research.data.text.tokens import UNSPACED, normalize
from wordlab.research.tasks.labelling.features.empty_answers import REDACTION
from wordlab.research.tasks.labelling.features.segmentation import UNSPACED_RUN
from wordlab.research.tasks.labelling.groups.languages import Languages, word_key
from wordlab.research.tasks.labelling.groups.people import without_people
from wordlab.research.tasks.labelling.groups.unspaced_words import KANA, WordFinder, japanese_words

_READ, _LONGEST_WORD = 1000, 30
_RUN = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}]][[\p{{L}}\p{{N}}\p{{M}}\u200c\u200d]--[{UNSPACED}]]*"
_TOKEN = regex.compile(rf"{UNSPACED_RUN.pattern}|{_RUN}(?:['-]{_RUN})*|\S", regex.VERSION1)
_MARKUP = regex.compile(
    r"(?:https?://|www\.)[!-~]+|(?<![\w.+-])[\w.+-]*@[\w.-]+|</?[a-z][^<>]*>|\b(?:quot|amp);",
    regex.ASCII | regex.IGNORECASE,
)
_CLITIC = regex.compile(r"^(?:[cdjlmnst]|\w*qu|\w{1,3}ll|un)'(?=\w{2})|(?<=\w{2})(?<!n(?='t))'\w+$")
"""As in l'hôtel, Anna's and Ankara'da."""
_PARTICLES, _LINKS = ("up", "out", "off", "back"), ("of", "de", "di", "du", "da", "do")
_WITH_IN = ("log in", "sign in", "check in")
_DETERMINERS = ("a", "an", "the", "my", "our", "your")
"""A phrase leaves them out: "change my pin" and "change the pin" are both "change pin"."""
_FIXED = 0.5
"""With a particle or a link, a phrase must account for this share of one of its words' texts."""
_JOINED = regex.compile(rf"[{UNSPACED}\p{{Hangul}}]")
_KOREAN_PARTICLE = regex.compile(r"(?<=\p{Hangul}{2})(?:에서|으로|[이가을를은는의에도])$")
_CLAUSE = regex.compile(r"\p{Hiragana}{3}|[てでたくに요다]$|^お願い|\p{Han}{6}")
"""A verb with its ending, or more."""
_PAIR, _VAGUE, _LAST_RESORT = 1.4, 0.5, 0.2


@cache
def _unspaced_stop_words() -> set[str]:
    return {*map(_lower, stopwordsiso.stopwords(["ja", "th", "zh"])), "没有", "沒有", "不是"}


def _tokens(text: str) -> list[str]:
    """Words, marks, and runs of a script without spaces. They keep their letter case."""
    text = _MARKUP.sub(".", REDACTION.sub(".", normalize(html.unescape(text), lowercase=False)))
    return _TOKEN.findall(text)


def _lower(token: str) -> str:
    """As people write it in the middle of a sentence. Normalising has split Thai's vowel am."""
    word = token.lower().replace("i\u0307", "i").replace("\u0e4d\u0e32", "\u0e33")
    return _CLITIC.sub("", word) if "'" in word else word


def _without_particles(texts: list[list[str]]) -> list[list[str]]:
    """A Korean noun loses its particle, if the texts also have it with another or with none."""
    stems = {word: _KOREAN_PARTICLE.sub("", word) for word in set(chain.from_iterable(texts))}
    forms = Counter(stems.values())
    return [[stems[word] if forms[stems[word]] > 1 else word for word in text] for text in texts]


def _function_words(texts: Sequence[Sequence[str]]) -> set[str]:
    counter = CountVectorizer(analyzer=lambda words: [*words, "."])
    counts = sparse.csr_array(counter.fit_transform(texts))
    return Languages(counts, counter.get_feature_names_out()).function_words


class PhraseIndex:
    """Which texts hold which phrases. None has a redaction mark, an address or an excluded word."""

    def __init__(self, texts: Sequence[str], excluded: Sequence[str] = ()) -> None:
        banned = {_lower(token) for entry in excluded for token in _tokens(entry)}
        self._banned, self._banned_runs = (
            set(map(word_key, banned)),
            list(filter(_JOINED.match, banned)),
        )
        texts = [text if len(text) < _READ else text[:_READ].rsplit(" ", 1)[0] for text in texts]
        typed = list(map(_tokens, without_people(texts)))
        counts = Counter(chain.from_iterable(typed))
        self._acronyms = {
            t.lower() for t in counts if t.isupper() and counts[t] > counts[t.lower()]
        }
        self._texts = [list(map(_lower, tokens)) for tokens in typed]
        self._texts = _without_particles(self._texts)
        self._function_words = _function_words(self._texts)
        self._vague = stopwordsiso.stopwords("en")
        self._is_word, self._is_content = cache(self._word), cache(self._content)
        self.shortened: set[str] = set()
        """The phrases that some text has with a determiner in the middle."""
        counter = CountVectorizer(analyzer=lambda text: [*self._phrases(text), "."], binary=True)
        self.presence = sparse.csr_array(counter.fit_transform(self._texts))
        """Texts by phrases."""
        self.phrases: list[str] = counter.get_feature_names_out().tolist()
        self._frequency = dict(zip(self.phrases, self.presence.sum(axis=0).tolist(), strict=True))

    def _word(self, token: str) -> bool:
        if not token[0].isalpha() or len(token) > _LONGEST_WORD or UNSPACED_RUN.match(token):
            return False
        if token.startswith(tuple(self._banned_runs)):
            return False
        return self._banned.isdisjoint(map(word_key, [token, *token.split("-")]))

    def _content(self, token: str) -> bool:
        """Two letters of an alphabet are a content word only as in "TV"."""
        short = len(token) < 2 or (
            len(token) == 2 and token.islower() and token not in self._acronyms
        )
        return self._is_word(token) and not (short or token in self._function_words)

    @cached_property
    def _word_finder(self) -> WordFinder:
        runs = [t for text in self._texts for t in text if UNSPACED_RUN.match(t)]
        return WordFinder(list(filterfalse(KANA.search, runs)), _unspaced_stop_words())

    def _unspaced(self, run: str) -> Iterator[str]:
        for banned in self._banned_runs:
            run = run.replace(banned, " ")
        for part in run.split():
            words = japanese_words(part) if KANA.search(run) else self._word_finder.words(part)
            yield from (word for word in words if word not in _unspaced_stop_words())

    def _phrases(self, tokens: Sequence[str]) -> Iterator[str]:
        for first, second, third in zip(
            tokens, [*tokens[1:], "."], [*tokens[2:], ".", "."], strict=False
        ):
            if not first.isascii() and UNSPACED_RUN.match(first):
                yield from self._unspaced(first)
            elif self._is_word(first):
                yield first
                if not self._is_content(first) or _JOINED.match(first):
                    continue
                pair = f"{first} {second}"
                if self._is_content(second) or second in _PARTICLES or pair in _WITH_IN:
                    yield pair
                elif second in _LINKS and self._is_content(third):
                    yield f"{first} {second} {third}"
                elif second in _DETERMINERS and self._is_content(third):
                    self.shortened.add(pair := f"{first} {third}")
                    yield pair

    @cached_property
    def _endings(self) -> Counter[str]:
        """How many texts have each word before a mark or at their end."""
        pairs = (pairwise([*text, "."]) for text in self._texts)
        return Counter(w for text in pairs for w in {a for a, b in text if not b[0].isalnum()})

    def ends_clauses(self, word: str) -> bool:
        """Whether a word often ends a clause, as few function words do."""
        return 3 * self._endings[word] > self._frequency[word]

    def is_vague(self, phrase: str) -> bool:
        """Whether it has a word such as "went" or "know", which says little in most texts."""
        return not self._vague.isdisjoint(filter(self._is_content, phrase.split()))

    def readability(self, phrase: str) -> float:
        """1 for a content word, more for a phrase of them, and 0 for a function word."""
        if UNSPACED_RUN.match(phrase):
            return _LAST_RESORT if len(phrase) < 2 or _CLAUSE.search(phrase) else 1
        if not (content := list(filter(self._is_content, words := phrase.split()))):
            return 0
        if _CLAUSE.search(phrase):
            return _LAST_RESORT
        weight = _VAGUE if self._vague.issuperset(words) else 1
        if len(words) == 1:
            return weight
        rarest = min(self._frequency[word] for word in content)
        return weight * _PAIR * (content == words or self._frequency[phrase] >= _FIXED * rarest)
