"""What the user says of the classes: their names, read as words, and a description of each."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import regex
from jaxtyping import Bool

from wordlab.research.data.datasets.labels import label_key
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.keywords.matching import Keywords

_BREAK = regex.compile(r"[_/\\|.:>]|(?<=\p{Ll}{2})(?=\p{Lu}\p{Ll})|(?<=\p{L})-(?=\p{L})")
_JOINT = regex.compile(r"(?<=\p{L})[\s_-]+(?=[\p{L}\d])|(?<=\d)[\s_-]+(?=\p{L})")
_CODE = regex.compile(r"[a-z]?\d*")
_REST = regex.compile(
    r"(all )?others?|misc|miscellaneous|(something|anything|everything) else|unknown|oos"
    r"|none( of (the above|these))?|out of scope|off topic|uncategori[sz]ed|unclassified"
    r"|sonstiges?|anderes?|autres?|otr[oa]s?|outr[oa]s?|altro|overige?|другое|прочее|其他|その他|기타"
)


def as_words(name: str) -> str:
    """`card_arrival`, `CardArrival` and `Sci/Tech` are two words each."""
    return " ".join(_BREAK.sub(" ", name).split())


def spelling_of(classes: Iterable[str]) -> Callable[[str], str]:
    """Spells a name as its class is spelt: `Top up` is `top_up`, unless `top-up` is a class too."""
    exact, loose = {label_key(name): name for name in classes}, dict[str, list[str]]()
    for key, name in exact.items():
        loose.setdefault(_JOINT.sub("", key), []).append(name)

    def spelt(name: str) -> str:
        alike = loose.get(_JOINT.sub("", key := label_key(name)), [])
        return alike[0] if len(alike) == 1 else exact.get(key, name)

    return spelt


class Descriptions(NamedTuple):
    """A class that is in neither mapping, since only labels name it, is known by its name."""

    texts: Mapping[str, str]
    """Each class's description, which may be blank."""
    keywords: Mapping[str, Sequence[str]]
    """The keywords of any of them."""

    @classmethod
    def of(cls, texts: Mapping[str, str], keywords: Mapping[str, Sequence[str]]) -> Self:
        """The classes of both, as `texts` spells them. One that only the keywords name, with an
        empty list, takes the texts that fit no other."""
        spelt, lists = spelling_of(texts), dict[str, list[str]]()
        for name, words in keywords.items():
            lists.setdefault(spelt(name), []).extend(words)
        theirs = {name: "" if words else "other" for name, words in lists.items()}
        return cls(dict(sorted({**theirs, **texts}.items())), dict(sorted(lists.items())))

    def complete_keywords(self) -> Keywords | None:
        """The keywords, if they can teach a model of their own: all classes have some, but for
        one that takes the rest."""
        lists = {name: self.keywords.get(name, []) for name in self.texts}
        without = [name for name, words in lists.items() if not words]
        complete = len(lists) > 1 and len(without) <= 1 and all(map(self.takes_rest, without))
        return Keywords(lists) if complete else None

    def takes_rest(self, name: str) -> bool:
        """Whether a class is one such as `other`, for the texts that fit no class."""
        said = (as_words(text).casefold() for text in (name, self.texts.get(name, "")))
        return any(map(_REST.fullmatch, said))

    def text(self, name: str) -> str:
        """What a class's texts resemble. It is blank where that is not known."""
        parts = as_words(name), self.texts.get(name, ""), ", ".join(self.keywords.get(name, ()))
        return ": ".join(p for p in parts if p and not _REST.fullmatch(as_words(p).casefold()))

    def findable(
        self, classes: Sequence[str], bags: BagOfWords, encoded: bool
    ) -> Bool[np.ndarray, "classes"]:
        """The classes that some word describes; without an encoder, a word of the texts."""
        stems, found = set(bags.stems), []
        for name in classes:
            said = BagOfWords([self.text(name)], bags.costs).stems
            words = {stem for stem in said if not _CODE.fullmatch(stem)}
            found.append(self.takes_rest(name) or bool(words if encoded else words & stems))
        return np.array(found)
