"""People's names, as far as a title or a closing formula gives them away."""

from collections import Counter
from collections.abc import Sequence

import regex

_TITLE = (
    r"(?:[Mm]rs?|Ms|Miss|[Dd]r|Dra|Prof|Herrn?|(?<!(?i:\b(?:die|der|\w*einer?)) )Frau|Sra?|Señora?"
    r"|Monsieur|Madame|Mme|Signora?|Sig|Dhr|Mevrouw)\.? "
)
_FORMULA = (
    r"(?i:regards|sincerely|gruß|grüße|saludos|cordialement|my name is|spoke (?:to|with)),?\s+"
)
_WORD = regex.compile(r"\w+")
_NAMED = regex.compile(
    rf"\b(?:(?:{_TITLE})+|{_FORMULA}(?!{_TITLE}))(?: ?(\p{{Lu}}\p{{Ll}}+)){{1,2}}"
)
_CAPITALISED, _ANNOUNCED = 0.9, 0.25
"""The least shares of a name's uses that have a capital, and that follow a title or a formula."""


def without_people(texts: Sequence[str]) -> list[str]:
    """With a full stop in place of each name and its title."""
    named = Counter(w for text in texts for m in _NAMED.finditer(text) for w in m.captures(1))
    if not named:
        return list(texts)
    uses = Counter(word for text in texts for word in _WORD.findall(text))
    names = [
        word
        for word, count in named.items()
        if uses[word] >= _CAPITALISED * (uses[word] + uses[word.lower()])
        and count >= _ANNOUNCED * uses[word]
    ]
    person = regex.compile(rf"\b(?:{_TITLE})*(?i:\L<names>)\b", names=names)
    return [person.sub(".", text) if names else text for text in texts]
