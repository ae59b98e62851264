"""What becomes of empty answers, to judge by the user's labels and keywords."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from wordlab.research.data.text.spelling import plain
from wordlab.research.tasks.labelling.features.empty_answers import (
    REDACTION,
    AnswerKind,
    AnswerKinds,
    answer_kinds,
)
from wordlab.research.tasks.labelling.features.matrix import ClassScores
from wordlab.research.tasks.labelling.learning.methods import GivenLabels, Targets

_FEWEST_BESIDE_A_STRAY = 3
"""With this many empty answers, a class is for them alone even if it has one real text."""


class EmptyRule(NamedTuple):
    """An empty answer gets a class that the labelled ones have, or else none. Runs store it."""

    examples: int
    """How many empty answers it rests on."""
    counts: list[int]
    """How many of them each class has."""
    reserved: list[bool]
    """The classes that only empty answers get."""
    literal: bool = False
    """Whether "no" and "don't know" are real answers here, as in a survey of yes and no."""

    @classmethod
    def of_class(cls, classes: Sequence[str], name: str) -> Self:
        """All empty answers get this class, if it is one, and no other text does."""
        own = [other == name for other in classes]
        return cls(sum(own), list(map(int, own)), own)

    def covers(self, kinds: AnswerKinds) -> Bool[np.ndarray, "texts"]:
        return kinds >= (AnswerKind.NOTHING if self.literal else AnswerKind.NO)

    def leaves_blank(self, kinds: AnswerKinds) -> Bool[np.ndarray, "texts"]:
        return self.covers(kinds) & (not self.examples)

    def apply(self, probs: ClassScores, kinds: AnswerKinds, multi_label: bool) -> None:
        """Correct a model's probabilities in place."""
        counts, reserved = np.array(self.counts), np.array(self.reserved)
        if reserved.any():
            real = np.flatnonzero(kinds < AnswerKind.NO)
            left = (probs[real] + np.float32(1e-30)) * ~reserved
            probs[real] = left if multi_label else left / left.sum(axis=1, keepdims=True)
        if not self.examples:
            return
        guess = probs[empty := self.covers(kinds)]
        if multi_label:  # the model decides only where the examples disagree
            probs[empty] = np.where(counts % self.examples, guess, counts > 0)
            return
        weighted = (guess + 1e-30) * counts
        weighted /= weighted.sum(axis=1, keepdims=True)
        doubt = 0 if reserved.any() else 1 / (self.examples + 1)
        probs[empty] = (1 - doubt) * weighted + doubt * guess


def _by_kind(kinds: AnswerKinds, targets: Targets) -> Int[np.ndarray, "kinds classes"]:
    return np.array([targets[kinds == kind].sum(axis=0) for kind in AnswerKind])


@dataclass(frozen=True)
class EmptyEvidence:
    """The labelled texts, the keywords and the classes' names, each by its kind."""

    kinds: AnswerKinds
    targets: Targets
    multi_label: bool
    keywords: Int[np.ndarray, "kinds classes"]
    names: AnswerKinds

    @classmethod
    def of(
        cls, texts: Sequence[str], labels: GivenLabels, keywords: Mapping[str, Sequence[str]]
    ) -> Self:
        """`texts` are `plain`. A keyword such as `?` or `xxx` means a part of a real text."""
        rows, counts = np.flatnonzero(labels.known), []
        for name in labels.classes:
            words = [plain(word) for word in keywords.get(name, ())]
            worded = [any(map(str.isalpha, REDACTION.sub("", word))) for word in words]
            kinds = np.where(worded, answer_kinds(words), AnswerKind.REAL)
            counts.append(np.bincount(kinds, minlength=len(AnswerKind)))
        kinds = answer_kinds(texts[row] for row in rows.tolist())
        names = answer_kinds(plain(name.replace("_", " ")) for name in labels.classes)
        return cls(kinds, labels.targets[rows], labels.multi_label, np.transpose(counts), names)

    def rule(self, learnt: Bool[np.ndarray, "labelled"] | slice = slice(None)) -> EmptyRule:
        """The rule that follows from some of the labels, or from all."""
        kinds = self.kinds[learnt]
        labelled = _by_kind(kinds, self.targets[learnt])
        real, _, no, nothing = labelled + self.keywords
        named_no, strays = self.names == AnswerKind.NO, no + nothing >= _FEWEST_BESIDE_A_STRAY
        reserved = (nothing > 0) & (real <= strays) & ~named_no
        reserved &= self.multi_label or not reserved.all()
        literal = bool((~reserved & ((no > 0) | named_no)).any())
        first = AnswerKind.NOTHING if literal else AnswerKind.NO
        by_keywords = self.keywords[first:].sum(axis=0) * reserved
        counts = labelled[first:].sum(axis=0) + by_keywords
        examples = int(np.sum(kinds >= first) + by_keywords.sum())
        return EmptyRule(examples, counts.tolist(), reserved.tolist(), literal)

    def apply_held_out(
        self, probs: ClassScores, rows: Int[np.ndarray, "held"], fold: Int[np.ndarray, "labelled"]
    ) -> Bool[np.ndarray, "held"]:
        """Apply to some labelled texts the rule of the other folds. Gives those left blank."""
        blank = np.zeros(len(rows), bool)
        for number in np.unique(fold[rows]):
            rule, inside = self.rule(fold != number), fold[rows] == number
            rule.apply(part := probs[inside], kinds := self.kinds[rows[inside]], self.multi_label)
            probs[inside], blank[inside] = part, rule.leaves_blank(kinds)
        return blank
