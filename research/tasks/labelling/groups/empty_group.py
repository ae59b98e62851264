"""The group of the answers that say nothing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool

from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.empty_answers import REDACTION
from wordlab.research.tasks.labelling.keywords.patterns import holds

_SHOWN, _IN_NAME, _KEYWORDS = 8, 3, 20
_MIN_PURITY = 0.7


@dataclass(frozen=True)
class EmptyGroup:
    """The empty answers among a corpus's distinct texts."""

    bags: BagOfWords
    members: Bool[np.ndarray, "texts"]
    excluded: Sequence[str]
    """Words that its name may not have."""

    def commonest(self) -> list[int]:
        """The members, by their number of rows."""
        texts = np.flatnonzero(self.members)
        return texts[np.argsort(-self.bags.copies[texts], kind="stable")].tolist()

    def _answers(self) -> list[str]:
        """Those that have words, the commonest first."""
        rows: Counter[str] = Counter()
        for text in self.commonest():
            answer = self.bags.texts[text].strip(" .!?-。")
            hidden = REDACTION.search(answer) or any(holds(answer, w) for w in self.excluded)
            if answer[:1].isalpha() and not hidden:
                rows[answer.replace(";", ",")] += int(self.bags.copies[text])
        return [answer for answer, _ in rows.most_common()]

    def distinctive(self) -> list[str]:
        return self._answers()[:_SHOWN]

    def name(self) -> str:
        return f"no answer: {' / '.join(self._answers()[:_IN_NAME])}".removesuffix(": ")

    def keywords(self) -> list[str]:
        """The answers that are seldom a part of a real one, as "no" is."""
        bags, chosen = self.bags, []
        for answer in self._answers()[:_KEYWORDS]:
            texts = [text for text in bags.candidates(answer) if holds(bags.texts[text], answer)]
            if self.members[texts].sum() > _MIN_PURITY * len(texts):
                chosen.append(answer)
        return chosen
