"""The group of the answers that say nothing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool

from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.empty_answers import REDACTION
from wordlab.research.tasks.labelling.keywords.patterns import holds

NO_ANSWER = "no answer"

_SHOWN = 8


@dataclass(frozen=True)
class EmptyGroup:
    """The empty answers among a corpus's distinct texts."""

    bags: BagOfWords
    members: Bool[np.ndarray, "texts"]
    excluded: Sequence[str]
    """Words that its phrases may not have."""

    def commonest(self) -> list[int]:
        """The members, by their number of rows."""
        texts = np.flatnonzero(self.members)
        return texts[np.argsort(-self.bags.copies[texts], kind="stable")].tolist()

    def distinctive(self) -> list[str]:
        """The answers that have words, the commonest first."""
        rows: Counter[str] = Counter()
        for text in self.commonest():
            answer = self.bags.texts[text].strip(" .!?-。")
            hidden = REDACTION.search(answer) or any(holds(answer, w) for w in self.excluded)
            if answer[:1].isalpha() and not hidden:
                rows[answer] += int(self.bags.copies[text])
        return [answer for answer, _ in rows.most_common(_SHOWN)]
